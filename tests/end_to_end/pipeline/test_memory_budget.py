"""`memory_mib` bounds a channel's memory, and its default admits any burst whose pixels fit."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import indices
from support.harness import next_alarm
from support.reference import make_burst

NEVER_MS = 600_000
BASE_MIB = 64  # of the stated base, what bursts may use


@pytest.fixture
def start(harness):
    """Starts a daemon, and gives it a function for the growth of its peak memory."""
    if harness.backend != "cpu" or os.environ.get("ASAN_OPTIONS"):
        pytest.skip("a GPU's driver and a sanitizer have memory of their own")

    def started(*channels, env=None, **settings):
        daemon = harness.daemon(channels or [{}], **settings).start(env=env)
        status = Path(f"/proc/{daemon.process.pid}/status")

        def peak_mib():
            return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024

        idle_mib = peak_mib()
        daemon.growth_mib = lambda: peak_mib() - idle_mib
        return daemon

    return started


def test_open_bursts_of_tiny_frames_stay_within_the_budget(start):
    daemon = start(memory_mib=32, timeout_ms=NEVER_MS)
    sender, pixels = daemon.sender(), make_burst(1, (32, 32))[0]
    for burst in range(24):
        sender.send_frame(pixels, burst=burst, index=0, count=2000)
    assert "open ones fill memory_mib" in sender.reply("refused")["reason"]
    daemon.subscriber().counters(lambda now: now["frames"] + now["deferred"] == 24)
    assert daemon.growth_mib() < 32 + BASE_MIB


def test_memory_cached_for_one_kind_of_burst_is_freed_for_another(start):
    daemon = start({"dry_run": True}, memory_mib=128, timeout_ms=50)
    sender, small = daemon.sender(), make_burst(1, (136, 136))[0]
    for _ in range(2):
        sender.send_frame(small, burst="spectra", index=0, count=900)
        assert sender.reply("stored")["counts"]["good"] == 1
        sender.send_burst(np.zeros((60, 1024, 1024), "u2"), kind="dark")
        received = 0
        while received < 60:  # a pause may cut it in two
            received += sender.reply("stored")["counts"]["unranked"]
    assert 128 < daemon.growth_mib() < 128 + BASE_MIB


def test_frames_that_queue_while_memory_is_full_count_too(start):
    """The follower holds its burst for a leader that never comes, and the others queue."""
    channels = {"name": "leader"}, {"name": "late", "follow": "leader", "dry_run": True}
    daemon = start(*channels, memory_mib=128, metric="gradient", screen=False, timeout_ms=NEVER_MS)
    frame = np.tile(make_burst(1, (256, 256))[0], (8, 8))
    senders = [daemon.sender("late") for _ in range(8)]
    for sender in senders * 5:
        sender.send_burst([frame])
    events = daemon.subscriber()
    events.counters(lambda now: now["waiting"], channel=1)
    events.next("status")
    assert 128 < daemon.growth_mib() < 128 + BASE_MIB


def test_a_gpu_pins_only_what_the_rest_leaves(start, faulty_gpu):
    """All is pinned at the start. Then come a burst that is mostly spectra, and one of pixels."""
    settings = {"backend": "cuda", "memory_mib": 128, "timeout_ms": 50}
    daemon = start({"dry_run": True}, env=faulty_gpu[1], **settings)
    sender = daemon.sender()
    sender.send_frame(make_burst(1, (136, 136))[0], burst="spectra", index=0, count=900)
    assert sender.reply("stored")["counts"]["good"] == 1
    sender.send_frame(np.zeros((1024, 1024), "u2"), burst="dark", index=0, count=60, kind="dark")
    assert sender.reply("stored")["counts"]["unranked"] == 1
    assert daemon.growth_mib() < BASE_MIB


def test_a_burst_that_waits_for_the_post_stages_keeps_no_memory_pinned(start, faulty_gpu, tmp_path):
    paused = {"root": tmp_path / "out", "min_free_mib": 10**9}
    settings = {"backend": "cuda", "memory_mib": 128, "timeout_ms": 50, "post": ["stack"]}
    daemon = start(env=faulty_gpu[1], output=paused, **settings)
    sender = daemon.sender()
    assert sender.store(make_burst(1, (32, 32)))["counts"]["good"] == 1
    sender.send_frame(make_burst(1, (136, 136))[0], burst="spectra", index=0, count=900)
    assert sender.reply("stored")["counts"]["good"] == 1
    assert daemon.growth_mib() < BASE_MIB


def test_the_memory_that_the_alarm_asks_for_holds_the_post_stages_too(start):
    frames, post = np.tile(make_burst(2, (256, 256)), (1, 4, 4)), ["stack", "wavelet"]
    daemon = start(memory_mib=32, metric="gradient", keep=1)
    daemon.settings["post"] = post
    daemon.write_config()
    daemon.ask("reload")
    events = daemon.subscriber()
    assert indices(daemon.sender().store(frames), "unranked") == []
    (wanted,) = re.findall(r"post-stages.*set it to (\d+)", next_alarm(events, "memory")["reason"])
    daemon.kill()

    daemon = start(memory_mib=int(wanted), metric="gradient", keep=1, post=post)
    events = daemon.subscriber()
    daemon.sender().store(frames)
    assert {events.next("processed")["stage"] for _ in post} == set(post)
    assert BASE_MIB < daemon.growth_mib() < int(wanted) + BASE_MIB
    assert "memory_mib" not in daemon.log


def test_a_burst_that_cannot_be_scored_is_stored_unranked_with_the_memory_that_would_do(harness):
    daemon = harness.daemon(memory_mib=24, timeout_ms=500).start()
    events, frames = daemon.subscriber(), make_burst(2, (136, 136))
    event = daemon.sender().store(frames, count=600)
    assert (indices(event, "unranked"), "memory_mib" in event["reason"]) == ([0, 1], True)
    np.testing.assert_array_equal(fits.getdata(event["frames"][1]["path"]), frames[1])
    (wanted,) = re.findall(r"set it to (\d+)", next_alarm(events, "memory")["reason"])
    daemon.settings["memory_mib"] = int(wanted)
    assert indices(daemon.restart().sender().store(frames, count=600), "unranked") == []
    assert "memory_mib" not in daemon.log


def test_lucky_stores_nothing_that_it_has_no_memory_to_score(harness):
    fits.writeto(harness.folder / "a.fits", np.zeros((600, 136, 136), "u1"))
    args = ["select", "a.fits", "--out", "out", "--frames", 0, "--set", "memory_mib=16"]
    assert "no room to score" in harness.lucky(*args, status=1).stderr
    assert not list(harness.folder.glob("out/**/*.fits"))


def test_by_default_only_the_pixels_decide_what_fits(harness):
    for shape, frames, status in [
        ([2160, 2560], 644, 0),
        ([590, 590], 10_000, 0),
        ([16384, 16384], 13, 0),
        ([600, 600], 10_000, 2),
    ]:
        daemon = harness.daemon(memory_mib=None, shapes=(shape,), frames=frames)
        harness.luckyd("--config", daemon.config, "--check", status=status)
