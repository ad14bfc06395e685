#!/bin/sh
# Runs in the guest's tree, under chroot. Sets the system up and writes /initrd. Argument: the kernel's version.
set -eu
version=$1
test -d /usr/local/lib/lab # refuses to run anywhere else

depmod "$version"
python3 -m compileall -q /usr/local/lib/lab
ln -s sleep /usr/bin/nvidia-persistenced
ln -s sleep /usr/bin/containerd
systemd-machine-id-setup
systemctl enable lab-agent lab-rdma nvidia-persistenced containerd
# These would only take processor time from the tests.
systemctl mask getty.target serial-getty@.service timers.target e2scrub_reap.service
touch /etc/.updated /var/.updated

mkdir /tmp/initrd
cd /tmp/initrd
mkdir dev root
cp /usr/bin/busybox .
{
    echo '#!/busybox sh'
    # gpu_relabel comes first, so that virtio_pci never claims the GPUs.
    modprobe -S "$version" --show-depends -a gpu_relabel virtio_pci virtio_blk virtio_console crc32c_generic ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" .
            echo "/busybox insmod /${module##*/}"
        done
    echo '/busybox mount -t devtmpfs dev /dev'
    echo '/busybox mount -t ext4 /dev/vda /root'
    echo '/busybox mount -t ext4 /dev/vdb /root/opt'
    echo 'exec /busybox switch_root /root /sbin/init'
} > init
chmod +x init
find . | busybox cpio -o -H newc > /initrd
cd /
rm -r /tmp/initrd /tmp/configure.sh
