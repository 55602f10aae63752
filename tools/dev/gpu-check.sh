#!/usr/bin/env bash
# Runs every check that needs a GPU, and fails if there is none. It builds and installs nothing, so
# that a build can be brought from elsewhere: LUCKYD_BUILD names its folder (default: build), and
# PYTHON an interpreter with the packages that tools/test.sh installs.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../common.sh"

export LUCKYD_BUILD=${LUCKYD_BUILD:-$repo/build}
conformance=("$LUCKYD_BUILD/tests/conformance-test" --require-gpu)
failed=()

check() {
    local name=$1
    shift
    say "$name"
    "$@" || failed+=("$name")
}

check conformance "${conformance[@]}"
sanitize=(compute-sanitizer --error-exitcode 1 --tool)
check memcheck "${sanitize[@]}" memcheck --leak-check full "${conformance[@]}"
# In cuFFT's and cuBLAS's own kernels, looking for races would take longer than all the rest.
check racecheck "${sanitize[@]}" racecheck --kernel-name-exclude kns=fft \
    --kernel-name-exclude kns=gemm "${conformance[@]}" --quick
for tool in initcheck synccheck; do
    check "$tool" "${sanitize[@]}" "$tool" "${conformance[@]}" --quick
done
LUCKYD_TEST_BACKEND=cuda check "end to end" "${end_to_end_tests[@]}"
check bench "$LUCKYD_BUILD/tools/lucky" bench --backend cuda --calibrate
check "resident bench" "$LUCKYD_BUILD/tools/lucky" bench --backend cuda --resident
check "daemon's latency" "$LUCKYD_BUILD/tools/lucky" bench --backend cuda --daemon latency
check "daemon's reconstruction" "$LUCKYD_BUILD/tools/lucky" bench --backend cuda \
    --daemon reconstruct --bursts 5
check "compression's bench" "$LUCKYD_BUILD/tools/lucky" bench --backend cuda --compression
check "latency beside compression" "$LUCKYD_BUILD/tools/lucky" bench --backend cuda \
    --daemon compress --bursts 4
check "post-stages' bench" "$LUCKYD_BUILD/tools/lucky" bench --backend cuda --post all
check "latency beside post-stages" "${PYTHON:-/usr/bin/python3}" "$repo/tools/dev/latency.py" \
    --build "$LUCKYD_BUILD"
PYTHONPATH=$repo/tools/python:${PYTHONPATH-} check "Python's speed" "${PYTHON:-/usr/bin/python3}" \
    "$repo/tools/dev/python_speed.py" --build "$LUCKYD_BUILD" --backend cuda

((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
say "All GPU checks passed"
