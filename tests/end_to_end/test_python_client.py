"""The Python package, against the daemon, and against a stand-in for replies that are rare."""

import contextlib
import datetime
import json
import shutil
import signal
import sys
import threading
import tracemalloc
import weakref

import luckyd
import numpy as np
import pytest
import zmq
from astropy import units
from astropy.io import fits
from astropy.time import Time
from checks import check_stored, column, digest, indices
from harness import PATIENCE_S, REPOSITORY, free_tcp_endpoint, wait_until

PACKAGE = REPOSITORY / "tools/python"
ON_PATH = {"PYTHONPATH": str(PACKAGE)}


def noise(seed=0, count=4, side=64, dtype="uint16"):
    return np.random.default_rng(seed).integers(50, 120, (count, side, side)).astype(dtype)


def connect(daemon, **options):
    return luckyd.Sender(daemon.channel()["endpoint"], **{"timeout": PATIENCE_S} | options)


def manifests(daemon):
    return sorted(path.stem for path in daemon.root.glob("manifests/*/*/*.json"))


@pytest.fixture
def client(daemon):
    with connect(daemon) as client:
        yield client


class StandIn:
    """A channel's socket, for the test to answer from."""

    def __init__(self, rig):
        self.endpoint = rig.endpoint()
        self.socket = rig.socket(zmq.ROUTER)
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


LAYOUTS = {
    "plain": lambda cube: cube,
    "big-endian": lambda cube: cube.astype(cube.dtype.newbyteorder(">")),
    "strided": lambda cube: cube[:, ::-1, 8:],
    "column-major": np.asfortranarray,
    "read-only": lambda cube: np.frombuffer(cube.tobytes(), cube.dtype).reshape(cube.shape),
    "list": list,
}


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [(dtype, "plain") for dtype in ("uint8", "int16", "int32", "uint32", "float32", "float64")]
    + [("uint16", layout) for layout in LAYOUTS],
)
def test_arrays_are_stored_exactly(daemon, client, dtype, layout):
    frames = LAYOUTS[layout](noise(dtype=dtype))
    burst = client.send(frames)
    event = burst.wait()
    check_stored(event, frames, daemon.root)
    assert (event["run"], event["burst"]) == (burst.run, burst.id)
    assert (burst.done, client.pending) == (True, 0)


def test_pixels_are_not_copied_and_are_let_go_once_stored(client):
    cube = noise(side=512)
    tracemalloc.start()
    burst = client.send(cube)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube[0].nbytes
    alive = weakref.ref(cube)
    del cube
    burst.wait()
    wait_until(lambda: alive() is None, "the array to be freed")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": noise()[0]}, "3-D array"),
        ({"frames": []}, "from 1 to 10000, not 0"),
        ({"frames": np.zeros((10_001, 1, 1), "uint8")}, "from 1 to 10000, not 10001"),
        ({"frames": np.zeros((1, 1, 16385), "uint8")}, "from 1 to 16384"),
        ({"frames": np.zeros((1, 0, 4), "uint8")}, "from 1 to 16384"),
        ({"frames": noise(dtype="int64")}, "not int64"),
        ({"frames": [noise()[0], noise(side=32)[0]]}, "frame 1 is 32 x 32 uint16, but"),
        ({"frames": [noise()[0], noise(dtype="int16")[0]]}, "frame 1 is 64 x 64 int16, but"),
        *[({"burst": id}, "burst must be") for id in ("", ".a", "a/b", "a\n", "a" * 65, 1.5)],
        ({"kind": "bias"}, "kind must be"),
        ({"times": "2026-03-14T02:15:00"}, "one entry for each of the 4"),
        ({"times": [None, None, None, 61000.5]}, "time must be"),
        ({"times": [np.datetime64("NaT")] * 4}, "time must be"),
        ({"times": ["2026-02-30T00:00:00"] * 4}, "does not exist"),
        ({"cards": [{}, {}]}, "one entry for each of the 4"),
        ({"cards": [{}, {}, {}, {"LONG": "x" * 65536}]}, "limit is 64 KiB"),
    ],
)
def test_limits_are_checked_before_anything_is_sent(rig, arguments, message):
    with luckyd.Sender(rig.endpoint(), timeout=0) as sender:
        with pytest.raises(ValueError, match=message):
            sender.send(**{"frames": noise()} | arguments)
        assert sender.pending == 0


