"""Clarity against the simulator's truth, and the figures that it gives for a whole burst."""

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_stored, column, indices
from support.reference import TOLERANCES, make_burst
from support.simulated import correlation, simulate
from support.simulated import rank as rank_as_is

pytestmark = pytest.mark.numerical

METRICS = ["clarity", *TOLERANCES]
TYPICAL = "--size 256 --frames 40 --seeing 3"


def rank(harness, frames, *args):
    return rank_as_is(harness, frames.astype("float32"), *args)


def scores(harness, frames, *args):
    return np.array(column(rank(harness, frames, *args), "score"), float)


@pytest.fixture(scope="module")
def typical_frames(module_harness):
    return simulate(module_harness, TYPICAL)[0]


@pytest.mark.parametrize(
    "line",
    [
        "--preset faint",
        "--preset cloud",
        "--preset sensor",
        "--scene disk",
        "--scene limb",
        "--sampling 1",
        "--jitter 8",
        "--frames 8",
        "--size 64",
    ],
)
def test_clarity_is_the_default_and_follows_the_strehl_ratio(harness, line):
    frames, truth = simulate(harness, f"{TYPICAL} {line}")
    event = rank(harness, frames)
    assert event["metric"] == "clarity"
    assert correlation(column(event, "score"), truth["STREHL"]) > 0.85
    assert (event["reason"], event["within_noise"]) == (None, False)


def planet_between_the_tiles(sky):
    """Frames of 1080 x 1920 with a planet that none of the usual tiles touches, and their blurs."""
    rng = np.random.default_rng(5)
    y, x = np.indices((96, 96)) - 48
    planet = np.fft.fft2((np.hypot(y, x) < 25) * rng.normal(3000, 600, y.shape))
    squared = np.fft.fftfreq(96)[:, None] ** 2 + np.fft.fftfreq(96) ** 2
    blurs = rng.permutation(np.linspace(0.8, 2.5, 6))
    frames = rng.poisson(sky, (6, 1080, 1920)).astype("uint16")
    for frame, blur in zip(frames, blurs, strict=True):
        seen = np.fft.ifft2(planet * np.exp(-2 * np.pi**2 * blur**2 * squared)).real
        frame[384:480, 805:901] += rng.poisson(seen.round().clip(0)).astype("uint16")
    return frames, blurs


@pytest.mark.parametrize(("sky", "screen"), [(0, "true"), (20, "true"), (20, "false")])
def test_a_small_planet_in_a_large_frame_is_found(harness, sky, screen):
    frames, blurs = planet_between_the_tiles(sky)
    event = rank(harness, frames, "--set", f"screen={screen}")
    assert column(event, "rank") == (blurs.argsort().argsort() + 1).tolist()
    row, col, rows, cols = event["region"]
    assert row < 432 < row + rows < 800
    assert col < 853 < col + cols < 1400
    assert (event["quality"] > 0.2, event["reason"]) == (True, None)


@pytest.mark.parametrize("metric", TOLERANCES)
def test_a_small_planet_has_a_quality_under_a_metric_that_keeps_its_own_area(harness, metric):
    frames, _ = planet_between_the_tiles(20)
    event = rank(harness, frames, "--metric", metric, "--set", "min_quality=0.2")
    assert (event["counts"]["good"], event["reason"]) == (4, None)
    unscreened = rank(harness, frames, "--metric", metric, "--set", "screen=false")
    assert event["region"] == unscreened["region"]
    assert column(event, "score") == column(unscreened, "score")


@pytest.mark.parametrize("preset", ["bright", "faint"])
def test_a_flare_that_lasts_the_whole_burst_is_not_taken_for_a_planet(harness, preset):
    frames, _ = simulate(harness, f"--size 960 --frames 4 --seeing 3 --preset {preset}")
    frames[:, 450:550, 450:550] = 65535
    assert rank(harness, frames)["region"] == [0, 0, 960, 960]


