"""What only the Python sender does: numpy and astropy values, its thread, and its memory limit."""

import contextlib
import datetime
import sys
import threading
import tracemalloc
import weakref

import luckyd
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.time import Time
from support.checks import check_stored, column
from support.clients import noise
from support.harness import REPOSITORY, TIMEOUT_S, wait_until

pytestmark = pytest.mark.no_sanitizer


def connect(daemon, **options):
    return luckyd.Sender(daemon.channel()["endpoint"], **{"timeout": TIMEOUT_S} | options)


def manifest_names(daemon):
    return sorted(path.stem for path in daemon.root.glob("manifests/*/*/*.json"))


@pytest.fixture
def sender(daemon):
    with connect(daemon) as sender:
        yield sender


LAYOUTS = {
    "big-endian": lambda cube: cube.astype(cube.dtype.newbyteorder(">")),
    "strided": lambda cube: cube[:, ::-1, 8:],
    "column-major": np.asfortranarray,
    "read-only": lambda cube: np.frombuffer(cube.tobytes(), cube.dtype).reshape(cube.shape),
    "list": list,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_array_layout_is_stored_exactly(daemon, sender, layout):
    frames = LAYOUTS[layout](noise())
    burst = sender.send(frames)
    event = burst.wait()
    check_stored(event, frames, daemon.root)
    assert (event["run"], event["burst"]) == (burst.run, burst.id)


def test_pixels_are_not_copied_and_are_released_once_stored(sender):
    cube = noise(side=512)
    tracemalloc.start()
    burst = sender.send(cube)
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
        ({"frames": [noise()[0], noise(side=32)[0]]}, "frame 1 is 32 x 32 uint16, but"),
        ({"burst": 1.5}, "burst must be"),
        ({"times": "2026-03-14T02:15:00"}, "one entry for each of the 4"),
        ({"times": [None, None, None, 61000.5]}, "time must be"),
        ({"times": [np.datetime64("NaT")] * 4}, "time must be"),
        ({"cards": [{}, {}]}, "one entry for each of the 4"),
        ({"cards": [{}, {}, {}, {"LONG": "x" * 65536}]}, "limit is 64 KiB"),
    ],
)
def test_send_checks_the_whole_burst_before_it_sends_any_of_it(harness, arguments, message):
    with luckyd.Sender(harness.endpoint(), timeout=0) as sender:
        with pytest.raises(ValueError, match=message):
            sender.send(**{"frames": noise()} | arguments)
        assert sender.pending == 0


def test_add_counts_the_index_on_and_rejects_a_used_one(daemon, sender):
    frames = noise()
    burst = sender.begin(4, np.int64(77))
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
    assert burst.wait()["burst"] == "77"


def test_times_of_datetime_numpy_and_astropy(sender):
    east = datetime.timezone(datetime.timedelta(hours=8))
    times = [
        datetime.datetime(2026, 3, 14, 2, 15, 0, 12345),
        datetime.datetime(2026, 3, 14, 10, 15, 0, 12345, east),
        np.datetime64("2026-03-14T02:15:00.012345"),
        Time("2026-03-14T02:15:00.012345"),
    ]
    event = sender.send(noise(), times=times).wait()
    stored = [fits.getval(path, "DATE-OBS") for path in column(event, "path")]
    assert stored == ["2026-03-14T02:15:00.012345"] * 4
    event = sender.send(noise(count=2), times=Time(["2016-12-31T23:59:60"] * 2)).wait()
    assert event["time"] == "2016-12-31T23:59:60.000000"


