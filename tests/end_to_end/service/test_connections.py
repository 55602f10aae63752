"""Connections that ZeroMQ drops, and the frames that go with them, are counted and logged."""

import os
import socket
import struct

import pytest
import zmq
from support.harness import frame_parts, free_tcp_endpoint, next_alarm, wait_until
from support.reference import make_burst

FRAME = make_burst(1, (16, 16))[0]
OTHER_SIDE = {"router": b"DEALER", "pull": b"PUSH"}


def connect_raw(endpoint, kind):
    """A connection that has sent ZMTP 3.0's greeting, and had the daemon's READY."""
    scheme, _, address = endpoint.partition("://")
    peer = socket.socket(socket.AF_UNIX if scheme == "ipc" else socket.AF_INET)
    peer.connect(address if scheme == "ipc" else ("127.0.0.1", int(address.rpartition(":")[2])))
    peer.sendall((b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0"))
    received = b""
    while b"READY" not in received:
        received += peer.recv(256)
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", len(kind)) + kind
    peer.sendall(bytes([4, len(ready)]) + ready)
    return peer


@pytest.mark.parametrize(("kind", "scheme"), [("router", "ipc"), ("pull", "tcp")])
def test_a_connection_that_is_dropped_for_size_is_logged_and_no_other(harness, kind, scheme):
    endpoint = free_tcp_endpoint() if scheme == "tcp" else harness.endpoint()
    daemon = harness.daemon([{"socket": kind, "endpoint": endpoint}], metric="gradient").start()
    events = daemon.subscriber()
    with daemon.sender() as sender:
        sender.send_burst([FRAME])
        events.next("stored")
    with connect_raw(endpoint, OTHER_SIDE[kind]) as peer:
        peer.sendall(b"\x02" + struct.pack(">Q", 1 << 40))  # only the length of a part
        assert "larger than 256 MiB" in next_alarm(events, "dropped")["reason"]
        peer.settimeout(60)
        while peer.recv(256):  # to the end, so the daemon has let go of it
            pass
    counters = events.counters(lambda now: now["disconnects"] == 2)
    assert (counters["dropped_connections"], counters["unread_frames"]) == (1, 0)
    assert daemon.log.count("camera: dropped a connection") == 1


def test_a_control_connection_that_is_dropped_for_size_is_logged(harness):
    daemon = harness.daemon().start()
    daemon.status()
    control = harness.socket(zmq.REQ)
    control.connect(daemon.settings["control"])
    control.send(bytes(70_000))
    daemon.wait_for_log("control: dropped a connection, which sent a request larger than 64 KiB")
    assert daemon.log.count("dropped") == 1


def test_frames_that_an_ipc_sender_leaves_behind_are_counted(harness):
    """The sender writes all its frames and closes in one go, long before they can be read."""
    daemon = harness.daemon([{"socket": "pull", "dry_run": True}], metric="gradient").start()
    events, sent = daemon.subscriber(), range(100, 300)
    stream = b""
    for index in sent:
        header, pixels = frame_parts(FRAME, burst="b", index=index, count=1000)
        stream += (
            bytes([1, len(header)]) + header + b"\x02" + struct.pack(">Q", len(pixels)) + pixels
        )
    with connect_raw(daemon.channel()["endpoint"], b"PUSH") as peer:
        peer.sendall(stream)
    counters = events.counters(lambda now: now["frames"] + now["unread_frames"] >= len(sent))
    assert counters["frames"] + counters["unread_frames"] == len(sent)
    assert ("still unread" in daemon.log) == (counters["unread_frames"] > 0)


def test_senders_that_replace_each_other_leave_no_descriptor_and_no_warning(harness):
    daemon = harness.daemon(metric="gradient").start()

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))

    before, senders = descriptors(), [harness.socket(zmq.DEALER) for _ in range(3)]
    for each in senders:
        each.identity, each.reconnect_ivl = b"camera", -1
        each.connect(daemon.channel()["endpoint"])
        each.send(b"to be refused")
        each.recv()
    for each in senders:
        each.close()
    wait_until(lambda: descriptors() <= before, "the connections' descriptors to be closed")
    assert "dropped" not in daemon.log
