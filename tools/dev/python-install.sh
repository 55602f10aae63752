#!/usr/bin/env bash
# Installs the last commit's Python package in each way that the manual gives, each into a fresh
# environment outside the checkout, and uses it. It needs PyPI, and compiles the library twice.
#   tools/dev/python-install.sh [clients] [git] [wheel]      by default all three
# MESON_OPTIONS=-Dgpu_archs=90 makes it quicker. PYTHON names the interpreter.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../common.sh"

install_build_packages
install_packages git python3-venv
unset LUCKYD_BUILD LUCKYD_LIBRARY PYTHONPATH
scratch=$(mktemp -d /tmp/luckyd-python.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

use_arrays() {
    "$1/bin/python" -I - <<'END'
import pathlib, luckyd, numpy as np
rng = np.random.default_rng(0)
scene = rng.normal(1000, 100, (16, 16)).repeat(4, 0).repeat(4, 1)
cube = rng.normal(scene, 10, (10, 64, 64))
event = luckyd.rank(cube, keep=0.3)
assert event["counts"]["good"] == 3
assert np.std(luckyd.stack(cube) - scene) < 0.6 * np.std(cube[0] - scene)
assert np.corrcoef(luckyd.reconstruct(cube).flat, scene.flat)[0, 1] > 0.9
assert luckyd.denoise(cube).shape == cube.shape
print(f"Ran on {event['backend']}, with numpy {np.__version__}, in {pathlib.Path(luckyd.__file__).parent}")
END
    if PATH=$PATH:/usr/local/cuda/bin command -v nvcc >/dev/null &&
        [[ ${MESON_OPTIONS-} != *cuda=disabled* ]]; then
        ls "$1"/lib/*/site-packages/luckyd/luckyd-cuda.so
    fi
}

check_clients() {
    CC=false clients/bin/pip install --quiet "git+file://$repo#subdirectory=tools/python"
    clients/bin/python -I -c 'from luckyd import Control, Sender, Watcher'
}

check_git() {
    git/bin/pip install --quiet "git+file://$repo"
    use_arrays git
}

# The wheel is built by way of a source distribution, so that MANIFEST.in is checked too.
check_wheel() {
    git clone --quiet "file://$repo" source
    "${PYTHON:-/usr/bin/python3}" -m venv builder
    builder/bin/pip install --quiet build
    builder/bin/python -m build --outdir dist source >log 2>&1 || die "$(tail -n 40 log)"
    rm -rf source builder
    ls dist
    wheel/bin/pip install --quiet dist/luckyd-*.whl
    use_arrays wheel
}

(($#)) || set -- clients git wheel
for way; do
    [ "$(type -t "check_$way")" = function ] || die "the ways are clients, git and wheel"
    say "Installing: $way"
    "${PYTHON:-/usr/bin/python3}" -m venv "$way"
    "check_$way"
done
say "Each install works"
