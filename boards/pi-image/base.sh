#!/bin/sh
# Installs Debian for the Pi into the folder $1. It needs root.
set -eu
root=$1
packages=systemd-sysv,systemd-timesyncd,systemd-resolved,udev,dbus,kmod,iproute2,e2fsprogs,dosfstools,zstd
packages=$packages,linux-image-arm64,raspi-firmware,firmware-brcm80211,wpasupplicant,wireless-regdb
packages=$packages,mosquitto,mosquitto-clients,ca-certificates,tzdata,openssh-server,nano

# These must be in place before the kernel's package makes the initramfs and the boot files.
early=$(mktemp -d)
mkdir -p "$early/etc/initramfs-tools/conf.d" "$early/etc/default" "$early/boot/firmware"
echo MODULES=list >"$early/etc/initramfs-tools/conf.d/edgecep"
printf '%s\n' bcm2835 sdhci-iproc mmc_block ext4 crc32c_generic raspberrypi-cpufreq reset-raspberrypi \
  i2c-bcm2835 gpio-regulator fixed usb-storage uas sd_mod xhci-pci >"$early/etc/initramfs-tools/modules"
printf '%s\n' ROOTPART=LABEL=edgecep-root CMA=0 'CONSOLES="tty0 ttyS1,115200"' >"$early/etc/default/raspi-firmware"
chmod 755 "$early"

mmdebstrap --arch=arm64 --variant=apt --components=main,non-free-firmware --include="$packages" \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --dpkgopt=force-confold --setup-hook="sync-in $early /" bookworm "$root"
rm -r "$early"

# Every card must make its own.
rm -f "$root"/etc/ssh/ssh_host_* "$root/var/lib/dbus/machine-id" "$root/var/lib/systemd/random-seed"
echo uninitialized >"$root/etc/machine-id"
