"""The arrays, times and cards that the Python sender takes, and those that it refuses."""

import contextlib
import datetime
import tracemalloc
import weakref

import luckyd
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.time import Time
from support.checks import check_stored, column
from support.harness import wait_until
from support.python_client import connect, noise

pytestmark = pytest.mark.no_sanitizer


@pytest.fixture
def client(daemon):
    with connect(daemon) as client:
        yield client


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
def test_limits_are_checked_before_anything_is_sent(harness, arguments, message):
    with luckyd.Sender(harness.endpoint(), timeout=0) as sender:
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
    event = burst.wait()
    assert (event["counts"]["unranked"], event["warnings"]) == (burst.count, [])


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
