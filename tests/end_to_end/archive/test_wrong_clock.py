"""A wrong time of day deletes nothing, and does not change how long `keep_all` lasts."""

import json
import os
import time
from pathlib import Path

import pytest
from support.checks import latest_manifest
from support.harness import next_alarm, wait_until
from support.reference import make_burst

FRAMES = make_burst(4, (20, 24))
HOUR_S = 3600
HOUR_NS = HOUR_S * 10**9


class Clock:
    """The daemon's time of day, by libfaketime. The file system keeps the true one."""

    def __init__(self, harness):
        self.path = harness.folder / "clock"
        self.set("+0")
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        if not libraries or os.environ.get("ASAN_OPTIONS") or os.environ.get("TSAN_OPTIONS"):
            pytest.skip("needs libfaketime, which cannot be loaded under a sanitizer")
        self.env = {
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_TIMESTAMP_FILE": str(self.path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set(self, offset):
        self.path.with_suffix(".new").write_text(offset)
        self.path.with_suffix(".new").replace(self.path)


def backdate(daemon, event, hours):
    (folder,) = daemon.root.glob(f"bad/camera/*/{event['name']}")
    os.utime(folder, (time.time() - hours * HOUR_S,) * 2)


def is_deleted(daemon, event):
    return latest_manifest(event, daemon.root)["revision"] == 2


def check_deletes_only(daemon, old, young):
    """One scan deletes all that is due, so it has considered `young` by the next status."""
    wait_until(lambda: is_deleted(daemon, old), "the old frames to go")
    daemon.subscriber()
    assert not is_deleted(daemon, young)


def edit_clock_history(daemon, change):
    path = daemon.root / ".luckyd/.clock"
    history = json.loads(path.read_text())
    path.write_text(json.dumps(history | change(history)))


def test_a_clock_that_steps_or_starts_ahead_deletes_only_what_is_old(harness):
    clock = Clock(harness)
    daemon = harness.daemon(keep=0.5, bad_max_age_hours=72).start(env=clock.env)
    events, (young, old) = daemon.subscriber(), (daemon.sender().store(FRAMES) for _ in range(2))
    clock.set("+1y")
    assert "stepped forward by 31536000 s" in next_alarm(events, "clock")["reason"]
    events.next("status")
    daemon.kill()
    assert not is_deleted(daemon, young)

    backdate(daemon, old, 400 * 24)
    (daemon.root / ".luckyd/.clock").unlink()
    check_deletes_only(daemon.start(env=clock.env), old, young)


def test_frames_from_a_clock_that_was_ahead_hold_up_no_others(harness):
    daemon = harness.daemon(keep=0.5).start()
    ahead = daemon.sender().store(FRAMES)
    backdate(daemon, ahead, -1000)
    daemon.settings["bad_max_age_hours"] = 0.0001
    daemon.restart().subscriber()
    check_deletes_only(daemon, daemon.sender().store(FRAMES), ahead)


def test_frames_stored_while_the_clock_was_behind_are_kept_for_the_whole_limit(harness):
    daemon = harness.daemon(keep=0.5).start()
    behind, old = (daemon.sender().store(FRAMES) for _ in range(2))
    daemon.stop()
    backdate(daemon, behind, 1000)
    backdate(daemon, old, 1073)
    edit_clock_history(
        daemon,
        lambda history: {
            "boot_id": "an earlier one",
            "settings": [[since, offset - 1000 * HOUR_NS] for since, offset in history["settings"]],
        },
    )
    daemon.settings["bad_max_age_hours"] = 72
    check_deletes_only(daemon.start(), old, behind)

    daemon.stop()
    edit_clock_history(daemon, lambda history: {"boot_ns": history["boot_ns"] + 73 * HOUR_NS})
    daemon.start()
    wait_until(lambda: is_deleted(daemon, behind), "its turn, after 73 hours of running")


def test_keep_all_lasts_what_was_asked_through_steps_and_reboots(harness):
    clock = Clock(harness)
    daemon = harness.daemon().start(env=clock.env)
    daemon.ask("keep_all", minutes=30)
    for offset, ran_s, left_s in [("-30d", 0, 1800), ("+1y", 600, 1200), ("-1y", 1200, 0)]:
        daemon.stop()
        clock.set(offset)
        if ran_s:
            edit_clock_history(
                daemon,
                lambda history, s=ran_s: {
                    "boot_id": "",
                    "running_ns": history["running_ns"] + s * 10**9,
                },
            )
        daemon.start(env=clock.env)
        assert left_s - 100 < daemon.status()["channels"][0]["keep_all_s"] <= left_s
