"""The Debian package, in a container that has systemd, no CUDA libraries and no checkout."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support import container
from support.checks import column
from support.harness import REPOSITORY

pytestmark = pytest.mark.no_sanitizer

BUILD_TIMEOUT_S = 900
SETTINGS = "/etc/luckyd/luckyd.conf"

# Compiling the kernels again would take minutes, so this copies the tested build's objects.
NVCC = """#!/bin/sh
for last; do :; done
case $last in *.cu.o) exec cp '{objects}'/"${{last##*/}}" "$last" ;; esac
exec '{nvcc}' "$@"
"""

# What is written to /usr stays in the container's memory. The host's units, its /usr/local with the
# CUDA toolkit, and any policy against running services are out of sight.
AS_A_NEW_HOST = """
mkdir /upper /work
mount -t overlay -o lowerdir=/usr,upperdir=/upper,workdir=/work usr /usr
mount -t tmpfs local /usr/local
mount -t tmpfs units /usr/lib/systemd/system
mount --mkdir --bind /usr/lib/systemd/system /usr/local/lib/systemd/system
rm -f /usr/sbin/policy-rc.d /etc/ld.so.cache /usr/lib/*/libcufft.so*
mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates
echo 1 >/var/lib/dpkg/info/format
"""


@pytest.fixture(scope="module")
def has_cuda(build):
    return (build / "kernels/cuda/luckyd-cuda.so").exists()


@pytest.fixture(scope="module")
def package(module_harness, build, backend, has_cuda):
    if backend != "cpu" or not shutil.which("dh"):
        pytest.skip("this needs debhelper, and runs on the CPU only")
    folder = module_harness.folder
    if has_cuda:
        nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
        (folder / "nvcc").write_text(NVCC.format(objects=build / "kernels/cuda", nvcc=nvcc))
        (folder / "nvcc").chmod(0o755)
    env = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "LUCKYD_PACKAGE_DIR": str(folder),
        "DEB_BUILD_OPTIONS": "noopt",
        "DEB_CFLAGS_APPEND": "-g0",
        "DPKG_DEB_COMPRESSOR_TYPE": "none",
    }
    option = f"-Dcuda={'enabled' if has_cuda else 'disabled'}"
    command = ["nice", REPOSITORY / "tools/package.sh", option]
    module_harness.run(command, env=env, timeout_s=BUILD_TIMEOUT_S)
    return folder / "luckyd.deb"


@pytest.fixture
def system(harness, package):
    """A container with the package installed."""
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("overlayfs is not loaded")
    (harness.folder / "files/usr/local").mkdir(parents=True)
    shutil.copytree("/etc/alternatives", harness.folder / "files/etc/alternatives", symlinks=True)
    with container.boot(harness) as system:
        system.run("sh", "-ec", AS_A_NEW_HOST)
        system.write("/etc/passwd", "root:x:0:0::/:/bin/sh\n")
        system.write("/etc/group", "root:x:0:\n")
        installed = Path("/var/lib/dpkg/status").read_text().split("\n\n")
        others = [each for each in installed if not each.startswith("Package: luckyd\n")]
        system.write("/var/lib/dpkg/status", "\n\n".join(others))
        shutil.copy(package, system.path("/luckyd.deb"))
        system.run("dpkg", "--install", "/luckyd.deb")
        system.run("lucky", "simulate", "/burst.fits", "--size", "128", "--frames", "10")
        yield system


def store(system, *command):
    """Runs a lucky command that stores the burst, and returns its event."""
    event = json.loads(system.run("lucky", *command, "--json").stdout)
    check_stored(system, event)
    return event


def check_stored(system, event):
    stored = [fits.getdata(system.path(path)) for path in column(event, "path")]
    np.testing.assert_array_equal(stored, fits.getdata(system.path("/burst.fits")))


def upgrade(system):
    """Installs a later version with other default settings, taking dpkg's default answers."""
    system.run("dpkg-deb", "--raw-extract", "/luckyd.deb", "/next")
    system.run("sed", "-i", "/^Version:/s/$/.next/", "/next/DEBIAN/control")
    system.run("sed", "-i", "s/^keep = 0.7/keep = 0.9/", f"/next{SETTINGS}")
    system.run("dpkg-deb", "-Znone", "--build", "/next", "/next.deb")
    system.run("dpkg", "--force-confdef", "--install", "/next.deb")


def test_the_package_has_its_files_dependencies_and_version(harness, package):
    listing = harness.run(["dpkg-deb", "--contents", package]).stdout
    for path in (
        "/usr/include/luckyd.h",
        "/libluckyd.so.0",
        "/pkgconfig/luckyd.pc",
        "/usr/share/man/man1/lucky.1.gz",
        "/usr/share/man/man5/luckyd.conf.5.gz",
        "/usr/share/man/man8/luckyd.8.gz",
        "/usr/share/bash-completion/completions/luckyd\n",
        "/usr/share/zsh/vendor-completions/_lucky",
        "/usr/share/doc/luckyd/docs/how-to/install.md\n",
    ):
        assert path in listing
    depends = harness.run(["dpkg-deb", "--field", package, "Depends"]).stdout
    assert "libopenblas0" in depends
    assert not re.search("cuda|cufft|cublas|nvidia", depends)
    version = harness.run(["dpkg-deb", "--field", package, "Version"]).stdout
    assert harness.luckyd("--version").stdout == f"luckyd {version.split('+')[0]}\n"


def test_install_upgrade_and_purge(system):
    assert system.show("luckyd", "ActiveState") == "inactive"
    assert store(system, "select", "/burst.fits", "--out", "/selected")["counts"]["good"] == 7
    system.systemctl("enable", "--now", "luckyd")
    event = store(system, "send", "tcp://127.0.0.1:5550", "/burst.fits")
    assert event["counts"]["good"] == 7
    frame = event["frames"][0]["path"]
    assert system.run("stat", "--format=%U", frame).stdout == "luckyd\n"
    script = (
        "import luckyd; (burst,) = luckyd.Archive('/selected');"
        "print(luckyd.rank(burst.frames(), keep=0.3)['counts']['good'])"
    )
    assert system.run("/usr/bin/python3", "-c", script).stdout == "3\n"

    edited = system.path(SETTINGS).read_text().replace("keep = 0.7", "keep = 0.2")
    system.write(SETTINGS, edited)
    pid = system.show("luckyd", "MainPID")
    upgrade(system)
    assert system.path(SETTINGS).read_text() == edited
    assert "keep = 0.9" in system.path(f"{SETTINGS}.dpkg-dist").read_text()
    assert system.show("luckyd", "MainPID") == pid
    system.systemctl("restart", "luckyd")
    assert store(system, "send", "tcp://127.0.0.1:5550", "/burst.fits")["counts"]["good"] == 2

    minimal = (
        'output = {root = "/var/lib/luckyd-0"}; channels = ({name = "a"; endpoint = "ipc://@a"})'
    )
    system.write("/etc/luckyd/luckyd-0.conf", minimal)
    system.systemctl("enable", "--now", "luckyd@0", "luckyd-monitor")
    active = ["list-units", "--no-legend", "--state=active", "lucky*"]
    assert len(system.systemctl(*active).splitlines()) == 3
    system.run("dpkg", "--purge", "luckyd")
    assert system.systemctl(*active) == ""
    assert list(system.path("/etc").rglob("lucky*.*")) == [system.path("/etc/luckyd/luckyd-0.conf")]
    assert not system.path("/usr/bin/luckyd").exists()
    assert not system.path("/usr/lib/python3/dist-packages/luckyd").exists()
    check_stored(system, event)
    assert system.run("stat", "--format=%U", frame).stdout == "luckyd\n"


def test_with_a_driver_the_module_is_found_and_names_what_it_lacks(harness, has_cuda, request):
    if not has_cuda:
        pytest.skip("this build has no CUDA module")
    system = request.getfixturevalue("system")
    harness.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", "driver.so"])
    shutil.copy(harness.folder / "driver.so", system.path("/usr/lib/libcuda.so.1"))
    log = system.run("lucky", "select", "/burst.fits", "--out", "/selected").stderr
    assert "back end cpu" in log
    assert "cannot load the CUDA module: libcufft.so" in log
