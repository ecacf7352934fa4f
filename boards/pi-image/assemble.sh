#!/bin/sh
# Makes the card image $3 from the Debian in folder $1 and edgecep's arm64 package $2. It needs root.
set -eu
base=$1 package=$2 image=$3
here=$(dirname "$(readlink -f "$0")")
work=$(mktemp -d "$image.XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/root

cp -a "$base" "$root"
cp -r --preserve=mode "$here/overlay/." "$root"
cp "$package" "$root/tmp/edgecep.deb"
chroot "$root" sh -ec '
  dpkg -i /tmp/edgecep.deb
  rm /tmp/edgecep.deb
  systemctl enable edgecep-setup systemd-networkd systemd-resolved systemd-timesyncd mosquitto
  systemctl mask systemd-firstboot systemd-networkd-wait-online apt-daily.timer apt-daily-upgrade.timer
  passwd --lock root'
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
echo edgecep >"$root/etc/hostname"

mv "$root/boot/firmware" "$work/boot"
mkdir "$root/boot/firmware" "$work/boot/edgecep"
cp "$here/setup.txt" "$work/boot/edgecep/"
# The agent has a listener to itself, since the one on 1883 may need a password.
sed -e 's|mqtt://localhost:1883|mqtt://127.0.0.1:1884|' "$root/etc/edgecep/edgecep.toml" >"$work/boot/edgecep/edgecep.toml"

# Sizes are in MiB. The whole is 2 GiB, and the root file system is not grown to fill a larger card.
first=4 boot=252 system=1792
mkfs.vfat -F 32 -s 4 -n EDGECEP -C "$work/boot.img" $((boot * 1024)) >/dev/null
mcopy -s -i "$work/boot.img" "$work"/boot/* ::
rm -f "$image"
truncate -s $((first + boot + system))M "$image"
printf 'start=%sMiB, size=%sMiB, type=c, bootable\nstart=%sMiB, type=83\n' $first $boot $((first + boot)) | sfdisk --quiet "$image"
dd if="$work/boot.img" of="$image" bs=1M seek=$first conv=notrunc,sparse status=none
mkfs.ext4 -q -F -L edgecep-root -d "$root" -E offset=$(((first + boot) * 1048576)),lazy_itable_init=0,nodiscard "$image" ${system}M
