"""The Python sender loses nothing: against the daemon, and a stand-in for replies that are rare."""

import json
import signal
import sys
import threading

import luckyd
import numpy as np
import pytest
import zmq
from support.checks import check_stored, column, digest, indices
from support.harness import TIMEOUT_S, free_tcp_endpoint, wait_until
from support.python_client import PACKAGE, connect, noise

pytestmark = pytest.mark.no_sanitizer


def manifests(daemon):
    return sorted(path.stem for path in daemon.root.glob("manifests/*/*/*.json"))


@pytest.fixture
def client(daemon):
    with connect(daemon) as client:
        yield client


class StandIn:
    """A channel's socket, for the test to answer from."""

    def __init__(self, harness):
        self.endpoint = harness.endpoint()
        self.socket = harness.socket(zmq.ROUTER)
        self.socket.bind(self.endpoint)

    def receive(self, count):
        messages = [self.socket.recv_multipart() for _ in range(count)]
        self.peer, self.header = messages[-1][0], json.loads(messages[-1][1])
        return [(json.loads(header)["index"], pixels) for _, header, pixels in messages]

    def reply(self, **fields):
        event = {"run": self.header["run"], "burst": self.header["burst"], **fields}
        self.socket.send_multipart([self.peer, json.dumps(event).encode()])

    def stored(self, digests, **fields):
        frames = [{"index": index, "digest": each} for index, each in enumerate(digests)]
        self.reply(event="stored", frames=frames, **fields)


def test_a_short_burst_and_one_that_pauses_past_the_time_out(harness):
    daemon = harness.daemon(timeout_ms=200).start()
    frames = noise()
    with connect(daemon) as sender:
        with sender.begin(4, "short") as short:
            short.add(frames[0])
        slow = sender.begin(4, "slow")
        slow.add(frames[0])
        daemon.wait_for_log("stored burst slow")
        assert not slow.done
        for frame in frames[1:]:
            slow.add(frame)
    assert indices(short.wait(), "missing") == [1, 2, 3]
    assert column(slow.wait(), "digest") == [digest(frame) for frame in frames]


def test_bursts_under_one_id_are_not_mixed(harness):
    daemon = harness.daemon(timeout_ms=500).start()
    first, second = noise(1), noise(2)
    with connect(daemon) as sender:
        aborted, whole = sender.begin(4, "same"), sender.begin(4, "same")
        aborted.add(first[3], index=3)
        for frame in second:
            whole.add(frame)
    check_stored(aborted.wait(), first, daemon.root)
    check_stored(whole.wait(), second, daemon.root)
    assert indices(aborted.wait(), "missing") == [0, 1, 2]
    assert manifests(daemon) == ["same", "same~2"]


@pytest.mark.parametrize("transport", ["ipc", "tcp"])
def test_kill_in_the_middle_of_bursts(harness, transport):
    endpoint = harness.endpoint() if transport == "ipc" else free_tcp_endpoint()
    daemon = harness.daemon([{"endpoint": endpoint}], timeout_ms=60_000).start()
    cubes = [noise(seed, count=6, side=256) for seed in range(6)]
    bursts = []
    with connect(daemon, resend_s=3600) as sender:
        for number, cube in enumerate(cubes):
            bursts.append(sender.begin(6, number))
            for index, frame in enumerate(cube):
                bursts[-1].add(frame)
                if index == number:
                    daemon.restart(signal.SIGKILL)
        wait_until(lambda: sender.pending == 0, "delivery without a call to the sender")
    for burst, cube in zip(bursts, cubes, strict=True):
        check_stored(burst.wait(), cube, daemon.root)
        assert indices(burst.wait(), "missing") == indices(burst.wait(), "unranked") == []
    assert manifests(daemon) == list("012345")


def test_frames_that_a_killed_daemon_had_taken_are_sent_again(harness):
    daemon = harness.daemon(timeout_ms=60_000).start()
    frames = noise()
    with connect(daemon, resend_s=3600) as sender:
        burst = sender.begin(4)
        for frame in frames[:3]:
            burst.add(frame)
        daemon.subscriber().counters(lambda counters: counters["frames"] == 3)
        daemon.restart(signal.SIGKILL)
        burst.add(frames[3])
    check_stored(burst.wait(), frames, daemon.root)
    assert indices(burst.wait(), "missing") == []


@pytest.mark.parametrize("cause", ["silence", "retry", "missing", "other pixels"])
def test_what_has_a_burst_sent_again(harness, cause):
    channel, frames = StandIn(harness), noise(count=2)
    digests = [digest(frame) for frame in frames]
    resend_s = 0.1 if cause == "silence" else 3600
    with luckyd.Sender(channel.endpoint, resend_s=resend_s, timeout=TIMEOUT_S) as sender:
        burst = sender.send(frames)
        first = channel.receive(2)
        channel.stored(digests, run="another")
        if cause == "retry":
            channel.reply(event="refused", retry=True, index=1)
        elif cause != "silence":
            channel.stored([digests[0], None if cause == "missing" else digests[0]])
        assert channel.receive(2) == first == list(enumerate(map(bytes, frames)))
        assert not burst.done
        channel.stored(digests, revision=2)
        assert burst.wait()["revision"] == 2


