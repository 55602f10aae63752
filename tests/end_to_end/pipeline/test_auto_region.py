"""region = "auto" scores every frame of a burst in one rectangle on the target."""

import numpy as np
import pytest
from support.checks import check_ranking, check_stored, indices
from support.reference import TOLERANCES, make_burst
from support.simulated import simulate

SHAPE = (256, 320)


@pytest.fixture(scope="module")
def auto(module_harness):
    channels = [{"name": name, "metric": name} for name in TOLERANCES]
    return module_harness.daemon(channels, region="auto").start()


def disk_burst(row, col, radius):
    """A disk that wanders a little on a noisy sky, and where it is lit in each frame."""
    rng = np.random.default_rng(radius)
    y, x = np.indices(SHAPE)
    moves = rng.integers(-4, 5, (6, 2))
    lit = np.array([np.hypot(y - row - down, x - col - right) < radius for down, right in moves])
    frames = lit * (20000 + make_burst(6, SHAPE) / 10) + rng.normal(500, 10, lit.shape)
    return frames.astype("uint16"), lit


def within(pixels, region):
    row, col, rows, cols = region
    return pixels[..., row : row + rows, col : col + cols]


@pytest.mark.parametrize("metric", TOLERANCES)
def test_a_large_disk_is_scored_inside_its_limb(auto, metric):
    frames, lit = disk_burst(128, 170, 120)
    event = auto.sender(metric).store(frames)
    assert within(lit, event["region"]).all()
    assert within(lit, event["region"]).sum() > 0.35 * lit.sum()
    check_ranking(event, frames, metric, region=event["region"])
    check_stored(event, frames, auto.root)


def test_a_small_disk_is_scored_whole(auto):
    frames, lit = disk_burst(70, 230, 25)
    event = auto.sender("gradient").store(frames)
    assert within(lit, event["region"]).sum() == lit.sum()
    assert within(lit, event["region"]).size < lit.size / 4
    check_ranking(event, frames, "gradient", region=event["region"])


def test_the_region_does_not_depend_on_the_previous_burst(auto):
    sender = auto.sender("gradient")
    left, right = (disk_burst(128, col, 170)[0] for col in (0, 320))
    regions = []
    for frames in left, right, right, left:
        event = sender.store(frames)
        check_ranking(event, frames, "gradient", region=event["region"])
        regions.append(event["region"])
    assert regions[0] == regions[3] != regions[1] == regions[2]


def test_a_frame_that_is_off_target_does_not_move_the_region(auto):
    frames, _ = disk_burst(128, 170, 120)
    sender = auto.sender("gradient")
    region = sender.store(frames)["region"]
    event = sender.store([*frames, disk_burst(128, 20, 120)[0][0]])
    assert (indices(event, "invalid"), event["region"]) == ([6], region)


@pytest.mark.parametrize("metric", TOLERANCES)
def test_a_field_with_no_sky_is_scored_in_the_metrics_own_area(harness, auto, metric):
    frames = simulate(harness, "--size 256 --frames 6 --scene spots")[0].astype("uint16")
    check_ranking(auto.sender(metric).store(frames), frames, metric)


def test_the_region_is_found_without_screening_too(harness):
    frames, lit = disk_burst(128, 170, 120)
    frames[2] = frames[1]
    daemon = harness.daemon(metric="gradient", region="auto", screen=False).start()
    event = daemon.sender().store(frames)
    assert within(lit[[0, 1, 3, 4, 5]], event["region"]).all()
    check_ranking(event, frames, "gradient", region=event["region"])
