#!/bin/sh
# Lets this machine run arm64 programs, through qemu-user-static, until it restarts. It needs root.
set -eu
handlers=/proc/sys/fs/binfmt_misc
if [ "$(uname -m)" != aarch64 ] && [ ! -e $handlers/qemu-aarch64 ]; then
  [ -e $handlers/register ] || mount -t binfmt_misc binfmt_misc $handlers
  cat /usr/lib/binfmt.d/qemu-aarch64.conf >$handlers/register
fi
