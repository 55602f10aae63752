"""What the C library and the Python package both promise. Every test runs once with each.

The peer is the daemon, or a MockChannel where the daemon cannot be made to give a reply on demand.
"""

import contextlib
import itertools
import json
import signal
import socket
import time

import numpy as np
import pytest
import zmq
from astropy.io import fits
from luckyd import NotStored
from support.checks import check_latest, check_stored, column, digest, indices
from support.clients import CClient, PythonClient, noise
from support.harness import TIMEOUT_S, free_tcp_endpoint, wait_until

# Python cannot load a sanitized libluckyd. tests/unit/libluckyd and `lucky send` cover it there.
pytestmark = pytest.mark.no_sanitizer

SHORT_RESEND_S = 0.1
FRAMES = noise(count=2)
DIGESTS = [digest(frame) for frame in FRAMES]
MESSAGES = list(enumerate(map(bytes, FRAMES)))  # what MockChannel.receive returns for FRAMES


@pytest.fixture(params=["c", "python"])
def client(request):
    if request.param == "c":
        made = CClient(request.getfixturevalue("meson_build") / "tools/libluckyd/libluckyd.so")
    else:
        made = PythonClient()
    with made:
        yield made


@pytest.fixture
def sender(client, daemon):
    return client.sender(daemon.channel()["endpoint"])


class MockChannel:
    """A channel's socket, from which the test replies. It polls `client` whenever it waits."""

    def __init__(self, endpoint, client):
        self.endpoint, self._client = endpoint, client
        self._markers = (f"marker{number}" for number in itertools.count())
        self._bind()

    def _bind(self):
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.bind(self.endpoint)

    def close(self):
        self._context.destroy(linger=0)

    def restart(self):
        self.close()
        self._bind()

    def _has_message(self):
        self._client.poll()
        return self._socket.poll(0)

    def receive(self, burst, count):
        """Returns the (index, pixels) of the next `count` frames of `burst`, and skips others."""
        received = []
        while len(received) < count:
            wait_until(self._has_message, "a frame")
            self._peer, text, pixels = self._socket.recv_multipart()
            if (header := json.loads(text))["burst"] == burst.id:
                self._address = {"run": header["run"], "burst": burst.id}
                received.append((header["index"], pixels))
        return received

    def reply(self, event, **fields):
        """Replies about the burst that `receive` was last called for."""
        text = json.dumps({"event": event, **self._address, **fields})
        self._socket.send_multipart([self._peer, text.encode()])

    def reply_stored(self, digests, **fields):
        frames = [{"index": index, "digest": each} for index, each in enumerate(digests)]
        self.reply("stored", frames=frames, **fields)

    def synchronize(self, sender):
        """Waits until `sender` has read the replies so far, and skips what it sent before that."""
        address = self._address
        for _ in range(2):  # The first round trip follows the replies, and the second the frames.
            marker = sender.send(FRAMES[:1], next(self._markers))
            self.receive(marker, 1)
            self.reply_stored(DIGESTS[:1])
            marker.wait()
        self._address = address

    def assert_not_resent(self, burst):
        """Requires no frame of `burst` to come for several times SHORT_RESEND_S."""
        deadline = time.monotonic() + 3 * SHORT_RESEND_S
        while time.monotonic() < deadline:
            self._client.poll()
            if self._socket.poll(10):
                assert json.loads(self._socket.recv_multipart()[1])["burst"] != burst.id


@pytest.fixture
def channel(harness, client):
    with contextlib.closing(MockChannel(harness.endpoint(), client)) as channel:
        yield channel


def manifest_names(daemon):
    return sorted(path.stem for path in daemon.root.glob("manifests/*/*/*.json"))


def new_key_pair():
    """Returns (public, secret)."""
    return [key.decode() for key in zmq.curve_keypair()]


def curve_settings(folder):
    """Returns a daemon's `curve` setting, and the keys of the one client that it admits."""
    (server_public, server_secret), (client_public, client_secret) = new_key_pair(), new_key_pair()
    key_file = folder / "daemon.key"
    key_file.write_text(server_secret)
    key_file.chmod(0o600)
    return {"key_file": key_file, "clients": [client_public]}, (server_public, client_secret)


