#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. Arguments go to `meson setup`.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

install_build_packages
install_packages libcmocka-dev fitsverify python3-pytest python3-pytest-xdist python3-numpy \
    python3-astropy python3-zmq python3-xxhash python3-pip python3-setuptools python3-wheel \
    python3-venv python3-pywt systemd
build "$repo/build" -Dtests=enabled "$@"

say "C tests"
meson test -C "$repo/build" --print-errorlogs

say "End-to-end tests"
# shellcheck disable=SC2119 # the arguments are meson's
end_to_end
