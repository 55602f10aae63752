#!/usr/bin/env bash
# Fuzzes the wire header and the settings and SER readers under AddressSanitizer and UBSan.
#   tools/dev/fuzz.sh           a short run from a fixed seed
#   tools/dev/fuzz.sh SECONDS   that long for each, from a new seed and all that earlier runs found
# A failing input is left in build-fuzz; give its path to build-fuzz/tests/fuzz/NAME to repeat it.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../common.sh"
cd "$repo"

seconds=${1-}
[[ $# -le 1 && $seconds =~ ^([1-9][0-9]*)?$ ]] || die "usage: tools/dev/fuzz.sh [SECONDS]"
declare -A short_runs=([wire]=6000 [settings]=15000 [ser]=10000)

install_build_packages
install_packages clang-14 libclang-rt-14-dev llvm-14 # the last names the functions in a report

say "Building in build-fuzz"
optimization=1
[ -n "$seconds" ] || optimization=0 # optimising would take longer than it saves a short run
CC=clang-14 configure build-fuzz -Dfuzz=true -Dcuda=disabled -Dtests=disabled \
    -Doptimization=$optimization -Db_sanitize=address,undefined -Db_lundef=false -Ddebug=false \
    -Dc_args='-g1 -fsanitize=fuzzer-no-link -fno-sanitize-recover=all' >/dev/null
report=$(ninja -C build-fuzz --quiet tests/fuzz/{wire,settings,ser} 2>&1) || die "$report"

for name in wire settings ser; do
    say "Fuzzing $name"
    if [ -n "$seconds" ]; then
        found=build-fuzz/corpus/$name
        options=(-max_total_time="$seconds")
    else
        found=build-fuzz/corpus/$name-short
        # Compared values include addresses, which differ from run to run.
        options=(-seed=1 -runs="${short_runs[$name]}" -use_cmp=0 -reload=0)
        rm -rf "$found"
    fi
    mkdir -p "$found"
    log=build-fuzz/$name.log
    "build-fuzz/tests/fuzz/$name" "${options[@]}" -timeout=20 -dict="tests/fuzz/$name.dict" \
        -artifact_prefix="build-fuzz/$name-" "$found" "tests/fuzz/corpus/$name" 2>"$log" ||
        die "$name failed: $(grep -v -e '^#' -e NEW_FUNC "$log")"
    tail -n 1 "$log"
done