class TestFrames:
    @pytest.mark.parametrize(
        "dtype", ["uint8", "uint16", "int16", "int32", "uint32", "float32", "float64"]
    )
    def test_every_pixel_type_is_stored_exactly(self, daemon, sender, dtype):
        frames = noise(count=2, dtype=dtype)[:, :48].copy()
        burst = sender.send(frames)
        check_stored(burst.wait(), frames, daemon.root)
        assert (burst.wait()["burst"], burst.done, sender.pending) == (burst.id, True, 0)

    def test_frames_may_come_in_any_order_with_a_kind_and_cards(self, daemon, sender):
        frames, burst = noise(), sender.begin(4, kind="flat")
        for index in (2, 3, 0, 1):
            cards = {"OBJECT": 'the "Sun"', "GAIN": [index, "electrons"], "COOLED": True}
            burst.add(frames[index], index=index, cards=cards)
        event = burst.wait()
        check_stored(event, frames, daemon.root)
        assert (event["kind"], event["warnings"]) == ("flat", [])
        header = fits.getheader(event["frames"][3]["path"])
        assert [header[name] for name in cards] == ['the "Sun"', 3, True]
        assert header.comments["GAIN"] == "electrons"

    def test_every_form_of_time_in_the_protocol(self, sender):
        times = {
            "2026-03-14T02:15:00.012": "2026-03-14T02:15:00.012",
            "20260314T074500,012345+0530": "2026-03-14T02:15:00.012345",
            "2026-03-13 18:15:07-08": "2026-03-14T02:15:07",
            "2026-03-14T02:15:60Z": "2026-03-14T02:15:60",
            "2026-03-14T02:15": "2026-03-14T02:15:00",
            "2026-03-14": "2026-03-14",
        }
        burst = sender.begin(len(times), kind="other")
        for text in times:
            burst.add(FRAMES[0], time=text)
        paths = column(burst.wait(), "path")
        assert [fits.getval(path, "DATE-OBS") for path in paths] == list(times.values())

    def test_a_frame_that_breaks_a_limit_is_not_sent(self, client, channel):
        sender = client.sender(channel.endpoint)

        def send(pixels=FRAMES[0], count=2, id="a", kind="science", **fields):
            sender.begin(count, id, kind=kind).add(pixels, **fields)

        for arguments, message in [
            *[({"id": id}, "burst must be") for id in ("", ".a", "a/b", "a\n", "a" * 65)],
            *[({"count": count}, "from 1 to 10000") for count in (0, 10_001)],
            *[({"index": index}, "index") for index in (-1, 2)],
            ({"pixels": np.zeros((1, 16385), "uint8")}, "from 1 to 16384"),
            ({"pixels": np.zeros((0, 4), "uint8")}, "from 1 to 16384"),
            *[({"pixels": FRAMES[0].astype(dtype)}, "type") for dtype in ("int8", "int64")],
            ({"kind": "bias"}, "kind must be"),
            ({"time": "yesterday"}, "ISO 8601"),
            ({"time": "2026-02-30T00:00:00"}, "time"),
            ({"time": "0001-01-01T00:00:00+01:00"}, "time"),
            ({"cards": {"LONG": "x" * 65536}}, "limit is 64 KiB"),
        ]:
            with pytest.raises(ValueError, match=message):
                send(**arguments)
        assert sender.pending == 0

        burst = sender.begin(2)
        burst.add(FRAMES[0])
        for unlike in (FRAMES[1, :32], FRAMES[1].astype("int16")):
            with pytest.raises(ValueError, match=r"its burst.* 64 x 64"):
                burst.add(unlike)
        burst.add(FRAMES[1])
        assert channel.receive(burst, 2) == MESSAGES