def test_a_planet_that_was_in_one_burst_changes_no_score_of_the_next(harness):
    frames, _ = planet_between_the_tiles(20)
    moved, sender = frames[:, ::-1, ::-1].copy(), harness.daemon(memory_mib=64).start().sender()
    first, other, same, again = (sender.store(each) for each in (frames, moved, moved, frames))
    assert first["region"] == again["region"] != other["region"] == same["region"]
    assert column(first, "score") == column(again, "score")
    assert column(other, "score") == column(same, "score")


def test_an_evolving_scene_does_not_favour_the_middle(harness):
    frames, _ = simulate(harness, "--size 256 --frames 60 --seeing 0 --evolve 60")
    got = scores(harness, frames)
    assert 0.95 < got[15:45].mean() / np.r_[got[:15], got[45:]].mean() < 1.01


def test_brightness_changes_no_score(harness, typical_frames):
    gains = np.random.default_rng(1).uniform(0.6, 1.6, len(typical_frames))[:, None, None]
    np.testing.assert_allclose(
        scores(harness, typical_frames * gains), scores(harness, typical_frames), rtol=1e-3
    )


def test_noise_does_not_raise_a_score(harness, typical_frames):
    noisy = typical_frames.copy()
    noisy[::2] += np.random.default_rng(2).normal(0, 300, noisy[::2].shape)
    ratio = scores(harness, noisy) / scores(harness, typical_frames)
    assert ratio[::2].mean() == pytest.approx(ratio[1::2].mean(), rel=0.03)


def test_stripes_and_bad_pixels_move_no_score_far(harness, typical_frames):
    rng = np.random.default_rng(3)
    damaged = (
        typical_frames + rng.normal(0, 400, 256) + rng.normal(0, 400, (len(typical_frames), 256, 1))
    )
    damaged[:, rng.random((256, 256)) < 0.001] = 65535
    damaged[:, rng.random((256, 256)) < 0.001] = 0
    damaged[rng.random(typical_frames.shape) < 0.001] = np.nan
    got = scores(harness, damaged, "--set", "screen=false")
    np.testing.assert_allclose(got, scores(harness, typical_frames), atol=0.08)


HITS = {
    "row": np.ones((1, 3)),
    "column": np.ones((5, 1)),
    "square": np.ones((2, 2)),
    "track": np.eye(4) + np.eye(4, k=1),
}


@pytest.mark.parametrize(
    "line", ["--granule 10", "--size 192 --preset faint", "--scene star --sampling 1"]
)
def test_cosmic_rays_change_no_shift_or_rank(harness, line):
    frames, _ = simulate(harness, f"--size 96 --frames 16 --seeing 4 --seed 6 {line}")
    clean = rank(harness, frames)
    for hit in HITS.values():
        struck, places = frames.copy(), np.random.default_rng(2).integers(16, 80, (6, 2))
        for frame, (row, col) in zip(struck[::3], places, strict=True):
            frame[row : row + len(hit), col : col + hit.shape[1]] += 40000 * hit
        event = rank(harness, struck)
        errors = np.subtract(column(event, "shift"), column(clean, "shift"))
        assert abs(errors - errors.mean(0)).max() < 0.1
        np.testing.assert_allclose(column(event, "score"), column(clean, "score"), atol=0.03)
        assert abs(np.subtract(column(event, "rank"), column(clean, "rank"))).max() <= 1


def test_the_lucky_frames_of_an_undersampled_star_are_not_taken_for_cosmic_rays(harness):
    rng = np.random.default_rng(1)
    widths = np.where(np.arange(12) % 5 == 2, 0.3, 1.2)[:, None, None]
    offsets = np.indices((64, 64))[:, None] - rng.integers(28, 36, (2, 12, 1, 1)) - 0.5
    star = np.exp(-(offsets**2).sum(0) / (2 * widths**2))
    frames = rng.poisson(100 + 30000 * star / star.sum((1, 2), keepdims=True))
    assert sorted(np.argsort(scores(harness, frames))[-2:]) == [2, 7]


