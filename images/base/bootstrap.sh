# Runs in a root file system of unpacked essential packages, and installs /debs/*.deb properly.
set -e
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
install="dpkg --force-depends --force-confold --force-unsafe-io"

mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates
touch /var/lib/dpkg/status /var/lib/dpkg/available
printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
printf 'path-exclude /usr/share/%s/*\n' doc man info locale > /etc/dpkg/dpkg.cfg.d/slim
echo 'path-include /usr/share/doc/*/copyright' >> /etc/dpkg/dpkg.cfg.d/slim
# Debian's own default, so that the mirror which served this build stays out of the image.
grep '^deb ' /usr/share/doc/apt/examples/sources.list | sed 's/ main.*/ main/' > /etc/apt/sources.list
rm -rf /usr/share/doc/* /usr/share/man/* /usr/share/info/* /usr/share/locale/*

ln -sf mawk /usr/bin/awk
for name in base-passwd base-files dpkg libc6 perl-base mawk debconf; do
    $install --install "/debs/essential/$name.deb"
    rm "/debs/essential/$name.deb"
done
$install --unpack /debs/essential/*.deb
$install --configure --pending
$install --unpack /debs/extra/*.deb
$install --configure --pending
test -z "$(dpkg --audit)"
rm -rf /debs /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/log/*.log
