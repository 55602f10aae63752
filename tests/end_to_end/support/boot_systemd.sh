#!/bin/sh
# boot_systemd.sh FOLDER: becomes systemd, on a root in memory that holds FOLDER/files and a
# read-only /usr. container.py runs it as process 1 of new namespaces.
set -eu
umask 022
[ $$ = 1 ] || { echo "this must be process 1 of new namespaces" >&2; exit 1; }

mount --make-rprivate /
mount -t tmpfs -o mode=755 root "$1/root"
cd "$1/root"
mkdir -p dev proc run sys tmp usr var/tmp old
cp -R "$1/files/etc" .
cp /etc/ld.so.cache etc
for name in bin sbin lib lib64; do
    ln -s "usr/$name" "$name"
done
mount --bind -o ro /usr usr
mount --bind -o ro "$1/files/usr/local" usr/local

mount -t tmpfs -o mode=755 dev dev
mknod -m 666 dev/null c 1 3
mknod -m 666 dev/random c 1 8
mknod -m 666 dev/urandom c 1 9
# The rest of what PrivateDevices copies.
mknod -m 666 dev/zero c 1 5
mknod -m 666 dev/full c 1 7
mknod -m 666 dev/tty c 5 0
mkdir dev/pts dev/shm
ln -s pts/ptmx dev/ptmx
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys # the kernel's settings are the host's
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup sys/fs/cgroup # its top is the cgroup that was made for us

pivot_root . old
umount --lazy /old
mount --make-rshared /
[ ! -e /usr/local/lib/sysusers.d/luckyd.conf ] || systemd-sysusers luckyd.conf

# Only our units, no generators, and no power over the host's clock, modules or hardware.
exec setpriv --bounding-set -sys_time,-sys_module,-sys_boot,-sys_rawio,-sys_tty_config,-syslog \
    env -i container=test SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
    SYSTEMD_UNIT_PATH=/etc/systemd/system:/usr/local/lib/systemd/system \
    /lib/systemd/systemd --unit=basic.target