def test_frames_one_by_one_in_any_order(daemon, client):
    frames = noise()
    burst = client.begin(4, np.int64(77), kind="flat")
    burst.add(frames[2], index=np.int32(2))
    burst.add(frames[3])
    for index, message in ((None, "from 0 to 3, not 4"), (2, "a frame 2 already")):
        with pytest.raises(ValueError, match=message):
            burst.add(frames[0], index=index)
    burst.add(frames[0], index=0)
    burst.add(frames[1])
    with pytest.raises(ValueError, match="has ended"):
        burst.add(frames[0])
    check_stored(burst.wait(), frames, daemon.root)
    assert (burst.wait()["burst"], burst.wait()["kind"]) == ("77", "flat")


def test_times(client):
    east = datetime.timezone(datetime.timedelta(hours=8))
    times = [
        datetime.datetime(2026, 3, 14, 2, 15, 0, 12345),
        datetime.datetime(2026, 3, 14, 10, 15, 0, 12345, east),
        np.datetime64("2026-03-14T02:15:00.012345"),
        Time("2026-03-14T02:15:00.012345"),
        "20260314T074500,012345+0530",
    ]
    event = client.send(noise(count=5), times=times).wait()
    stored = [fits.getval(path, "DATE-OBS") for path in column(event, "path")]
    assert stored == ["2026-03-14T02:15:00.012345"] * 5
    event = client.send(noise(count=2), times=Time(["2016-12-31T23:59:60"] * 2)).wait()
    assert event["time"] == "2016-12-31T23:59:60.000000"


def test_the_daemon_takes_every_time_that_the_client_does(client):
    pieces = [
        ["0000-", "0001-", "1969", "2024-", "2100-", "9998-", "9999-"],
        ["01-01", "02-29", "0229", "12-31", "13-01"],
        ["T00:00", " 23:59", "t2359", "T24:00"],
        [":00", "59", ":60", ":61"],
        ["", ".5", ",123456789012", "."],
        ["", "Z", "+23:59", "-2359", "-08", "+24:00"],
    ]
    random, frame, taken = np.random.default_rng(0), noise(side=16)[0], 0
    with client.begin(100, kind="other") as burst:
        while taken < burst.count:
            with contextlib.suppress(ValueError):
                burst.add(frame, time="".join(map(random.choice, pieces)))
                taken += 1
    assert burst.wait()["counts"]["unranked"] == burst.count


def test_cards_of_numpy_and_astropy(client):
    cards = {
        "XPOSURE": np.float32(0.002),
        "GAIN": (np.int16(3), "electrons"),
        "COOLED": np.bool_(True),
        "DATE-BEG": datetime.datetime(2026, 3, 14, 2, 15),
        "WAVELNTH": 656.28 * units.nm,
        "CAMERA": np.bytes_(b"Zyla"),
        "FILE": "caf\udce9",
        "CADENCE": np.timedelta64(20_000_000, "ns"),
        "TELAPSE": datetime.timedelta(seconds=2),
        "CCDTEMP": np.float64("nan"),
        "SEEING": np.ma.masked,
    }
    event = client.send(noise(), cards=cards).wait()
    header = fits.getheader(event["frames"][0]["path"])
    expected = [0.002, 3, True, "2026-03-14T02:15:00", 656.28, "Zyla", "caf?", 0.02, 2, None, None]
    assert [header.get(name) for name in cards] == expected
    assert [header.comments[name] for name in ("GAIN", "WAVELNTH")] == ["electrons", "[nm]"]
    assert [warning.split()[1] for warning in event["warnings"]] == ["CCDTEMP", "SEEING"]


def test_a_broken_header_card_costs_only_itself(client):
    cards = ["BROKEN  = 1.2.3", "EMPTY   =", "OBJECT  = 'Sun'"]
    header = fits.Header.fromstring("".join(card.ljust(80) for card in cards))
    event = client.send(noise(), cards=header).wait()
    assert fits.getval(event["frames"][0]["path"], "OBJECT") == "Sun"
    assert [warning.split()[1] for warning in event["warnings"]] == ["BROKEN", "EMPTY"]


def test_a_short_burst_and_one_that_pauses_past_the_time_out(rig):
    daemon = rig.daemon(timeout_ms=200).start()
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


def test_bursts_under_one_id_are_not_mixed(rig):
    daemon = rig.daemon(timeout_ms=500).start()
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
def test_kill_in_the_middle_of_bursts(rig, transport):
    endpoint = rig.endpoint() if transport == "ipc" else free_tcp_endpoint()
    daemon = rig.daemon([{"endpoint": endpoint}], timeout_ms=60_000).start()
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


