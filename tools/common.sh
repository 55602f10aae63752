# shellcheck shell=bash
# Sourced by the scripts beside it: installs what is missing on Debian or Ubuntu, and builds.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() {
    printf '\n== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "Not Debian or Ubuntu: going on as if these were installed: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    {
        flock 9 # scripts that run side by side take turns
        [ -n "${LUCKYD_LISTS_UPDATED-}" ] || "${as_root[@]}" apt-get update -qq ||
            echo "Some package lists are not up to date." >&2
        export LUCKYD_LISTS_UPDATED=1
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null 9<&-
    } 9<"$repo/tools/common.sh"
}

# The list is in debian/control, a name to a line.
install_build_packages() {
    local listed
    mapfile -t listed < <(sed -n 's/^ \([a-z0-9.+-]*\),$/\1/p' "$repo/debian/control")
    install_packages build-essential "${listed[@]}"
}

install_test_packages() {
    install_packages debhelper fitsverify git libfaketime python3-astropy python3-numpy \
        python3-pil python3-pip python3-pytest python3-pytest-xdist python3-pywt python3-setuptools \
        python3-venv python3-wheel python3-xxhash python3-zmq systemd zsh
}

# configure FOLDER [MESON OPTION...]
configure() {
    local folder=$1 again=() report
    shift
    [ ! -e "$folder/build.ninja" ] || again=(--reconfigure)
    report=$(meson setup "${again[@]}" "$folder" "$repo" "$@" 2>&1) || die "$report"
    grep 'CUDA back end' <<<"$report"
}

# build FOLDER [MESON OPTION...]: gives way to any tests that run beside it.
build() {
    local report
    say "Building in $1 (a minute or two the first time, and several with CUDA)"
    configure "$@"
    report=$(nice -n 5 ninja -C "$1" --quiet 2>&1) || die "$report"
}

# start_daemon SETTINGS LOG: sets `daemon` to its process id, and returns when it is ready.
start_daemon() {
    "$repo/build/daemon/luckyd" --config "$1" 2>"$2" &
    daemon=$!
    until grep -qs ': ready$' "$2"; do
        kill -0 "$daemon" 2>/dev/null || die "the daemon did not start: $(cat "$2")"
        sleep 0.1
    done
}

# Stops it, if it runs, and returns its exit status.
stop_daemon() {
    [ -n "${daemon-}" ] || return 0
    local id=$daemon
    daemon=
    kill -TERM "$id" 2>/dev/null || true
    wait "$id"
}

# end_to_end [PYTEST ARGUMENT...]: the tests mostly wait, so there are more of them than cores.
# By default it takes the system's Python, which is the one that has Debian's packages.
end_to_end() {
    local workers=$((2 * $(nproc)))
    "${PYTHON:-/usr/bin/python3}" -m pytest -q -rsf -n $((workers < 12 ? workers : 12)) \
        --dist loadfile "$repo/tests/end_to_end" "$@"
}
