"""The GPU compresses the bursts that it holds, to the CPU's bytes, and its faults cost no frame."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import column
from support.harness import wait_until
from support.reference import make_burst

pytestmark = pytest.mark.threads

FAILOVER = "the CPU compressed it in place of the GPU"
SMALL = make_burst(6)
# More frames than a batch has tiles, and than are synced at once: either layout needs two batches.
MANY = np.random.default_rng(1).poisson(SMALL[np.arange(260) % 6, :24, :25] / 16).astype("uint16")


def start(harness, env=None, layout="frames", **settings):
    settings = {"metric": "gradient", "keep": 1.0, "gpu_timeout_ms": 1500, **settings}
    daemon = harness.daemon(**settings)
    daemon.settings["output"] |= {"compression": "lossless", "layout": layout}
    return daemon.start(env=env)


def store(sender, frames, **fields):
    """Returns the `stored` event, whichever back end it names."""
    sender.send_burst(frames, **fields)
    return sender.socket.recv_json()


def tiles_of(event):
    """The bytes of each file's table and heap. Its header has scores, which back ends round."""
    found = []
    for path in sorted(set(column(event, "path"))):
        data = Path(path).read_bytes()
        start = data.index(b"END" + b" " * 77, data.index(b"XTENSION")) // 2880 * 2880 + 2880
        found.append(data[start : data.find(b"XTENSION", start) % (len(data) + 1)])
    return found


def failovers(event):
    return [warning for warning in event["warnings"] if warning.startswith(FAILOVER)]


@pytest.mark.parametrize("layout", ["frames", "cube"])
def test_every_type_has_the_same_tiles_on_the_back_end_under_test_as_on_the_cpu(
    harness, backend, faulty_gpu, layout
):
    """Without a GPU the stand-in is used, which has padded rows as a GPU does."""
    fault_folder, env = faulty_gpu
    calls = fault_folder / "calls"
    options = {"layout": layout, "gpu_timeout_ms": 60000, "region": [0, 0, 48, 48]}
    gpu = start(harness, env if backend == "cpu" else None, backend="cuda", **options).sender()
    cpu = start(harness, backend="cpu", **options).sender()
    scene = np.tile(SMALL[:3], (1, 9, 9))[:, :170, :201]  # two tiles, and a short last block
    noise = np.random.default_rng(2).integers(0, 256, scene.shape, "uint8")
    for frames in noise, scene, (scene * -0.5).astype("int16"), (scene * 6e4).astype("uint32"):
        calls.write_text("")
        event = store(gpu, frames)
        assert (event["backend"], failovers(event)) == ("cuda", [])
        assert ("rice" in calls.read_text()) == (backend == "cpu")
        assert tiles_of(event) == tiles_of(store(cpu, frames))
        first = event["frames"][0]
        stored = fits.getdata(first["path"])
        np.testing.assert_array_equal(stored[0] if "plane" in first else stored, frames[0])


@pytest.mark.parametrize(
    ("layout", "fault", "cause"),
    [
        ("frames", "rice.fails", "rice fell off the bus"),
        ("cube", "rice.hangs", "no answer within 1500 ms"),
        ("cube", "rice.corrupts", "coded a tile wrongly"),
    ],
)
def test_a_fault_in_the_middle_of_a_burst_changes_no_tile(
    harness, faulty_gpu, layout, fault, cause
):
    fault_folder, env = faulty_gpu
    daemon = start(harness, env, layout, backend="cuda")
    sender = daemon.sender()
    expected = store(sender, MANY)
    (fault_folder / "rice.spares-one").touch()
    (fault_folder / fault).touch()
    event = store(sender, MANY)
    assert (failovers(expected), event["backend"]) == ([], "cuda")
    assert cause in failovers(event)[0]
    assert not (fault_folder / "rice.spares-one").exists()
    assert tiles_of(event) == tiles_of(expected)
    last = event["frames"][-1]
    stored = fits.getdata(last["path"])
    np.testing.assert_array_equal(stored[-1] if "plane" in last else stored, MANY[-1])

    event = store(sender, SMALL)
    assert (event["backend"], len(failovers(event))) == ("cuda", 1)  # Ranking is not affected.
    (fault_folder / fault).unlink()
    wait_until(lambda: not failovers(store(sender, SMALL)), "the GPU to compress again")
    assert daemon.stop() == 0


def test_a_hang_delays_no_ranking_and_no_stop(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    daemon = start(harness, env, backend="cuda", gpu_timeout_ms=2000)
    events, sender = daemon.subscriber(), daemon.sender()
    (fault_folder / "rice.hangs").touch()
    for _ in range(2):
        sender.send_burst(SMALL)
    events.next("stored")
    assert [event["event"] for _, event in events.seen].count("ranked") == 2
    events.next("stored")
    assert daemon.stop() == 0


def test_the_cpu_compresses_what_the_gpu_does_not_hold_as_it_was_sent(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    sender = start(harness, env, backend="cuda").sender()
    calls = fault_folder / "calls"

    def check(frames, **fields):
        calls.write_text("")
        event = store(sender, frames, **fields)
        assert ("rice" in calls.read_text(), failovers(event)) == (False, [])
        for path, pixels in zip(column(event, "path"), frames, strict=True):
            np.testing.assert_array_equal(fits.getdata(path), pixels)

    check(SMALL, kind="dark")
    check(SMALL, cards={"BAYERPAT": "RGGB"})
    check(SMALL.astype("float32"))
    (fault_folder / "score.fails").touch()
    check(SMALL)