def test_frames_that_a_killed_daemon_had_taken_are_sent_again(rig):
    daemon = rig.daemon(timeout_ms=60_000).start()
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
def test_what_has_a_burst_sent_again(rig, cause):
    channel, frames = StandIn(rig), noise(count=2)
    digests = [digest(frame) for frame in frames]
    resend_s = 0.1 if cause == "silence" else 3600
    with luckyd.Sender(channel.endpoint, resend_s=resend_s, timeout=PATIENCE_S) as sender:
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
def test_a_reused_buffer_is_reported_unless_copied(rig, copy):
    daemon, buffer = rig.daemon(), noise(1)
    with connect(daemon, copy=copy) as sender:
        burst = sender.send(buffer)
        buffer[2] = noise(2)[2]
        daemon.start()
        if copy:
            check_stored(burst.wait(), noise(1), daemon.root)
        else:
            with pytest.raises(luckyd.NotStored, match=r"frame 2 was changed.*copy=True"):
                burst.wait()


def test_pending_memory_is_bounded(rig):
    daemon, cube = rig.daemon(), noise(side=256)
    with connect(daemon, max_pending_mib=1.2, timeout=0.05) as sender:
        sender.send(cube, "a")
        sender.send(cube, "b")
        with pytest.raises(TimeoutError, match=r"max_pending_mib.*is luckyd running"):
            sender.send(cube, "c")
        assert sender.pending == 2
        daemon.start()
        sender.flush(PATIENCE_S)
        sender.send(noise(side=512), "larger").wait(PATIENCE_S)
    assert manifests(daemon) == ["a", "b", "larger"]


def test_closing_names_what_is_not_stored(rig):
    sender = luckyd.Sender(rig.endpoint(), max_pending_mib=0.05)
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


def test_threads_share_a_sender(rig):
    daemon = rig.daemon().start()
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


def test_a_program_that_forgets_to_close_loses_nothing(rig):
    daemon = rig.daemon().start()
    program = "import luckyd, numpy, sys; luckyd.Sender(sys.argv[1]).send(numpy.ones((3, 9, 9)), 5)"
    result = rig.run([sys.executable, "-c", program, daemon.channel()["endpoint"]], env=ON_PATH)
    assert (manifests(daemon), result.stderr) == (["5"], "")


@pytest.mark.parametrize("make", [luckyd.Sender, luckyd.Watcher])
def test_a_bad_endpoint(make):
    with pytest.raises(ValueError, match=r"cannot connect to 127.0.0.1:5550.*tcp://HOST:PORT"):
        make("127.0.0.1:5550")


def test_watching_several_daemons(rig):
    daemons = {each.settings["publish"]: each.start() for each in (rig.daemon(), rig.daemon())}
    with luckyd.Watcher(*daemons, only=["status", "stored"], timeout=PATIENCE_S) as events:
        for endpoint, daemon in daemons.items():
            next(event for event in events if event["endpoint"] == endpoint)
            with connect(daemon) as sender:
                reply = sender.send(noise()).wait()
            heard = next(event for event in events if event["event"] != "status")
            assert (heard["endpoint"], heard["frames"]) == (endpoint, reply["frames"])
        assert events.missed == 0


def test_a_watcher_counts_gaps_and_times_out(rig):
    endpoint, publisher = rig.endpoint(), rig.socket(zmq.XPUB)
    publisher.bind(endpoint)
    with luckyd.Watcher(endpoint, timeout=PATIENCE_S) as events:
        publisher.recv()
        publisher.send(b"not JSON")
        for seq, missed in ((7, 0), (8, 0), (11, 2), (1, 2), (2, 2), (2, 3)):
            publisher.send_multipart([b"status", b'{"event": "status", "seq": %d}' % seq])
            assert (next(events)["seq"], events.missed) == (seq, missed)
    silent = luckyd.Watcher(rig.endpoint(), timeout=0.05)
    with silent, pytest.raises(TimeoutError, match="no connection"):
        next(silent)


def test_control(rig):
    daemon = rig.daemon(control=rig.endpoint(), screen=False).start()
    control = luckyd.Control(daemon.settings["control"], timeout=PATIENCE_S)
    with connect(daemon) as sender:
        control.set("camera", keep=np.float32(0.25), metric="gradient", region=(0, 0, 32, 32))
        event = sender.send(noise()).wait()
        assert (event["metric"], event["counts"]["good"]) == ("gradient", 1)
        control.keep_all(10)
        assert sender.send(noise()).wait()["counts"]["bad"] == 0
    assert 0 < control.status()["channels"][0]["keep_all_s"] <= 600
    assert control.reload()["event"] == "done"
    with pytest.raises(luckyd.Refused, match="keep"):
        control.set(keep=7)
    with pytest.raises(TimeoutError, match="no answer to status; no connection"):
        luckyd.Control(rig.endpoint(), timeout=0.05).status()


