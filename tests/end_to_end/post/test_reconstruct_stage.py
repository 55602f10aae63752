"""The stage `reconstruct`: which frames it uses, where it finds them, and what it writes.

The quality of its images is tested elsewhere.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, column
from support.harness import alarms_besides_disk, new_burst_id, wait_until
from support.products import (
    FRAMES,
    GOOD,
    OFFSETS,
    declare_space_low,
    post_daemon,
    reload,
    shaken_burst,
    stage_status,
    wait_until_done,
)

ALL = list(range(len(FRAMES)))
BAD = sorted(set(ALL) - set(GOOD))
TELESCOPE = {"aperture_m": 0.5, "obstruction": 0.25, "pixel_arcsec": 0.1}
CARDS = {
    "EXPTIME": 0.25,
    "WAVELNTH": 6563,
    "WAVEUNIT": -10,
    "DATAMAX": 9000,
    "DATE-AVG": "2026-03-14T02:15:00",
}


def reconstructing(harness, paused=False, stages=("reconstruct",), **settings):
    """A Daemon, not started yet."""
    daemon = post_daemon(harness, stages, **{"memory_mib": 256, **settings})
    declare_space_low(daemon, paused)
    return daemon


def store(daemon, frames=FRAMES, name="b", filters="a" * 6):
    with daemon.sender() as sender:
        for index, pixels in enumerate(frames):
            sender.send_frame(pixels, burst=name, index=index, count=len(frames),
                              time=f"2026-03-14T02:15:0{index}",
                              cards=CARDS | {"FILTER": filters[index]})  # fmt: skip
        return sender.socket.recv_json()


def resume(daemon, **settings):
    declare_space_low(daemon, False)
    reload(daemon, **settings)


def product(daemon, name="b"):
    wait_until_done(daemon)
    return daemon.root / f"reconstructed/camera/20260314/{name}.fits"


def pixels_of(daemon, name="b"):
    return fits.getdata(product(daemon, name)).tobytes()


def used(event):
    return [each["index"] for each in event["shifts"]]


@pytest.fixture(scope="module")
def reconstructed(module_harness):
    """A running daemon that has stacked and reconstructed FRAMES, and its events by stage."""
    daemon = reconstructing(module_harness, stages=("stack", "reconstruct"), telescope=TELESCOPE)
    events = daemon.start().subscriber()
    store(daemon)
    return daemon, {each["stage"]: each for each in (events.next("processed") for _ in range(2))}


def test_it_uses_good_and_bad_frames_and_lies_on_the_stack(reconstructed):
    daemon, events = reconstructed
    event = events["reconstruct"]
    assert (event["paths"], event["skipped"]) == ([str(product(daemon))], [])
    assert (event["reference"], used(event)) == (GOOD[0], ALL)
    shifts = [(each["rows"], each["cols"]) for each in event["shifts"]]
    np.testing.assert_allclose(shifts, OFFSETS - OFFSETS[GOOD[0]], atol=0.2)

    image, stack = (
        fits.getdata(events[s]["paths"][0])[8:-8, 8:-8] for s in ("reconstruct", "stack")
    )
    moves = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    matches = [np.corrcoef(image.ravel(), np.roll(stack, m, (0, 1)).ravel())[0, 1] for m in moves]
    assert (moves[np.argmax(matches)], max(matches) > 0.8) == ((0, 0), True)
    assert image.mean() == pytest.approx(stack.mean(), rel=0.005)
    status = stage_status(daemon)["reconstruct"]
    assert (status["state"], status["bursts"], status["frames"]) == ("idle", 1, len(FRAMES))


def test_the_header_describes_all_the_frames_and_the_telescope(reconstructed):
    path = product(reconstructed[0])
    check_fitsverify([path])
    expected = {
        "BITPIX": -32, "SOLARNET": 0.5, "NCOMBINE": 6, "STKREF": GOOD[0], "STKCALIB": False,
        "DATE-BEG": "2026-03-14T02:15:00", "DATE-END": "2026-03-14T02:15:05.25",
        "XPOSURE": 1.5, "TEXPOSUR": 0.25, "NSUMEXP": 6, "FILTER": "a", "BURST": "b",
        "PRSTEP1": "SPATIAL-ALIGNMENT,SPECKLE-DECONVOLUTION", "PRMODE1": "reconstruct",
        "PRPARA1": "remove_telescope=false", "PRSTEP2": None, "POSTMETH": "reconstruct",
        "RECAPERT": 0.5, "RECOBSTR": 0.25, "RECWAVE": pytest.approx(656.3), "RECPIXEL": 0.1,
        "RECCUTOF": pytest.approx(0.5 * np.radians(0.1 / 3600) / 656.3e-9), "RECGUESS": False,
        "DATAMAX": None, "DATE-AVG": None, "SELRANK": None, "FRAMEIDX": None,
    }  # fmt: skip
    header = fits.getheader(path)
    assert {name: header.get(name) for name in expected} == expected


def test_verify_checks_a_reconstruction(harness, reconstructed):
    daemon, _ = reconstructed
    harness.lucky("verify", daemon.root)
    stray = product(daemon).with_name("other.fits")
    stray.write_bytes(product(daemon).read_bytes())
    result = harness.lucky("verify", daemon.root, status=1)
    stray.unlink()
    assert str(stray) in result.stdout + result.stderr


@pytest.mark.parametrize("output", [{}, {"layout": "cube", "compression": "lossless"}])
def test_a_restart_gives_the_same_file_from_the_archive(harness, reconstructed, output):
    daemon = reconstructing(harness, paused=True, telescope=TELESCOPE, output=output).start()
    store(daemon)
    assert stage_status(daemon)["reconstruct"]["backlog"] == 1
    daemon.kill()
    declare_space_low(daemon, False)
    assert pixels_of(daemon.start()) == pixels_of(reconstructed[0])
    assert dict(fits.getheader(product(daemon))).items() >= {
        (name, value)
        for name, value in fits.getheader(product(reconstructed[0])).items()
        if name != "CHECKSUM"
    }


def test_while_the_burst_is_in_memory_only_the_references_file_is_opened(harness, reconstructed):
    daemon = reconstructing(harness, paused=True, telescope=TELESCOPE).start()
    for entry in store(daemon)["frames"]:
        if entry["index"] != GOOD[0]:
            Path(entry["path"]).unlink()
    resume(daemon)
    assert product(daemon).read_bytes() == product(reconstructed[0]).read_bytes()


@pytest.mark.threads
def test_discarded_frames_are_used_for_as_long_as_they_are_in_memory(harness, reconstructed):
    daemon = reconstructing(harness, telescope=TELESCOPE, bad_frames="discard").start()
    store(daemon)
    assert pixels_of(daemon) == pixels_of(reconstructed[0])

    declare_space_low(daemon)
    reload(daemon)
    store(daemon, shaken_burst(seed=1), "late")
    events = daemon.restart().subscriber()
    resume(daemon)
    event = events.next("processed")
    assert used(event) == sorted(GOOD)
    assert [(each["index"], each["intact"]) for each in event["skipped"]] == [
        (i, True) for i in BAD
    ]
    assert "leaves out 2 of 6 valid frames: it has no file" in event["warnings"][0]
    assert fits.getval(event["paths"][0], "NCOMBINE") == len(GOOD)
    assert "unprocessed" not in [each.get("code") for _, each in events.seen]


def test_invalid_and_damaged_frames_are_left_out(harness):
    frames = FRAMES.copy()
    frames[1] = 0
    daemon = reconstructing(harness, paused=True).start()
    stored = store(daemon, frames)
    assert column(stored, "verdict")[1] == "invalid"
    Path(stored["frames"][GOOD[0]]["path"]).write_bytes(b"oops")
    events = daemon.restart().subscriber()
    resume(daemon)
    assert "skipped 1 frame" in events.next("alarm", lambda a: a["code"] == "unprocessed")["reason"]
    event = events.next("processed")
    assert (used(event), event["reference"]) == ([0, 3, 4, 5], GOOD[1])
    header = fits.getheader(event["paths"][0])
    assert (header["RECGUESS"], header["RECCUTOF"] > 0, "RECAPERT" in header) == (True, True, False)


def test_each_group_has_a_file_in_the_chosen_folder_and_a_reload_applies(harness):
    folder = harness.folder / "elsewhere"
    daemon = reconstructing(harness, output={"reconstructed": folder}, telescope=TELESCOPE).start()
    events = daemon.subscriber()
    store(daemon, filters="ababab")
    paths = events.next("processed")["paths"]
    assert paths == [str(folder / f"camera/20260314/b+g{group}.fits") for group in (0, 1)]
    found = [
        [fits.getval(path, name) for name in ("FILTER", "SELGROUP", "NCOMBINE")] for path in paths
    ]
    assert found == [["a", 0, 3], ["b", 1, 3]]

    reload(daemon, reconstruct={"remove_telescope": True})
    store(daemon, name="c", filters="ababab")
    sharper = events.next("processed")["paths"][0]
    assert fits.getval(sharper, "POSTPARS") == "remove_telescope=true"
    assert np.nanstd(fits.getdata(sharper)) > np.nanstd(fits.getdata(paths[0]))


def test_select_checks_the_settings_and_registers_a_burst_that_has_no_shifts(harness):
    harness.write_fits("cube.fits", FRAMES)
    args = ("select", "cube.fits", "--out", "out", "--metric=gradient")
    harness.lucky(*args, "--set=post=reconstruct")
    (path,), (manifest,) = (
        harness.folder.glob(f"out/{f}/*/*/*") for f in ("reconstructed", "manifests")
    )
    expected = fits.getdata(path, memmap=False)
    changed = harness.lucky(
        *args, "--set=post=reconstruct", "--set=reconstruct.remove_telescope=true", status=1
    )
    assert "made with reconstruct.remove_telescope=false" in changed.stderr
    changed = harness.lucky(
        *args, "--set=post=reconstruct", "--set=telescope.aperture_m=1", status=1
    )
    assert "made with another telescope.aperture_m" in changed.stderr

    path.unlink()
    old = json.loads(manifest.read_text())
    for entry in old["frames"]:
        del entry["shift"]
    manifest.write_text(json.dumps(old))
    harness.lucky(*args, "--set=post=reconstruct")
    assert fits.getval(path, "NCOMBINE") == len(FRAMES)
    assert np.nanstd(fits.getdata(path) - expected) < 0.2 * np.nanstd(expected)


def test_late_frames_replace_the_reconstruction(harness):
    daemon = reconstructing(harness, timeout_ms=200).start()
    sender = daemon.sender()
    for indices, count in ([0, 1, 2, 3], 4), ([4, 5], 6):
        sender.store(FRAMES, indices, burst="b", time="2026-03-14T02:15:00")
        assert fits.getval(product(daemon), "NCOMBINE") == count


def test_the_memory_alarm_counts_the_stage(harness):
    daemon = reconstructing(harness, memory_mib=16).start()
    store(daemon)
    assert product(daemon).exists()
    daemon.wait_for_log("no room for the post-stages")


class StandInGpu:
    """A daemon on the stand-in GPU of faulty_gpu.c."""

    def __init__(self, harness, faulty_gpu, **settings):
        self.faults, env = faulty_gpu
        settings |= {"backend": "cuda", "shapes": [list(FRAMES.shape[1:])], "frames": len(FRAMES)}
        self.daemon = reconstructing(harness, telescope=TELESCOPE, **settings).start(env=env)

    def process(self, name):
        assert store(self.daemon, name=name)["backend"] == "cuda"
        return pixels_of(self.daemon, name)

    @property
    def alarm(self):
        return alarms_besides_disk(self.daemon.status()).get("post_gpu")


@pytest.fixture(scope="module")
def on_cpu(module_harness):
    """The pixels that the CPU, and so the stand-in GPU, makes of FRAMES."""
    daemon = reconstructing(module_harness, telescope=TELESCOPE, backend="cpu").start()
    store(daemon)
    return pixels_of(daemon)


@pytest.mark.threads
def test_the_latest_burst_is_read_in_the_device_pool_and_an_older_one_is_uploaded(
    harness, faulty_gpu, on_cpu
):
    gpu = StandInGpu(harness, faulty_gpu, gpu_timeout_ms=60000)
    (gpu.faults / "large-alloc.fails").touch()  # so the stage has no room for a copy
    assert (gpu.process("borrowed"), gpu.alarm) == (on_cpu, None)

    def process_overwritten(name):
        declare_space_low(gpu.daemon)
        reload(gpu.daemon)
        store(gpu.daemon, name=name)
        for seed in 1, 2, 3, 4:  # as many as the pool has blocks
            store(gpu.daemon, shaken_burst(seed), new_burst_id())
        events = gpu.daemon.subscriber()
        resume(gpu.daemon)
        while (event := json.loads(events.socket.recv_multipart()[1]))["event"] != "processed":
            continue
        assert pixels_of(gpu.daemon, name) == on_cpu
        return event["failover"]

    assert "large-alloc" in process_overwritten("no-room")
    (gpu.faults / "large-alloc.fails").unlink()
    wait_until(lambda: gpu.process(new_burst_id()) and not gpu.alarm, "the GPU")
    assert process_overwritten("uploaded") is None


def test_bayer_frames_are_uploaded_since_the_device_pool_has_only_their_cells(harness, faulty_gpu):
    gains = np.array([[1, 2], [2, 3]], "uint16")
    frames = np.kron(FRAMES, gains[None])
    daemon = reconstructing(harness, backend="cuda").start(env=faulty_gpu[1])
    events = daemon.subscriber()
    daemon.sender().store(frames, cards={"BAYERPAT": "RGGB"})
    image, header = fits.getdata(events.next("processed")["paths"][0], header=True)
    means = np.nanmean(image.reshape(64, 2, 80, 2), (0, 2))
    np.testing.assert_allclose(means, gains * FRAMES.mean(), rtol=0.01)
    assert (header["BAYERPAT"], header["NCOMBINE"]) == ("RGGB", len(FRAMES))


@pytest.mark.parametrize(
    ("fault", "timeout_ms", "cause"),
    [("post.fails", 60000, "fell off the bus"), ("post.hangs", 1500, "within 1500 ms")],
)
def test_the_cpu_finishes_what_the_gpu_cannot(
    harness, faulty_gpu, on_cpu, fault, timeout_ms, cause
):
    gpu = StandInGpu(harness, faulty_gpu, gpu_timeout_ms=timeout_ms)
    (gpu.faults / fault).touch()
    assert gpu.process("faulty") == gpu.process("next") == on_cpu
    assert cause in gpu.alarm
    (gpu.faults / fault).unlink()
    wait_until(lambda: gpu.process(new_burst_id()) == on_cpu and not gpu.alarm, "the GPU")
    assert gpu.daemon.stop() == 0
