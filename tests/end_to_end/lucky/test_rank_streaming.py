"""`lucky rank` holds only a few frames at a time, and gives the same result as with all of them."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_ranking, column
from support.harness import wait_until
from support.reference import make_burst

pytestmark = pytest.mark.many_pixels

# `lucky rank` holds eight of these frames at a time.
FRAMES = np.tile(make_burst(11, (128, 128)), (1, 8, 8))
ONE_THREAD = ["--set", "threads=1"]


def ranking_of(event):
    return event["region"], [column(event, name) for name in ("score", "verdict", "reason")]


def check_like_select(harness, *args):
    """`select` holds every frame. Returns rank's event."""
    (ranked,) = harness.lucky_events("rank", *args, *ONE_THREAD)
    (stored,) = harness.lucky_events("select", *args, "--out", "out")
    assert ranking_of(ranked) == ranking_of(stored)
    return ranked


def test_a_frozen_frame_is_found_after_its_original_has_left_memory(harness):
    frames = FRAMES.copy()
    frames[8] = frames[7]
    fits.writeto(harness.folder / "cube.fits", frames)
    assert check_like_select(harness, "cube.fits")["frames"][8]["reason"] == "frozen"


@pytest.mark.parametrize("cards", [{}, {"BAYERPAT": "RGGB"}], ids=["plain", "mosaic"])
def test_frames_are_read_again_for_a_region_that_is_found(harness, cards):
    y, x = np.indices(FRAMES.shape[1:])
    frames = np.where(np.hypot(y - 300, x - 700) < 100, 30000 + FRAMES // 8, 500 + FRAMES % 16)
    fits.writeto(harness.folder / "cube.fits", frames.astype("uint16"), fits.Header(cards))
    event = check_like_select(harness, "cube.fits", "--metric", "gradient", "--set", "region=auto")
    assert max(event["region"][2:]) < 400
    assert None not in column(event, "score")


def test_small_frames_are_measured_in_runs_from_buffers_that_are_used_again(harness):
    """There are buffers for 170 of these frames, and 85 make a run."""
    frames = make_burst(400, (96, 128), "float64")
    fits.writeto(harness.folder / "cube.fits", frames)
    options = ["--frames", 0, "--metric", "gradient", "--set", "screen=false"]
    (event,) = harness.lucky_events("rank", "cube.fits", *options)
    check_ranking(event, frames, "gradient")


@pytest.fixture
def faults(harness, faulty_gpu):
    """Returns the stand-in GPU's folder of faults, and a function that starts `lucky rank`."""
    if harness.backend != "cpu":
        pytest.skip("the faulty GPU computes on the CPU")
    fault_folder, env = faulty_gpu
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    args = ["rank", "cube.fits", "--json", "--backend", "cuda", "--metric", "gradient"]
    return fault_folder, lambda: harness.spawn(harness.lucky_command(*args, *ONE_THREAD), env=env)


def wait_for_bytes(process, size):
    io = Path(f"/proc/{process.pid}/io")
    wait_until(lambda: int(re.search(r"\d+", io.read_text())[0]) >= size, "it reads the frames")


def test_frames_are_read_again_after_a_failover(faults):
    fault_folder, start = faults
    (fault_folder / "score.fails").touch()
    event = json.loads(start().communicate()[0])
    check_ranking(event, FRAMES, "gradient")
    assert event["backend"] == "cpu"


def test_a_file_that_changes_between_readings_is_not_ranked(harness, faults):
    fault_folder, start = faults
    (fault_folder / "score.hangs").touch()
    (fault_folder / "score.fails").touch()
    process = start()
    wait_for_bytes(process, FRAMES.nbytes // 2)
    with open(harness.folder / "cube.fits", "r+b") as file:
        file.seek(100_000)
        file.write(b"other pixels")
    (fault_folder / "score.hangs").unlink()
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["counts"]["unranked"]) == (1, len(FRAMES))
    assert "cube.fits: it changed while it was being read" in err


def test_a_file_that_shrinks_loses_only_the_frames_that_are_cut(harness, faults):
    fault_folder, start = faults
    (fault_folder / "measure.hangs").touch()
    process = start()
    wait_for_bytes(process, FRAMES[0].nbytes)
    os.truncate(harness.folder / "cube.fits", FRAMES[:10].nbytes)
    (fault_folder / "measure.hangs").unlink()
    out, err = process.communicate()
    verdicts = column(json.loads(out), "verdict")
    assert (process.returncode, verdicts.count("missing"), verdicts[9]) == (1, 2, "missing")
    assert "cube.fits: frame 9: cannot read its pixels" in err
