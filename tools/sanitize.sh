#!/usr/bin/env bash
# Runs the tests under a sanitizer.
#   tools/sanitize.sh address   AddressSanitizer and UndefinedBehaviorSanitizer
#   tools/sanitize.sh thread    ThreadSanitizer, on the tests in which threads meet
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

case ${1-} in
address)
    sanitizers=address,undefined
    tests="not test_systemd and not test_python_ and not test_campaign"
    tests+=" and not test_accuracy and not test_simulated_physics and not arithmetic"
    tests+=" and not test_package.py and not test_install.py and not test_manual.py"
    tests+=" and not test_monitor_page.py and not test_a_disk_on_dark_sky"
    # These mostly judge numbers. The few that stay reach the tracker and each self-calibration.
    tests+=" and not test_clarity.py and not test_simulate.py and not test_hot_and_dead_pixels_stay"
    tests+=" and (not test_real_scenes.py or test_whatever_moves or test_nor_are"
    tests+=" or test_nor_is_their_photon_noise or test_nor_does_one_in_the_middle)"
    ;;
thread)
    sanitizers=thread
    tests="test_access or test_calibration or test_channels or test_control or test_deleting"
    tests+=" or test_follow or test_gpu_faults or test_lifecycle or test_watchdog or test_disk"
    tests+=" or test_post_faults or test_compression_saves_room"
    tests+=" or test_several_threads_write or test_a_dry_run"
    tests+=" or test_a_slow_camera_ends or test_an_acquisition_after" # the writer and the receiver
    tests+=" or test_at_most_one_a_second or test_missed_events" # previews, and the monitor
    ;;
*) die "usage: tools/sanitize.sh address|thread" ;;
esac

install_build_packages
install_packages libcmocka-dev
export LUCKYD_BUILD=$repo/build-$1
# A report needs only line numbers, and the rest of -g is slow to compile.
build "$LUCKYD_BUILD" -Dwerror=true -Dcuda=disabled -Db_sanitize=$sanitizers -Db_lundef=false \
    -Doptimization=1 -Ddebug=false -Dc_args=-g1 -Dtests=enabled
install_test_packages

# Findings go to files, so that one in a daemon whose test passes all the same is not missed.
reports=$LUCKYD_BUILD/reports
rm -rf "$reports"
mkdir "$reports"
export ASAN_OPTIONS=log_path=$reports/address
# Beside ASan, GCC's UBSan prints its finding on standard error, and files only the summary.
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:print_summary=1:log_path=$reports/finding
export TSAN_OPTIONS=log_path=$reports/thread:suppressions=$repo/tests/support/tsan.supp

say "Tests with -fsanitize=$sanitizers"
status=0
c_tests=(meson test -C "$LUCKYD_BUILD" --print-errorlogs -t 3 --no-suite arithmetic)
if [ "$1" = thread ]; then
    # GCC's ThreadSanitizer cannot start under the wide address randomisation of newer kernels.
    setarch -R true 2>/dev/null && fixed=(setarch -R) || fixed=()
    "${fixed[@]}" "${c_tests[@]}" --no-suite conformance --no-suite denoising || status=1
    export -f end_to_end
    repo=$repo "${fixed[@]}" bash -c 'end_to_end "$@"' - -k "$tests" || status=1
else
    "${c_tests[@]}" || status=1
    end_to_end -k "$tests" || status=1
fi
[ -z "$(ls "$reports")" ] || die "$(cat "$reports"/*)"
exit $status