@pytest.mark.parametrize(("setting", "usable", "lost"), [("mask", 0, 1), ("flat", 1, 0)])
def test_the_rim_of_a_hole_in_the_calibration_is_not_taken_for_signal(
    harness, setting, usable, lost
):
    frames, truth = simulate(harness, "--size 512 --frames 16 --seeing 6 --scene disk")
    outside = np.hypot(*np.indices((512, 512)) - 256) > 200
    fits.writeto(harness.folder / "stop.fits", np.where(outside, lost, usable).astype("uint8"))
    event = rank(harness, frames, "--set", f"{setting}=stop.fits")
    assert correlation(column(event, "score"), truth["STREHL"]) > 0.85
    assert event["quality"] < 1.5 * rank(harness, frames)["quality"]


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_shortest_bursts_are_ranked(harness, count, seed):
    frames = make_burst(count, seed=seed)
    event = rank(harness, frames)
    assert column(event, "rank") == column(rank(harness, frames, "--metric", "gradient"), "rank")
    assert (event["quality"] is None) == (count < 3)


def test_frames_under_8_pixels_are_unranked_and_say_why(harness):
    event = rank(harness, make_burst(4, (7, 40)))
    assert indices(event, "unranked") == [0, 1, 2, 3]
    assert "too small for clarity" in event["reason"]


@pytest.mark.parametrize("metric", METRICS)
def test_quality_falls_with_the_seeing_and_with_the_light(harness, metric):
    lines = ["--seeing 2", "--seeing 5", "--seeing 10", "--seeing 10 --preset faint"]
    bursts = [simulate(harness, f"--size 256 --frames 20 {line}")[0] for line in lines]
    qualities = [rank(harness, frames, "--metric", metric)["quality"] for frames in bursts]
    assert qualities == sorted(set(qualities), reverse=True)
    assert 0 <= qualities[-1] < qualities[0] < 1


@pytest.mark.parametrize("count", [3, 12, 100])
@pytest.mark.parametrize("pattern", [0, 30])
def test_a_burst_of_noise_and_pattern_has_no_usable_signal(harness, count, pattern):
    rng = np.random.default_rng(count)
    frames = rng.normal(1000, 10, (count, 160, 160)) + rng.normal(0, pattern, (160, 160))
    event = rank(harness, frames)
    assert (event["quality"], event["reason"], event["within_noise"]) == (
        0,
        "no usable signal",
        True,
    )
    assert np.isfinite(column(event, "score")).all()


@pytest.mark.parametrize("metric", METRICS)
def test_equally_sharp_frames_are_within_the_noise(harness, metric):
    frames, _ = simulate(harness, "--size 256 --frames 40 --seeing 0 --preset faint")
    event = rank(harness, frames, "--metric", metric)
    assert (event["within_noise"], event["reason"]) == (True, None)
    assert event["spread_to_noise"] == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("metric", ["clarity", "gradient"])
def test_a_burst_below_min_quality_goes_to_bad_whole(harness, typical_frames, metric):
    good = typical_frames[:10].astype("uint16")
    poor = simulate(harness, "--size 256 --frames 10 --seeing 12 --preset faint")[0].astype(
        "uint16"
    )
    daemon = harness.daemon(metric=metric, min_quality=0.2).start()
    assert daemon.sender().store(good)["counts"]["good"] == 7
    event = daemon.sender().store(poor)
    assert event["quality"] < 0.2
    assert column(event, "reason") == ["low quality"] * 10
    assert indices(event, "bad") == list(range(10))
    check_stored(event, poor, daemon.root)


def test_the_order_of_arrival_changes_no_score(harness, typical_frames):
    frames, sender = typical_frames.astype("uint16"), harness.daemon().start().sender()
    shuffled = np.random.default_rng(4).permutation(len(frames)).tolist()
    assert column(sender.store(frames, shuffled), "score") == column(sender.store(frames), "score")
