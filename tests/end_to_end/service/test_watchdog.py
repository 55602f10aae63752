"""The daemon notifies systemd's watchdog while its threads make progress, and only then."""

import os
import socket

import pytest
from support.checks import check_stored
from support.disks import daemon_on
from support.harness import TIMEOUT_S, next_alarm, wait_until
from support.reference import make_burst

pytestmark = pytest.mark.threads

FRAMES = make_burst(4)


class Watchdog:
    def __init__(self, path, listener):
        self.env = {"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": "5000000"}
        self.listener = listener

    def is_notified_within(self, seconds):
        self.listener.setblocking(False)
        try:
            while True:
                self.listener.recv(4096)
        except BlockingIOError:
            self.listener.settimeout(seconds)
        try:
            return self.listener.recv(4096) == b"WATCHDOG=1"
        except TimeoutError:
            return False


@pytest.fixture
def watchdog(harness):
    path = harness.socket_path()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(path))
        yield Watchdog(path, listener)


def test_the_watchdog_is_notified_while_a_burst_waits_for_disk_space(harness, disk, watchdog):
    daemon = daemon_on(harness, disk).start(env=watchdog.env)
    events, sender = daemon.subscriber(), daemon.sender()
    disk.fill(daemon)
    sender.send_burst(FRAMES)
    next_alarm(events, "store")
    assert all(watchdog.is_notified_within(TIMEOUT_S) for _ in range(10))


def test_the_watchdog_is_not_notified_while_a_write_hangs(harness, watchdog):
    daemon = harness.daemon().start(env=watchdog.env)
    fifo = daemon.root / "manifests/camera/20260314/b.json.part"
    fifo.parent.mkdir(parents=True)
    os.mkfifo(fifo)
    sender = daemon.sender()
    sender.send_burst(FRAMES, burst="b", time="2026-03-14T02:15:00")
    wait_until(lambda: not watchdog.is_notified_within(1.5), "the notifications to end")
    assert daemon.status()["channels"][0]["queued_bursts"] == 1

    os.close(os.open(fifo, os.O_RDONLY))  # which fails that write, and the next try succeeds
    assert watchdog.is_notified_within(TIMEOUT_S)
    check_stored(sender.reply("stored"), FRAMES, daemon.root)