class TestDelivery:
    def test_a_burst_survives_a_time_out_until_the_daemon_starts(self, harness, client):
        daemon = harness.daemon()
        sender = client.sender(daemon.channel()["endpoint"])
        burst = sender.send(FRAMES)
        with pytest.raises(TimeoutError):
            burst.wait(0.02)
        assert (burst.done, sender.pending) == (False, 1)
        daemon.start()
        check_stored(burst.wait(), FRAMES, daemon.root)

    @pytest.mark.parametrize("was_connected", [False, True])
    def test_a_tunnel_whose_daemon_is_down_is_waited_for(self, harness, client, was_connected):
        endpoint, (curve, keys) = free_tcp_endpoint(), curve_settings(harness.folder)
        daemon = harness.daemon([{"endpoint": endpoint}], curve=curve)
        sender = client.sender(endpoint, keys)
        if was_connected:
            daemon.start()
            sender.send(FRAMES, "before").wait()
            daemon.kill()
        events, burst = client.watcher(endpoint, keys=keys, timeout=0), sender.send(FRAMES)
        with socket.create_server(("127.0.0.1", int(endpoint.rpartition(":")[2]))) as tunnel:
            tunnel.settimeout(TIMEOUT_S)
            for _ in range(24):  # The sender and the watcher each see several hang-ups and probes.
                tunnel.accept()[0].close()
                with pytest.raises(TimeoutError):
                    burst.wait(0.005)
                with pytest.raises(TimeoutError):
                    next(events)
        daemon.start()
        check_stored(burst.wait(), FRAMES, daemon.root)

    @pytest.mark.parametrize("transport", ["ipc", "tcp", "curve"])
    def test_nothing_is_lost_or_stored_twice_when_the_daemon_is_killed(
        self, harness, client, transport
    ):
        endpoint = harness.endpoint() if transport == "ipc" else free_tcp_endpoint()
        curve, keys = curve_settings(harness.folder) if transport == "curve" else (None, None)
        daemon = harness.daemon([{"endpoint": endpoint}], timeout_ms=60_000, curve=curve).start()
        sender = client.sender(endpoint, keys)
        cubes, bursts = [noise(seed, count=3, side=256) for seed in range(3)], []
        for number, cube in enumerate(cubes):
            bursts.append(sender.begin(3, str(number)))
            for index, frame in enumerate(cube):
                bursts[-1].add(frame)
                client.poll()
                if index == number:
                    daemon.restart(signal.SIGKILL)
        for burst, cube in zip(bursts, cubes, strict=True):
            check_stored(burst.wait(), cube, daemon.root)
            assert indices(burst.wait(), "missing") == indices(burst.wait(), "unranked") == []
        assert manifest_names(daemon) == ["0", "1", "2"]

    def test_frames_that_a_killed_daemon_had_received_are_sent_again(self, harness, client):
        daemon, frames = harness.daemon(timeout_ms=60_000).start(), noise()
        burst = client.sender(daemon.channel()["endpoint"]).begin(4)
        for frame in frames[:3]:
            burst.add(frame)
        wait_until(lambda: daemon.status()["channels"][0]["frames"] == 3, "three frames")
        daemon.restart(signal.SIGKILL)
        burst.add(frames[3])
        check_stored(burst.wait(), frames, daemon.root)
        assert indices(burst.wait(), "missing") == []

    @pytest.mark.parametrize("cause", ["silence", "restart", "retry", "missing", "wrong digest"])
    def test_a_burst_is_resent_whole_until_its_digests_are_stored(self, client, channel, cause):
        sender = client.sender(
            channel.endpoint, resend_s=SHORT_RESEND_S if cause == "silence" else 3600
        )
        burst = sender.send(FRAMES)
        assert channel.receive(burst, 2) == MESSAGES
        channel.reply_stored(DIGESTS, run="another sender's")
        if cause == "restart":
            channel.restart()
        elif cause == "retry":
            channel.reply("refused", retry=True, index=1)
        elif cause != "silence":
            channel.reply_stored([DIGESTS[0], None if cause == "missing" else DIGESTS[0]])
        assert channel.receive(burst, 2) == MESSAGES
        assert not burst.done
        channel.reply_stored(DIGESTS, revision=2)
        assert burst.wait()["revision"] == 2

    def test_bursts_that_share_an_id_are_not_mixed(self, harness, client):
        daemon, first, second = harness.daemon(timeout_ms=100).start(), noise(1), noise(2)
        sender = client.sender(daemon.channel()["endpoint"])
        short = sender.begin(4, "same")
        short.add(first[3], index=3)
        whole = sender.send(second, "same")
        check_stored(short.wait(), first, daemon.root)
        assert indices(short.wait(), "missing") == [0, 1, 2]
        assert indices(check_latest(whole.wait(), second, daemon.root), "missing") == []
        assert {short.wait()["name"], whole.wait()["name"]} == {"same", "same~2"}

    def test_a_warning_is_given_each_time_that_a_dry_run_begins(
        self, client, channel, capfd, caplog
    ):
        sender, warnings = client.sender(channel.endpoint), []
        for number, dry_run in enumerate([True, True, False, True]):
            burst = sender.send(FRAMES, str(number))
            channel.receive(burst, 2)
            channel.reply_stored(DIGESTS, dry_run=dry_run)
            assert burst.wait()["dry_run"] is dry_run
            warnings += capfd.readouterr().err.splitlines() + caplog.messages
            caplog.clear()
            assert len(warnings) == (1 if number < 3 else 2)
        assert all(f"channel at {channel.endpoint} is set to dry_run" in each for each in warnings)


