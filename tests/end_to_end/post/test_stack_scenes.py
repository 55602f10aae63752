"""Stacks of simulated scenes are as sharp as stacks at the simulator's true shifts."""

import numpy as np
import pytest
from astropy.io import fits
from support.stacks import StoredBurst, blurred

pytestmark = pytest.mark.many_pixels

INNER = np.s_[16:-16, 16:-16]


def simulate(harness, *args):
    harness.lucky("simulate", "in.fits", "--size=160x160", "--frames=20", "--jitter=2", *args)
    return fits.getdata(harness.folder / "in.fits"), fits.getdata(
        harness.folder / "in.fits", "TRUTH"
    )


def detail(stack):
    """The rms of a band of frequencies, which a misplaced frame lessens."""
    whole = np.nan_to_num(stack, nan=np.nanmedian(stack))
    return np.std((blurred(whole, 1) - blurred(whole, 2))[INNER])


@pytest.mark.parametrize(
    "scene",
    [
        "star --seeing=2",
        "star --seeing=7",
        "binary --seeing=4",
        "limb --seeing=3 --preset=cloud",
        "planet --seeing=3 --drift=100",
    ],
)
def test_the_stack_is_as_sharp_as_the_true_shifts_make_it(harness, scene):
    frames, truth = simulate(harness, "--scene", *scene.split())
    burst = StoredBurst(harness, frames, keep=0.4)
    found = burst.stack()
    assert burst.header["NCOMBINE"] == 8
    for entry, row in zip(burst.manifest["frames"], truth, strict=True):
        entry["shift"] = [float(row["SHIFT_Y"]), float(row["SHIFT_X"])]
    assert detail(found) > 0.97 * detail(burst.stack())


def test_the_best_frames_stack_sharper_than_all(harness):
    frames, _ = simulate(harness, "--scene=spots", "--seeing=5")
    best, every = (detail(StoredBurst(harness, frames, keep=keep).stack()) for keep in (0.3, 1))
    assert best > 1.1 * every
