#!/usr/bin/env bash
# Installs what is missing, and builds the Debian package luckyd.deb.
#   tools/package.sh [MESON OPTION...]
# LUCKYD_PACKAGE_DIR names the folder for it (default: build-package).
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

command -v dpkg >/dev/null || die "this needs Debian or Ubuntu; elsewhere, use meson install"
install_build_packages
install_packages debhelper

mkdir -p "${LUCKYD_PACKAGE_DIR:=$repo/build-package}"
folder=$(realpath "$LUCKYD_PACKAGE_DIR")
log=$folder/build.log

# Debian's tools write into the source and beside it, and mind its path, so they get a copy.
copy=$(mktemp -d /tmp/luckyd-package.XXXXXX)
trap 'rm -rf "$copy"' EXIT
mkdir "$copy/source"
tar -C "$repo" -c --anchored --exclude='./build*' --exclude='./.*' . | tar -C "$copy/source" -x
cd "$copy/source"

# The time is part of the version, so that each build upgrades those before it.
version=$(dpkg-parsechangelog --show-field Version)+$(date -u +%Y%m%d.%H%M%S)
sed -i "1s/(.*)/($version)/" debian/changelog

say "Building the package (a few minutes with CUDA); the log is $log"
MESON_OPTIONS=${*@Q} DEB_BUILD_OPTIONS="noautodbgsym ${DEB_BUILD_OPTIONS-}" \
    dpkg-buildpackage --build=binary --no-sign >"$log" 2>&1 || die "$(tail -n 40 "$log")"
grep 'CUDA back end' "$log"
mv ../luckyd_*.deb "$folder/luckyd.deb"

say "To install version $version: sudo apt install ${folder@Q}/luckyd.deb"