def test_curve(rig):
    server, client, stranger = ([key.decode() for key in zmq.curve_keypair()] for _ in range(3))
    for name, (public, secret) in {"server": server, "client": client}.items():
        (rig.folder / name).write_text(f"{secret}\n{public}\n")
        (rig.folder / name).chmod(0o600)
    curve = luckyd.Curve.from_file(server[0], rig.folder / "client")
    daemon = rig.daemon(
        [{"endpoint": free_tcp_endpoint()}],
        publish=free_tcp_endpoint(),
        control=free_tcp_endpoint(),
        curve={"key_file": rig.folder / "server", "clients": [curve.public_key]},
    ).start()
    publish, control = daemon.settings["publish"], daemon.settings["control"]

    with connect(daemon, curve=curve) as sender:
        check_stored(sender.send(noise()).wait(), noise(), daemon.root)
    with luckyd.Watcher(publish, curve={publish: curve}, timeout=PATIENCE_S) as events:
        assert next(events)["endpoint"] == publish
    assert luckyd.Control(control, curve=curve).status()["event"] == "status"

    unlisted = luckyd.Curve(server[0], stranger[1])
    sender = connect(daemon, curve=unlisted)
    sender.send(noise())
    with pytest.raises(luckyd.NotStored, match="does not admit"):
        sender.close()
    with pytest.raises(ConnectionRefusedError, match="does not admit"):
        luckyd.Control(control, curve=unlisted).status()
    with pytest.raises((ConnectionRefusedError, TimeoutError), match="CURVE"):
        luckyd.Control(control, timeout=2).status()
    with pytest.raises(ValueError, match="server_key must be a key of 40"):
        luckyd.Curve("short", client[1])


def test_the_examples_run_on_the_installed_package(rig):
    source = shutil.copytree(PACKAGE, rig.folder / "source")  # pip builds in place
    # Offline: pip, and the dependencies that it checks, are the system's.
    rig.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv"])
    python = rig.folder / "venv/bin/python"
    rig.run([python, "-m", "pip", "install", "--no-index", "--no-build-isolation", source])
    shutil.rmtree(source)
    (site,) = rig.folder.glob("venv/lib/*/site-packages")
    version = rig.luckyd("--version").stdout.split()[1]
    assert (site / f"luckyd-{version}.dist-info").is_dir()
    assert (site / "luckyd/py.typed").exists()

    daemon, cube = rig.daemon().start(), noise(dtype="float32")
    header = fits.Header([("OBJECT", "Sun", "the target"), ("HISTORY", "a"), ("HISTORY", "b")])
    fits.writeto(rig.folder / "cube.fits", cube, header, checksum=True)

    def example(name, *words):
        return [python, "-I", REPOSITORY / "examples" / name, *words]

    printed = rig.folder / "printed"
    with printed.open("w") as file:
        rig.spawn(example("watch.py", daemon.settings["publish"]), stdout=file)

    def send_and_look():  # again, if the watcher was not listening yet
        sent = rig.run(example("send.py", daemon.channel()["endpoint"], "cube.fits"))
        assert "'expected': 4" in sent.stdout
        return printed.read_text().endswith("\n")

    wait_until(send_and_look, "watch.py to print")
    name = printed.read_text().split()[1]
    (manifest,) = daemon.root.glob(f"manifests/*/*/{name}.json")
    event = json.loads(manifest.read_text())
    check_stored(event, cube, daemon.root)
    assert printed.read_text().startswith(f"camera {name} kept {indices(event, 'good')}\n")
    stored = fits.getheader(event["frames"][0]["path"])
    assert (stored.comments["OBJECT"], list(stored["HISTORY"])) == ("the target", ["a", "b"])
    assert event["warnings"] == []


def test_frames_sent_to_the_control_socket_are_handed_back(daemon):
    frames = noise(side=256)
    client = luckyd.Sender(daemon.settings["control"], timeout=PATIENCE_S)
    with pytest.raises(ConnectionRefusedError, match="keeps hanging up"):
        client.send(frames).wait()
    with pytest.raises(luckyd.NotStored) as raised:
        client.close()
    np.testing.assert_array_equal([pixels for _, _, pixels in raised.value.frames], frames)
