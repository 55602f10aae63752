"""A fresh clone builds and installs with `meson install`, and the installed programs work."""

import json
import re
import shutil

import numpy as np
import pytest
from astropy.io import fits
from support.checks import column
from support.harness import REPOSITORY, Harness

pytestmark = pytest.mark.no_sanitizer

BUILD_TIMEOUT_S = 900
QUICK = ["-Dcuda=disabled", "-Dtests=disabled", "-Doptimization=0", "-Ddebug=false"]
EDITED = "# The operator's own.\n"


@pytest.fixture(scope="module")
def prefix(module_harness, backend):
    """Installed twice, with the settings edited in between. Source and build are gone."""
    if backend != "cpu" or not (REPOSITORY / ".git").exists():
        pytest.skip("this needs a git checkout, and builds for the CPU only")
    source, prefix = module_harness.folder / "source", module_harness.folder / "prefix"
    install = ["meson", "install", "-C", source / "build"]
    for command in (
        ["git", "clone", "--quiet", REPOSITORY.as_uri(), source],
        ["meson", "setup", source / "build", source, "--prefix", prefix, "--libdir=lib", *QUICK],
        install,
    ):
        module_harness.run(["nice", *command], timeout_s=BUILD_TIMEOUT_S)
    with (prefix / "etc/luckyd/luckyd.conf").open("a") as settings:
        settings.write(EDITED)
    module_harness.run(install)
    shutil.rmtree(source)
    return prefix


@pytest.fixture
def harness(prefix, backend, tmp_path):
    with Harness(prefix, backend, tmp_path) as harness:
        harness.luckyd_path, harness.lucky_path = prefix / "bin/luckyd", prefix / "bin/lucky"
        yield harness


def test_the_settings_are_installed_once_and_the_unit_reads_them(harness, prefix):
    settings = prefix / "etc/luckyd/luckyd.conf"
    default = (prefix / "share/doc/luckyd/examples/luckyd.conf").read_text()
    assert settings.read_text() == default + EDITED
    harness.luckyd("--config", settings, "--check")
    unit = (prefix / "lib/systemd/system/luckyd.service").read_text()
    assert f"\nExecStart={harness.luckyd_path} --config {settings}\n" in unit


def test_the_installed_manual_has_all_that_it_links_to(prefix):
    pages = list((prefix / "share/doc/luckyd").rglob("*.md"))
    link = re.compile(r"\]\((?!http)([^)#]+)")
    targets = [page.parent / path for page in pages for path in link.findall(page.read_text())]
    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_the_installed_lucky_selects_frames(harness):
    harness.lucky("simulate", "burst.fits", "--size", "128", "--frames", "10")
    (event,) = harness.lucky_events("select", "burst.fits", "--keep", "0.3", "--out", "selected")
    assert (event["counts"]["good"], event["counts"]["bad"]) == (3, 7)
    stored = [fits.getdata(path) for path in column(event, "path")]
    np.testing.assert_array_equal(stored, fits.getdata(harness.folder / "burst.fits"))


def test_a_camera_built_with_pkg_config_feeds_the_daemon(harness, prefix):
    script = 'cc "$0" -o send $(pkg-config --cflags --libs luckyd)'
    paths = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    harness.run(["sh", "-c", script, prefix / "share/doc/luckyd/examples/send.c"], env=paths)
    daemon = harness.daemon().start()
    script = './send "$0" </dev/urandom'
    event = json.loads(
        harness.run(["sh", "-c", script, daemon.channel()["endpoint"]], env=paths).stdout
    )
    assert [fits.getdata(path).shape for path in column(event, "path")] == [(48, 64)] * 10
