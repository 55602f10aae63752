"""Network and removable file systems either work, or are refused at the start."""

import fcntl
import os

import pytest
from astropy.io import fits
from support.checks import check_stored
from support.products import FRAMES, names_for, post_daemon, products_in, wait_until_done

QUICK = ("--metric", "gradient", "--set", "post=wavelet")


@pytest.fixture
def file_system_env(build):
    """The environment in which a program sees a file system of that name."""
    return lambda name: {
        "LD_PRELOAD": str(build / "tests/support/limited-file-system.so"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        "FILE_SYSTEM": name,
    }


@pytest.mark.parametrize("name", ["nfs", "exfat"])
def test_bursts_and_products_are_stored(harness, file_system_env, name):
    daemon = post_daemon(harness, ["wavelet"]).start(env=file_system_env(name))
    check_stored(daemon.sender().store(FRAMES, burst="b"), FRAMES, daemon.root)
    wait_until_done(daemon)
    assert set(products_in(daemon.root)) == names_for("b", ["wavelet"])


def test_a_root_without_locks_is_refused_at_the_start(harness, file_system_env):
    daemon = harness.daemon(publish=None, control=None).launch(env=file_system_env("lockless"))
    assert daemon.wait() == 1
    assert (f"{daemon.root} has no file locks" in daemon.log, "ready" in daemon.log) == (1, 0)
    fits.writeto(harness.folder / "in.fits", FRAMES)
    stderr = harness.lucky(
        "select", "in.fits", "--out", "out", status=1, env=file_system_env("lockless")
    ).stderr
    assert "no file locks" in stderr


def test_an_ipc_path_without_locks_is_not_reported_as_another_daemons(harness, file_system_env):
    daemon = harness.daemon().launch(env=file_system_env("lockless"))
    assert daemon.wait() == 1
    assert ".lock: No locks available" in daemon.log


@pytest.mark.parametrize("shared", ["root", "bad"])
def test_a_second_daemon_on_another_host_is_refused(harness, file_system_env, shared):
    first, second = harness.daemon(), harness.daemon()
    for daemon in (first, second):
        daemon.settings["output"][shared] = harness.folder / "shared"
    first.start(env=file_system_env("nfs"))
    assert second.launch(env=file_system_env("nfs")).wait() == 1
    assert f"another luckyd is writing to {harness.folder / 'shared'}" in second.log


def test_the_lock_in_a_named_folder_is_no_stray_file(harness):
    daemon = harness.daemon()
    daemon.settings["output"]["good"] = daemon.root / "good"
    daemon.start().sender().store(FRAMES)
    assert list(daemon.root.glob("good/.luckyd/*"))
    assert harness.lucky_events("verify", daemon.root)[-1]["files"] == len(FRAMES)


def test_shards_on_several_hosts_keep_their_products_apart(harness, file_system_env):
    inputs = [harness.folder / f"{number}.fits" for number in range(12)]
    for number, path in enumerate(inputs):
        fits.writeto(path, FRAMES + number)
    select = harness.lucky_command("select", *inputs, "--out", "out", *QUICK)
    shards = [
        harness.spawn([*select, "--shard", f"{k}/3"], env=file_system_env("nfs")) for k in range(3)
    ]
    errors = [shard.communicate()[1] for shard in shards]
    assert [shard.returncode for shard in shards] == [0, 0, 0], errors
    assert harness.lucky_events("verify", "out")[-1]["products"] == 4 * len(inputs)


def test_only_abandoned_parts_are_removed(harness, file_system_env):
    folder = harness.folder / "out/denoised/files"
    folder.mkdir(parents=True)
    abandoned, live = folder / "wavelet.1.fits.part", folder / "wavelet.2.fits.part"
    abandoned.touch()
    fits.writeto(harness.folder / "in.fits", FRAMES)
    with live.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        harness.lucky("select", "in.fits", "--out", "out", *QUICK, env=file_system_env("nfs"))
    assert list(folder.glob("*.part")) == [live]
