"""The receiving thread uses no file, so a slow or hung disk does not hold it up."""

import fcntl
import json
import os

import pytest
from support.harness import wait_until
from support.reference import make_burst

FRAMES = make_burst(12, (32, 32))


@pytest.fixture
def watched(build):
    """The environment that loads tests/support/watched_files.c, without its own variables."""
    return {
        "LD_PRELOAD": str(build / "tests/support/watched-files.so"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }


def send_numbered(sender, numbers):
    for number in numbers:
        sender.send_frame(FRAMES[number], frame=100 + number, count=len(FRAMES))


def test_it_opens_no_file_even_to_complete_bursts_after_a_restart(harness, watched):
    log = harness.folder / "files.log"
    env = watched | {"FILE_LOG": str(log)}
    daemon = harness.daemon(metric="gradient", timeout_ms=200).start(env=env)
    with daemon.sender() as sender:
        sender.store(FRAMES, burst="whole")
        send_numbered(sender, [0])
        sender.reply("stored")
    daemon.kill()
    spool = daemon.root / ".luckyd/camera/spool/1"
    spool.parent.mkdir(exist_ok=True)
    spool.write_text("cut short by the crash")

    sender = daemon.start(env=env).sender()
    assert sender.store(FRAMES, burst="whole")["repeat"]
    send_numbered(sender, range(1, len(FRAMES)))
    while (event := json.loads(sender.socket.recv()))["counts"]["missing"]:
        assert event["name"] == "100"
    assert (event["name"], spool.exists(), daemon.stop()) == ("100", False, 0)

    calls = [line.split(" ", 1) for line in log.read_text().splitlines()]
    assert [path for thread, path in calls if thread == "receive"] == []
    assert {thread for thread, path in calls if "ledger" in path} == {"announce", "resume", "write"}
    assert {thread for thread, path in calls if "spool" in path} == {"resume"}


def test_it_goes_on_while_the_index_hangs(harness, watched):
    hang = harness.folder / "hang"
    daemon = harness.daemon(metric="gradient").start(env=watched | {"HANG_WHILE": str(hang)})
    events, sender = daemon.subscriber(), daemon.sender()
    hang.touch()
    for burst in "ab":
        sender.send_burst(FRAMES, burst=burst)
    send_numbered(sender, range(len(FRAMES)))
    wait_until(lambda: daemon.status()["channels"][0]["queued_bursts"] == 3, "three rankings")
    assert "cannot search the disk for a paused burst" in daemon.log
    assert daemon.status()["channels"][0]["stored_bursts"] == 0

    hang.unlink()
    assert [events.next("ranked")["name"] for _ in range(3)] == ["a", "b", "100"]
    assert [sender.reply("stored")["name"] for _ in range(3)] == ["a", "b", "100"]
    assert daemon.stop() == 0


def test_a_ranking_does_not_wait_for_an_earlier_burst_to_be_written(harness):
    daemon = harness.daemon(metric="gradient").start()
    events, sender = daemon.subscriber(), daemon.sender()
    journal = daemon.root / ".luckyd/camera/journal"
    journal.mkdir(parents=True, exist_ok=True)
    with (journal / "a").open("w") as entry:
        fcntl.flock(entry, fcntl.LOCK_EX)  # The writing thread waits for this lock.
        for burst in "ab":
            sender.send_burst(FRAMES, burst=burst)
        assert [events.next("ranked")["name"] for _ in range(2)] == ["a", "b"]
        assert not list(daemon.root.glob("good/camera/*/*"))
    assert [sender.reply("stored")["name"] for _ in range(2)] == ["a", "b"]
