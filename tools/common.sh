# shellcheck shell=bash
# What the scripts in tools/ share: installing missing packages on Debian or Ubuntu, and building.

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

# Installs the Build-Depends of debian/control that have a line to themselves.
install_build_packages() {
    local listed
    mapfile -t listed < <(sed -n 's/^ \([a-z0-9.+-]*\),$/\1/p' "$repo/debian/control")
    install_packages build-essential "${listed[@]}"
}

install_test_packages() {
    install_packages debhelper fitsverify git libfaketime python3-astropy python3-numpy \
        python3-pil python3-pip python3-pytest python3-pytest-xdist python3-pywt \
        python3-setuptools python3-venv python3-wheel python3-xxhash python3-zmq systemd zsh
}

# configure FOLDER [MESON OPTION...]: a folder that exists keeps the options that are not given.
configure() {
    local folder=$1 reconfigure=() report
    shift
    [ ! -e "$folder/build.ninja" ] || reconfigure=(--reconfigure)
    report=$(meson setup "${reconfigure[@]}" "$folder" "$repo" "$@" 2>&1) || die "$report"
    grep 'CUDA back end' <<<"$report"
}

# build FOLDER [TARGET...]: runs at a low priority, so that it does not delay tests beside it.
build() {
    local report
    say "Building in $1 (about a minute the first time, and several with CUDA)"
    report=$(nice -n 5 ninja --quiet -C "$@" 2>&1) || die "$report"
}

# Prints the value of -Dgpu_archs for this machine's GPUs: for each one, the newest architecture
# that nvcc knows and the GPU can run. Prints nothing without nvcc or a GPU from Turing (75) on.
local_gpu_architectures() {
    local known capabilities gpu
    known=$(PATH=$PATH:/usr/local/cuda/bin nvcc --list-gpu-code 2>/dev/null) || return 0
    capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || return 0
    for gpu in ${capabilities//./}; do
        sed -n 's/^sm_\([0-9]*\)$/\1/p' <<<"$known" | sort -n |
            awk -v gpu="$gpu" '$1 >= 75 && $1 <= gpu + 0' | tail -n 1
    done | sort -nu | paste -sd,
}

# The command that runs the end-to-end tests. They mostly wait, so it starts two workers for each
# core, up to 12. By default it takes the system's Python, which has Debian's packages. Those
# bring plugins that each worker would load and no test uses.
# shellcheck disable=SC2034 # the scripts that source this file use it
end_to_end_tests=(env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "${PYTHON:-/usr/bin/python3}" -m pytest
    -p xdist.plugin -q -rsf --dist loadfile
    -n $(($(nproc) < 6 ? 2 * $(nproc) : 12)) "$repo/tests/end_to_end")