def test_the_daemon_accepts_every_time_that_the_sender_does(sender):
    pieces = [
        ["0000-", "0001-", "1969", "2024-", "2100-", "9998-", "9999-"],
        ["01-01", "02-29", "0229", "12-31", "13-01"],
        ["T00:00", " 23:59", "t2359", "T24:00"],
        ["", ":00", "59", ":60", ":61"],
        ["", ".5", ",123456789012", "."],
        ["", "Z", "+23:59", "-2359", "-08", "+24:00"],
    ]
    random, frame, accepted = np.random.default_rng(0), noise(side=16)[0], 0
    with sender.begin(100, kind="other") as burst:
        while accepted < burst.count:
            with contextlib.suppress(ValueError):
                burst.add(frame, time="".join(map(random.choice, pieces)))
                accepted += 1
    event = burst.wait()
    assert (event["counts"]["unranked"], event["warnings"]) == (burst.count, [])


def test_cards_of_numpy_and_astropy(sender):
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
    event = sender.send(noise(), cards=cards).wait()
    header = fits.getheader(event["frames"][0]["path"])
    expected = [0.002, 3, True, "2026-03-14T02:15:00", 656.28, "Zyla", "caf?", 0.02, 2, None, None]
    assert [header.get(name) for name in cards] == expected
    assert [header.comments[name] for name in ("GAIN", "WAVELNTH")] == ["electrons", "[nm]"]
    assert [warning.split()[1] for warning in event["warnings"]] == ["CCDTEMP", "SEEING"]


def test_a_broken_header_card_does_not_affect_the_others(sender):
    cards = ["BROKEN  = 1.2.3", "EMPTY   =", "OBJECT  = 'Sun'"]
    header = fits.Header.fromstring("".join(card.ljust(80) for card in cards))
    event = sender.send(noise(), cards=header).wait()
    assert fits.getval(event["frames"][0]["path"], "OBJECT") == "Sun"
    assert [warning.split()[1] for warning in event["warnings"]] == ["BROKEN", "EMPTY"]


def test_a_refusal_reaches_the_caller_once_with_the_pixels(daemon, sender):
    huge = np.zeros((40, 512, 512), "uint16")
    with pytest.raises(luckyd.NotStored, match=r"burst big .* memory_mib is 16") as caught:
        sender.send(huge, "big").wait()
    assert [frame[:2] for frame in caught.value.frames] == [("big", i) for i in range(40)]
    assert np.shares_memory(caught.value.frames[7][2], huge[7])

    for next_call in (lambda: sender.send(noise()), sender.flush):
        burst = sender.send(huge)
        wait_until(lambda burst=burst: burst.done, "the refusal")
        with pytest.raises(luckyd.NotStored, match="memory_mib"):
            next_call()


def test_with_copy_a_buffer_may_be_reused_at_once(harness):
    daemon, buffer = harness.daemon(), noise(1)
    with connect(daemon, copy=True) as sender:
        burst = sender.send(buffer)
        buffer[2] = noise(2)[2]
        daemon.start()
    check_stored(burst.wait(), noise(1), daemon.root)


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
    assert manifest_names(daemon) == ["a", "b", "larger"]


def test_closing_hands_back_what_is_not_stored(harness):
    sender = luckyd.Sender(harness.endpoint(), max_pending_mib=0.05)
    burst = sender.begin(4, "open")
    burst.add(noise()[0])
    with pytest.raises(ValueError, match="unfinished bursts fill max_pending_mib"):
        sender.send(noise())
    with pytest.raises(luckyd.NotStored, match=r"open is not stored.*no connection") as caught:
        sender.close(timeout=0.05)
    np.testing.assert_array_equal([pixels for _, _, pixels in caught.value.frames], noise()[:1])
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
    assert len(manifest_names(daemon)) == 30


def test_a_program_that_forgets_to_close_loses_nothing(harness):
    daemon = harness.daemon().start()
    program = "import luckyd, numpy, sys; luckyd.Sender(sys.argv[1]).send(numpy.ones((3, 9, 9)), 5)"
    command = [sys.executable, "-c", program, daemon.channel()["endpoint"]]
    result = harness.run(
        command, env={"PYTHONPATH": ":".join([str(REPOSITORY / "tools/python"), *sys.path])}
    )
    assert (manifest_names(daemon), result.stderr) == (["5"], "")