class TestPauses:
    def test_a_burst_that_pauses_past_the_time_out_ends_whole(self, harness, client):
        daemon, frames = harness.daemon(timeout_ms=50).start(), noise()
        burst = client.sender(daemon.channel()["endpoint"]).begin(4, "slow")
        burst.add(frames[0])
        daemon.wait_for_log("stored burst slow")
        client.poll()
        for frame in frames[1:]:
            burst.add(frame)
        assert column(burst.wait(), "digest") == [digest(frame) for frame in frames]
        assert burst.wait()["name"] == "slow"

    def test_a_spooled_burst_is_resent_after_a_restart_but_not_after_silence(self, client, channel):
        sender = client.sender(channel.endpoint, resend_s=SHORT_RESEND_S)
        burst = sender.send(FRAMES)
        channel.receive(burst, 2)
        channel.reply("spooled", indices=[0, 1])
        channel.synchronize(sender)
        channel.assert_not_resent(burst)
        assert not burst.done
        channel.restart()
        assert channel.receive(burst, 2) == MESSAGES

    @pytest.mark.parametrize("spooled", [False, True])
    def test_after_a_long_pause_only_the_new_frame_is_sent(self, client, channel, spooled):
        sender = client.sender(channel.endpoint, resend_s=SHORT_RESEND_S)
        burst = sender.begin(2)
        burst.add(FRAMES[0])
        channel.receive(burst, 1)
        if spooled:
            channel.reply("spooled", indices=[0])
        channel.reply_stored([DIGESTS[0], None])
        channel.synchronize(sender)
        channel.assert_not_resent(burst)
        burst.add(FRAMES[1])
        assert channel.receive(burst, 1) == MESSAGES[1:]
        assert MESSAGES[1] in channel.receive(burst, 2), "silence must bring a resend again"


class TestFailures:
    def test_a_refused_burst_fails_with_the_reason_and_the_next_is_stored(self, daemon, sender):
        with pytest.raises(NotStored, match="memory_mib is 16"):
            sender.send(np.zeros((40, 512, 512), "uint16")).wait()
        check_stored(sender.send(FRAMES, "next").wait(), FRAMES, daemon.root)

    def test_one_refused_frame_fails_its_burst(self, client, channel):
        burst = client.sender(channel.endpoint).send(FRAMES)
        channel.receive(burst, 2)
        channel.reply("refused", retry=False, index=1, reason="not this one")
        channel.reply_stored([DIGESTS[0], None])
        with pytest.raises(NotStored, match="not this one"):
            burst.wait()

    def test_a_refused_duplicate_of_a_stored_frame_is_no_failure(self, client, channel):
        sender = client.sender(channel.endpoint)
        burst = sender.begin(2)
        burst.add(FRAMES[0])
        channel.receive(burst, 1)
        channel.reply_stored([DIGESTS[0], None])
        channel.reply("refused", retry=False, index=0, reason="the settings have changed")
        channel.synchronize(sender)
        assert column(burst.wait(), "digest") == [DIGESTS[0], None]

    def test_pixels_that_are_changed_too_soon_fail_their_burst(self, harness, client):
        daemon, buffer = harness.daemon(), noise(1)
        burst = client.sender(daemon.channel()["endpoint"]).send(buffer)
        buffer[2] += 1
        daemon.start()
        with pytest.raises(NotStored, match=r"before their release|frame 2 was changed.*copy="):
            burst.wait()

    def test_a_frame_too_large_to_read_fails_and_does_not_block_the_next(
        self, daemon, client, sender
    ):
        limit = 3 if isinstance(client, CClient) else 5
        too_large = sender.send(np.zeros((1, 8200, 16384), "uint16"), "large")
        following = sender.send(FRAMES, "following")
        with pytest.raises(NotStored, match=rf"hung up {limit} times.*memory_mib"):
            too_large.wait()
        check_stored(following.wait(), FRAMES, daemon.root)

    @pytest.mark.parametrize(
        ("side", "message"),
        [(64, "not a channel"), (256, "keeps hanging up")],  # The second exceeds any request.
    )
    def test_the_control_socket_is_an_error_and_the_burst_is_kept(
        self, daemon, client, side, message
    ):
        sender = client.sender(daemon.settings["control"])
        with pytest.raises(ConnectionRefusedError, match=message):
            sender.send(noise(side=side)).wait()
        assert sender.pending == 1

    @pytest.mark.parametrize("kind", ["sender", "watcher"])
    def test_a_malformed_endpoint_or_key_is_named(self, harness, client, kind):
        make, (public, secret) = getattr(client, kind), new_key_pair()
        with pytest.raises(ValueError, match=r"cannot connect to 127.0.0.1:5550.*tcp://HOST:PORT"):
            make("127.0.0.1:5550")
        for key in ("short", "~" * 40, "#" * 40):  # The last is Z85 text for too large a number.
            with pytest.raises(ValueError, match=r"server_key must be .*40 Z85"):
                make(harness.endpoint(), keys=(key, secret))
            with pytest.raises(ValueError, match=r"secret_key must be .*40 Z85"):
                make(harness.endpoint(), keys=(public, key))


