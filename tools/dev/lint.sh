#!/usr/bin/env bash
# Checks the format and the direction of includes, and runs the linters.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../common.sh"
cd "$repo"

install_build_packages
install_test_packages # whose types mypy reads
# Fixed versions, since each release formats and warns a little differently.
install_packages libcmocka-dev clang-format-14 clang-tidy-14 shellcheck
configure build-lint -Dcuda=disabled -Dtests=enabled >/dev/null
venv=build-lint/venv
/usr/bin/python3 -m venv --system-site-packages --without-pip "$venv"
"$venv/bin/python" -m pip install --quiet ruff==0.17.8 mypy==2.5.0

# each PATTERN... -- COMMAND...: runs the command on the project's files that match.
each() {
    local patterns=()
    while [ "$1" != -- ]; do
        patterns+=("$1")
        shift
    done
    shift
    git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 "$@"
}

say "clang-format"
each '*.[ch]' '*.cu' '*.cuh' -- clang-format-14 --dry-run --Werror
say "includes"
tools/dev/check_includes.py
say "shellcheck"
each '*.sh' '*.sbatch' .ci/run 'debian/p*' -- shellcheck --external-sources
say "ruff"
"$venv/bin/ruff" check
"$venv/bin/ruff" format --check
say "mypy"
each '*.py' ':!tests' -- "$venv/bin/mypy"
say "clang-tidy"
each '*.c' -- -n 4 -P "$(nproc)" clang-tidy-14 -p build-lint --quiet \
    2> >(grep -v ' generated.$' >&2)