def test_a_burst_that_was_spooled_is_not_sent_again_for_silence(harness):
    channel, frames = StandIn(harness), noise(count=2)
    with luckyd.Sender(channel.endpoint, resend_s=0.2, timeout=TIMEOUT_S) as sender:
        sender.send(frames)

        def stays_quiet():  # under load the answer may come after a resend
            channel.receive(2)
            channel.reply(event="spooled", indices=[0, 1])
            return not channel.socket.poll(600)

        assert any(stays_quiet() for _ in range(10))
        channel.stored([digest(frame) for frame in frames])


def test_a_refusal_reaches_the_caller_once_with_the_pixels(daemon, client):
    huge = np.zeros((40, 512, 512), "uint16")
    with pytest.raises(luckyd.NotStored, match=r"burst big .* memory_mib is 16") as caught:
        client.send(huge, "big").wait()
    assert [frame[:2] for frame in caught.value.frames] == [("big", i) for i in range(40)]
    assert np.shares_memory(caught.value.frames[7][2], huge[7])

    for unaware in (lambda: client.send(noise()), client.flush):
        burst = client.send(huge)
        wait_until(lambda burst=burst: burst.done, "the refusal")
        with pytest.raises(luckyd.NotStored, match="memory_mib"):
            unaware()
    check_stored(client.send(noise()).wait(), noise(), daemon.root)


def test_a_frame_that_the_daemon_hangs_up_on_is_reported(client):
    with pytest.raises(luckyd.NotStored, match="larger than memory_mib"):
        client.send(np.zeros((1, 8200, 16384), "uint16")).wait()


@pytest.mark.parametrize("copy", [False, True])
def test_a_reused_buffer_is_reported_unless_copied(harness, copy):
    daemon, buffer = harness.daemon(), noise(1)
    with connect(daemon, copy=copy) as sender:
        burst = sender.send(buffer)
        buffer[2] = noise(2)[2]
        daemon.start()
        if copy:
            check_stored(burst.wait(), noise(1), daemon.root)
        else:
            with pytest.raises(luckyd.NotStored, match=r"frame 2 was changed.*copy=True"):
                burst.wait()


def test_pending_memory_is_bounded(harness):
    daemon, cube = harness.daemon(), noise(side=256)
    with connect(daemon, max_pending_mib=1.2, timeout=0.05) as sender:
        sender.send(cube, "a")
        sender.send(cube, "b")
        with pytest.raises(TimeoutError, match=r"max_pending_mib.*is luckyd running"):
            sender.send(cube, "c")
        assert sender.pending == 2
        daemon.start()
        sender.flush(TIMEOUT_S)
        sender.send(noise(side=512), "larger").wait(TIMEOUT_S)
    assert manifests(daemon) == ["a", "b", "larger"]


def test_closing_names_what_is_not_stored(harness):
    sender = luckyd.Sender(harness.endpoint(), max_pending_mib=0.05)
    burst = sender.begin(4, "open")
    burst.add(noise()[0])
    with pytest.raises(ValueError, match="unfinished bursts fill max_pending_mib"):
        sender.send(noise())
    with pytest.raises(luckyd.NotStored, match=r"burst open is not stored.*no connection"):
        sender.close(timeout=0.05)
    with pytest.raises(luckyd.NotStored, match="burst open"):
        burst.wait()
    with pytest.raises(RuntimeError, match="closed"):
        sender.send(noise())


def test_threads_share_a_sender(harness):
    daemon = harness.daemon().start()
    with connect(daemon, max_pending_mib=0.2) as sender:

        def acquire(seed):
            for number in range(10):
                sender.send(noise(seed), f"{seed}-{number}")

        threads = [threading.Thread(target=acquire, args=[seed]) for seed in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(manifests(daemon)) == 30


def test_a_program_that_forgets_to_close_loses_nothing(harness):
    daemon = harness.daemon().start()
    program = "import luckyd, numpy, sys; luckyd.Sender(sys.argv[1]).send(numpy.ones((3, 9, 9)), 5)"
    command = [sys.executable, "-c", program, daemon.channel()["endpoint"]]
    result = harness.run(command, env={"PYTHONPATH": ":".join([str(PACKAGE), *sys.path])})
    assert (manifests(daemon), result.stderr) == (["5"], "")


def test_frames_sent_to_the_control_socket_are_handed_back(daemon):
    frames = noise(side=256)
    client = luckyd.Sender(daemon.settings["control"], timeout=TIMEOUT_S)
    with pytest.raises(ConnectionRefusedError, match="keeps hanging up"):
        client.send(frames).wait()
    with pytest.raises(luckyd.NotStored) as raised:
        client.close()
    np.testing.assert_array_equal([pixels for _, _, pixels in raised.value.frames], frames)