@pytest.fixture(scope="module")
def curve_daemon(module_harness):
    """Returns a daemon that uses CURVE, and the keys that it admits."""
    curve, keys = curve_settings(module_harness.folder)
    channels = [{"endpoint": free_tcp_endpoint()}]
    return module_harness.daemon(channels, publish=free_tcp_endpoint(), curve=curve).start(), keys


class TestKeys:
    def test_the_right_keys_admit_a_sender_and_a_watcher(self, client, curve_daemon):
        daemon, keys = curve_daemon
        events = client.watcher(daemon.settings["publish"], keys=keys)
        burst = client.sender(daemon.channel()["endpoint"], keys).send(FRAMES)
        check_stored(burst.wait(), FRAMES, daemon.root)
        assert next(events)["schema"] == 1

    @pytest.mark.parametrize("mistake", ["unlisted client", "wrong server key", "no keys"])
    def test_other_keys_are_an_error_and_the_burst_is_kept(self, client, curve_daemon, mistake):
        daemon, (server_key, secret_key) = curve_daemon
        other_public, other_secret = new_key_pair()
        keys, message = {
            "unlisted client": ((server_key, other_secret), "lacks the key|does not admit"),
            "wrong server key": ((other_public, secret_key), "CURVE"),
            "no keys": (None, "CURVE"),
        }[mistake]
        events = client.watcher(daemon.settings["publish"], keys=keys)
        sender = client.sender(daemon.channel()["endpoint"], keys)
        with pytest.raises(ConnectionRefusedError, match=message):
            sender.send(FRAMES).wait()
        assert sender.pending == 1
        with pytest.raises(ConnectionRefusedError, match=message):
            next(events)


class TestWatcher:
    @staticmethod
    def subscribe(harness, client, count):
        """Returns a watcher, and the `count` publishers that it has subscribed to by endpoint."""
        publishers = {harness.endpoint(): harness.socket(zmq.XPUB) for _ in range(count)}
        for endpoint, publisher in publishers.items():
            publisher.bind(endpoint)
        events = client.watcher(*publishers)
        for publisher in publishers.values():
            publisher.recv()
        return events, publishers

    @staticmethod
    def publish(publisher, seq):
        event = b'{"event": "status", "seq": %d}' % seq
        publisher.send_multipart([b"status", event.ljust(1024)])

    def test_each_event_names_its_daemon_and_a_busy_one_starves_no_other(self, harness, client):
        events, publishers = self.subscribe(harness, client, 2)
        busy, quiet = publishers
        self.publish(publishers[busy], 1)
        for seq in itertools.count(1):  # The busy daemon's events come faster than they are read.
            self.publish(publishers[busy], 2 * seq)
            self.publish(publishers[busy], 2 * seq + 1)
            if seq == 20:  # By now the busy daemon has a backlog.
                self.publish(publishers[quiet], 1)
            if (event := next(events))["endpoint"] == quiet:
                break
            assert (event["endpoint"], event["seq"]) == (busy, seq)
            assert seq < 900
            time.sleep(0.001)
        assert event["seq"] == 1

    def test_a_reader_may_fall_1000_events_behind_and_then_sees_a_gap(self, harness, client):
        events, publishers = self.subscribe(harness, client, 1)
        (publisher,), backlog = publishers.values(), 3000  # more than all the queues hold
        for seq in range(1, backlog + 1):
            self.publish(publisher, seq)
        for expected in range(1, backlog + 1):
            if next(events)["seq"] != expected:
                break
            self.publish(publisher, backlog + expected)  # A gap shows only in a later event.
        assert 1000 < expected < backlog

    def test_a_watcher_times_out_and_then_receives_from_a_daemon_that_starts_later(
        self, harness, client
    ):
        daemon = harness.daemon()
        events = client.watcher(daemon.settings["publish"], timeout=0.02)
        with pytest.raises(TimeoutError):
            next(events)
        sender, replies = daemon.start().sender(), {}

        def store_and_watch():  # Events from before the subscription are not delivered.
            reply = sender.store(FRAMES)
            replies[reply["name"]] = reply
            with contextlib.suppress(TimeoutError):
                return next(event for event in events if event["event"] == "stored")

        event = wait_until(store_and_watch, "a `stored` event")
        assert event["frames"] == replies[event["name"]]["frames"]
