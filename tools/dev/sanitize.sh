#!/usr/bin/env bash
# Runs the tests under a sanitizer.
#   tools/dev/sanitize.sh address   AddressSanitizer and UndefinedBehaviorSanitizer
#   tools/dev/sanitize.sh thread    ThreadSanitizer, on the tests in which threads share data
# With --quick after `address`, it leaves those tests to ThreadSanitizer, which also finds memory that
# is used after it was freed, and skips the end-to-end tests that are slowest under it.
# Meson suites choose the C tests. The pytest markers in pyproject.toml choose the end-to-end tests.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../common.sh"

launcher=()
case ${1-} in
address)
    sanitizers=address,undefined
    suites=(--no-suite numerical)
    markers="not numerical and not no_sanitizer"
    [ "${2-}" != --quick ] || markers+=" and not threads and not many_pixels"
    ;;
thread)
    sanitizers=thread
    suites=(--no-suite numerical --no-suite conformance --no-suite single_threaded)
    markers=threads
    # GCC's ThreadSanitizer cannot start under the wide address randomisation of newer kernels.
    if setarch -R true 2>/dev/null; then
        launcher=(setarch -R)
    fi
    ;;
*) die "usage: tools/dev/sanitize.sh address [--quick] | thread" ;;
esac

install_build_packages
install_packages libcmocka-dev
export LUCKYD_BUILD=$repo/build-$1
# A report needs only line numbers, and the rest of -g is slow to compile. A check that ends the
# program is a third faster, to compile and to run, than one from which it could go on.
configure "$LUCKYD_BUILD" -Dwerror=true -Dcuda=disabled -Db_sanitize=$sanitizers -Db_lundef=false \
    -Doptimization=1 -Ddebug=false -Dc_args='-g1 -fno-sanitize-recover=all' -Dtests=enabled
build "$LUCKYD_BUILD"
install_test_packages

# Findings go to files, so that a finding in a daemon is seen even if its test passes.
reports=$LUCKYD_BUILD/reports
rm -rf "$reports"
mkdir "$reports"
export ASAN_OPTIONS=log_path=$reports/address
# Beside ASan, GCC's UBSan prints its finding on standard error, and files only the summary.
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:print_summary=1:log_path=$reports/finding
export TSAN_OPTIONS=log_path=$reports/thread:suppressions=$repo/tests/support/tsan.supp

say "Tests with -fsanitize=$sanitizers"
status=0
"${launcher[@]}" meson test -C "$LUCKYD_BUILD" --print-errorlogs -t 3 "${suites[@]}" || status=1
"${launcher[@]}" "${end_to_end_tests[@]}" -m "$markers" || status=1
[ -z "$(ls "$reports")" ] || die "$(cat "$reports"/*)"
exit $status
