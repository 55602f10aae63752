#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. Arguments go to `meson setup`.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

# Not every distribution has Chromium and promtool. A test that lacks one says so and is skipped.
install_monitor_test_tools() {
    local promtool=$repo/build/promtool
    if apt-cache show chromium-headless-shell >/dev/null 2>&1; then
        install_packages chromium-headless-shell
    fi
    if command -v promtool >/dev/null || [ -x "$promtool/usr/bin/promtool" ]; then
        return
    elif apt-cache show promtool 2>/dev/null | grep '^Package:' >/dev/null; then
        install_packages promtool
    elif apt-cache show prometheus >/dev/null 2>&1; then
        # Only unpacked, since installing the package would start a server.
        mkdir -p "$promtool"
        (cd "$promtool" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus &&
            dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool &&
            rm prometheus_*.deb)
    fi
}

install_build_packages
install_packages libcmocka-dev
configure "$repo/build" -Dtests=enabled "$@"
build "$repo/build"
install_test_packages
install_monitor_test_tools

say "C tests"
meson test -C "$repo/build" --print-errorlogs

say "End-to-end tests"
"${end_to_end_tests[@]}"
