"""`lucky rank` holds only a few frames at a time, and judges as if it held them all."""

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

# Eight of these frames fill the reel.
FRAMES = np.tile(make_burst(11, (128, 128)), (1, 8, 8))
ONE_THREAD = ["--set", "threads=1"]


def judgement(event):
    return event["region"], [column(event, name) for name in ("score", "verdict", "reason")]


def check_like_select(rig, *words):
    """`select` holds every frame. Returns rank's event."""
    (ranked,) = rig.lucky_events("rank", *words, *ONE_THREAD)
    (stored,) = rig.lucky_events("select", *words, "--out", "out")
    assert judgement(ranked) == judgement(stored)
    return ranked


def test_a_frozen_frame_is_known_after_its_twin_has_gone(rig):
    frames = FRAMES.copy()
    frames[8] = frames[7]
    fits.writeto(rig.folder / "cube.fits", frames)
    assert check_like_select(rig, "cube.fits")["frames"][8]["reason"] == "frozen"


@pytest.mark.parametrize("cards", [{}, {"BAYERPAT": "RGGB"}], ids=["plain", "mosaic"])
def test_frames_are_read_again_for_a_region_that_is_found(rig, cards):
    y, x = np.indices(FRAMES.shape[1:])
    frames = np.where(np.hypot(y - 300, x - 700) < 100, 30000 + FRAMES // 8, 500 + FRAMES % 16)
    fits.writeto(rig.folder / "cube.fits", frames.astype("uint16"), fits.Header(cards))
    event = check_like_select(rig, "cube.fits", "--metric", "gradient", "--set", "region=auto")
    assert max(event["region"][2:]) < 400
    assert None not in column(event, "score")


@pytest.fixture
def faults(rig, faulty_gpu):
    """The folder of orders for a GPU that is not one, and how to rank with it."""
    if rig.backend != "cpu":
        pytest.skip("the faulty GPU computes on the CPU")
    orders, env = faulty_gpu
    fits.writeto(rig.folder / "cube.fits", FRAMES)
    words = ["rank", "cube.fits", "--json", "--backend", "cuda", "--metric", "gradient"]
    return orders, lambda: rig.spawn(rig.lucky_command(*words, *ONE_THREAD), env=env)


def wait_for_bytes(process, size):
    io = Path(f"/proc/{process.pid}/io")
    wait_until(lambda: int(re.search(r"\d+", io.read_text())[0]) >= size, "it reads the frames")


def test_frames_are_read_again_for_the_spare_back_end(faults):
    orders, start = faults
    (orders / "score.fails").touch()
    event = json.loads(start().communicate()[0])
    check_ranking(event, FRAMES, "gradient")
    assert event["backend"] == "cpu"


def test_a_file_that_changes_between_readings_is_not_ranked(rig, faults):
    orders, start = faults
    (orders / "score.hangs").touch()
    (orders / "score.fails").touch()
    process = start()
    wait_for_bytes(process, FRAMES.nbytes // 2)
    with open(rig.folder / "cube.fits", "r+b") as file:
        file.seek(100_000)
        file.write(b"other pixels")
    (orders / "score.hangs").unlink()
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["counts"]["unranked"]) == (1, len(FRAMES))
    assert "cube.fits: it changed while it was being read" in err


def test_a_file_that_shrinks_loses_only_the_frames_that_are_cut(rig, faults):
    orders, start = faults
    (orders / "measure.hangs").touch()
    process = start()
    wait_for_bytes(process, FRAMES[0].nbytes)
    os.truncate(rig.folder / "cube.fits", FRAMES[:10].nbytes)
    (orders / "measure.hangs").unlink()
    out, err = process.communicate()
    verdicts = column(json.loads(out), "verdict")
    assert (process.returncode, verdicts.count("missing"), verdicts[9]) == (1, 2, "missing")
    assert "cube.fits: frame 9: cannot read its pixels" in err
