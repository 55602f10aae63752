"""Ranking, quality and registration on what telescopes really see, with default settings."""

import numpy as np
import pytest
from astropy.io import fits
from support.checks import column, indices
from support.markers import numerical
from support.simulated import correlation, rank, simulate

pytestmark = pytest.mark.many_pixels

TYPICAL = "--size 256 --frames 32 --seeing 4 --electrons 5000"
Y, X = np.indices((256, 256))
RADIUS = np.hypot(Y - 128, X - 128)


def efficiency(event, truth):
    """The share of a perfect choice's gain, in keeping the best 30%."""
    strehl, count = truth["STREHL"], round(0.3 * len(truth))
    kept = np.argsort([each or np.inf for each in column(event, "rank")])[:count]
    return (strehl[kept].mean() - strehl.mean()) / (np.sort(strehl)[-count:].mean() - strehl.mean())


def shift_errors(event, truth):
    """Each frame's distance from where its wavefront's tilt and the telescope put it, or NaN."""
    found = np.array([shift or [np.nan] * 2 for shift in column(event, "shift")])
    errors = found - np.c_[truth["SHIFT_Y"], truth["SHIFT_X"]]
    return np.hypot(*(errors - np.nanmedian(errors, 0)).T)


def check(event, truth, min_efficiency=0.88):
    assert (indices(event, "invalid"), event["reason"]) == ([], None)
    assert efficiency(event, truth) > min_efficiency
    errors = shift_errors(event, truth)
    assert np.median(errors) < 1
    assert errors.max() < 8  # the brightest speckle of a poor frame lies that far from its tilt


def counts(frames):
    return frames.round().clip(0, 65535).astype("uint16")


def hot_spots(size, height):
    seeds = np.random.default_rng(1).random((256 // size, 256 // size)) < 3e-4 * size**2
    return height * np.kron(seeds, np.ones((size, size)))


@pytest.fixture(scope="module")
def clean(module_harness):
    frames, truth = simulate(module_harness, TYPICAL)
    return frames, truth, rank(module_harness, frames)["quality"]


@pytest.mark.numerical
@pytest.mark.parametrize(
    "flaw",
    ["--dust 15", "--mottle 0.02", "--fringes 0.05", "--field-stop 0.95", "--field-stop 0.6"],
)
def test_what_is_fixed_on_the_sensor_is_not_scene(harness, clean, flaw):
    frames, truth = simulate(harness, f"{TYPICAL} {flaw}")
    event = rank(harness, frames)
    check(event, truth)
    assert event["quality"] == pytest.approx(clean[2], rel=0.25)


@pytest.mark.numerical
@pytest.mark.parametrize("value", [0, np.nan])
def test_holes_are_not_scene(harness, clean, value):
    frames, truth, quality = clean
    holes = (np.hypot(Y - 90, X - 150) < 25) | (abs(X - 60) < 3) | (RADIUS > 125)
    event = rank(harness, np.where(holes, value, frames))
    check(event, truth)
    assert event["quality"] == pytest.approx(quality, rel=0.25)


@pytest.mark.numerical
def test_zeros_just_beyond_a_limb_are_not_scene(harness):
    frames, truth = simulate(harness, f"{TYPICAL} --scene disk")
    limb = np.sqrt((frames.mean(0) > 1000).sum() / np.pi)
    check(rank(harness, frames * (limb + 6 > RADIUS)), truth, 0.8)


@pytest.mark.numerical
@pytest.mark.parametrize("metric", ["clarity", "gradient"])
def test_dust_does_not_make_bad_seeing_pass_for_good(harness, clean, metric):
    frames, _ = simulate(harness, f"{TYPICAL} --seeing 10 --dust 30 --mottle 0.02")
    assert 0 < rank(harness, frames, "--metric", metric)["quality"] < clean[2] / 2


@pytest.mark.numerical
@pytest.mark.parametrize("seed", [6, 8])
def test_dust_that_is_sharper_than_the_scene_does_not_hold_the_shifts(harness, seed):
    line = f"--size 256 --seeing 7 --sampling 2.5 --type float32 --dust 20 --seed {seed}"
    frames, truth = simulate(harness, line)
    event = rank(harness, frames)
    assert correlation(column(event, "score"), truth["STREHL"]) > 0.85
    assert np.median(shift_errors(event, truth)) < 3


@pytest.mark.numerical
@pytest.mark.parametrize("line", ["--dust 15", "--field-stop 0.7", "--evolve 100"])
def test_an_image_that_adaptive_optics_hold_still_is_not_taken_for_the_sensor(harness, line):
    frames, truth = simulate(harness, f"{TYPICAL} --seeing 7 --correction 0.85 {line}")
    assert correlation(column(rank(harness, frames), "score"), truth["STREHL"]) > 0.85


@pytest.mark.parametrize(
    "line",
    [
        "--seeing 0.1",
        *numerical("--seeing 0.1 --cloud 0.3", "--seeing 0.05 --scene limb", "--seeing 0.4"),
    ],
)
def test_nearly_perfect_seeing_gives_the_true_shifts_in_the_whole_frame(harness, line):
    frames, truth = simulate(harness, f"{TYPICAL} --electrons 20000 --sampling 2.5 --seed 2 {line}")
    event = rank(harness, frames)
    assert event["region"] == [0, 0, 256, 256]
    assert shift_errors(event, truth).max() < 0.4


@pytest.mark.numerical
@pytest.mark.parametrize(
    "line", ["--scene planet --drift 60 --frames 300 --size 160", "--drift 5 --dust 15"]
)
def test_a_slow_drift_in_nearly_perfect_seeing_is_followed(harness, line):
    frames, truth = simulate(harness, f"{TYPICAL} --electrons 20000 --seeing 0.2 {line}")
    event = rank(harness, frames)
    assert indices(event, "invalid") == []
    assert shift_errors(event, truth).max() < 1


@pytest.mark.parametrize(
    "line",
    [
        "--drift 100 --dust 15 --mottle 0.01",
        "--scene star --jitter 25 --preset sensor",
        "--scene binary",
        "--scene stars",
        "--scene planet --drift 170",
        *numerical(
            "--drift 100",
            "--drift 70 --field-stop 1",
            "--jitter 15",
            "--scene star",
            "--scene star --sampling 1",
            "--scene planet --jitter 25",
        ),
    ],
)
def test_moving_scenes_are_registered_and_ranked(harness, line):
    frames, truth = simulate(harness, f"{TYPICAL} {line}")
    check(rank(harness, frames), truth, 0.85)


@pytest.mark.numerical
@pytest.mark.parametrize(
    "line",
    [
        "--scene planet --preset faint --seeing 8 --drift 270 --seed 12",
        "--preset faint --seeing 3 --drift 100 --seed 19",
    ],
)
def test_a_faint_drifting_scene_is_ranked(harness, line):
    frames, truth = simulate(harness, f"--size 384 --frames 60 {line}")
    event = rank(harness, frames)
    assert (indices(event, "invalid"), event["reason"]) == ([], None)
    assert efficiency(event, truth) > 0.85


@pytest.mark.numerical
def test_another_metric_gets_the_same_shifts(harness):
    frames, truth = simulate(harness, f"{TYPICAL} --scene planet --drift 170")
    assert shift_errors(rank(harness, frames, "--metric", "spectral_ratio"), truth).max() < 8


@pytest.mark.numerical
def test_small_frames_are_placed_as_a_whole_beside_a_metric_of_their_centre(harness):
    frames, truth = simulate(harness, "--size 128 --frames 32 --seeing 4 --jitter 6")
    event = rank(harness, frames, "--metric", "spectral_ratio")
    assert shift_errors(event, truth).max() < 8
    assert column(event, "shift") == column(rank(harness, frames, "--metric", "gradient"), "shift")
    centre = rank(harness, frames, "--metric", "spectral_ratio", "--set", "region=[32,32,64,64]")
    assert (event["region"], column(event, "score")) == (centre["region"], column(centre, "score"))


@pytest.mark.numerical
@pytest.mark.parametrize(
    "line",
    ["--scene star", "--scene planet --jitter 25", "--scene planet --jitter 25 --seed 2"],
)
def test_hot_spots_on_dark_sky_are_not_the_target(harness, line):
    frames, truth = simulate(harness, f"{TYPICAL} {line}")
    check(rank(harness, frames + hot_spots(2, 2000)), truth, 0.85)


def test_the_photon_noise_of_hot_spots_is_not_the_target(harness):
    frames, truth = simulate(harness, f"{TYPICAL} --scene star --jitter 20 --seed 2")
    spots = np.random.default_rng(1).poisson(hot_spots(2, 20000), frames.shape)
    check(rank(harness, frames + spots), truth, 0.9)


@pytest.mark.numerical
@pytest.mark.parametrize(("electrons", "spots"), [(5000, 0), (5000, 2000), (300, 0), (300, 2000)])
def test_a_steady_star_is_not_a_hot_spot(harness, electrons, spots):
    line = f"{TYPICAL} --scene star --correction 0.9 --seeing 3 --electrons {electrons} --seed 3"
    frames, truth = simulate(harness, line)
    check(rank(harness, frames + hot_spots(2, spots)), truth, 0.95 if electrons > 300 else 0.9)


@pytest.mark.numerical
@pytest.mark.parametrize("axis", [0, 1])
def test_a_bare_limb_along_an_axis_is_registered_and_ranked(harness, axis):
    rng = np.random.default_rng(axis)
    places, widths = rng.normal(0, 3, 16), rng.permutation(np.linspace(1, 4, 16))
    light = 1 + np.tanh(((Y, X)[axis] - 120 - places[:, None, None]) / widths[:, None, None])
    event = rank(harness, rng.poisson(100 + 2000 * light).astype("uint16"))
    assert correlation(column(event, "score"), -widths) > 0.9
    assert np.ptp(np.array(column(event, "shift"))[:, axis] - places) < 1.5


@pytest.mark.numerical
def test_a_frame_of_another_scene_is_off_target_and_has_no_shift(harness):
    frames, _ = simulate(harness, f"{TYPICAL} --size 128 --seeing 2")
    frames[9] = frames[9, ::-1, ::-1].T.copy()
    assert indices(rank(harness, frames), "invalid") == [9]
    shifts = column(rank(harness, frames, "--set", "screen=false"), "shift")
    assert [index for index, shift in enumerate(shifts) if shift is None] == [9]


@pytest.mark.numerical
@pytest.mark.parametrize("seed", [1, 2])
def test_a_flare_does_not_decide_the_ranking(harness, seed):
    frames, truth = simulate(harness, f"{TYPICAL} --flare 0.03 --seed {seed}")
    assert efficiency(rank(harness, frames), truth) > 0.85


@pytest.mark.numerical
def test_a_flare_in_the_middle_of_a_small_field_does_not_decide_the_ranking(harness):
    frames, truth = simulate(harness, "--size 128 --frames 60 --seeing 3 --flare 0.02 --seed 67")
    check(rank(harness, frames), truth, 0.8)


@pytest.mark.numerical
def test_a_flare_on_a_faint_field_is_not_followed_as_a_target(harness):
    line = "--size 128 --scene limb --preset faint --seeing 7 --flare 0.1 --seed 32"
    assert indices(rank(harness, simulate(harness, line)[0]), "invalid") == []


@pytest.mark.numerical
def test_cloud_over_a_high_bias_does_not_decide_the_ranking(harness):
    frames, truth = simulate(harness, f"{TYPICAL} --electrons 1500 --cloud 0.5 --bias 3000")
    assert correlation(column(rank(harness, frames), "score"), truth["STREHL"]) > 0.9


@pytest.mark.numerical
@pytest.mark.parametrize("args", [[], ["--set", "saturation=4095"]])
def test_a_saturated_star_is_ranked(harness, args):
    frames, truth = simulate(harness, f"{TYPICAL} --scene star")
    frames = 100 + (frames - 100) * 4 * 4095 / np.median(frames.max((1, 2)))
    assert efficiency(rank(harness, np.minimum(frames, 4095), *args), truth) > 0.85


@pytest.mark.numerical
def test_scintillation_does_not_rank_a_star_that_is_seldom_saturated(harness):
    frames, truth = simulate(harness, f"{TYPICAL} --scene star --size 128")
    frames = (frames - 100) * np.random.default_rng(1).lognormal(0, 0.1, (32, 1, 1))
    frames = 100 + frames * 4000 / np.quantile(frames.max((1, 2)), 0.7)
    assert efficiency(rank(harness, np.minimum(frames, 4095)), truth) > 0.9


@pytest.mark.numerical
def test_bursts_of_three_find_their_best(harness):
    frames, truth = simulate(harness, f"{TYPICAL} --frames 60")
    fits.writeto(harness.folder / "threes.fits", counts(frames))
    best = [
        column(event, "rank").index(1)
        for event in harness.lucky_events("rank", "threes.fits", "--frames", 3)
    ]
    strehl = truth["STREHL"].reshape(-1, 3)
    gained = strehl[range(len(strehl)), best].sum() - strehl.mean(1).sum()
    assert gained > 0.85 * (strehl.max(1).sum() - strehl.mean(1).sum())


RNG = np.random.default_rng(8)
HOT = (RNG.random((256, 256)) < 2e-3) * RNG.uniform(50, 3000, (256, 256))
DARKS = {
    "hot pixels": 100 + HOT,
    "hot spots": 100 + hot_spots(2, 1500),
    "hot spots in a glow": 100 + hot_spots(2, 300) + 200 * np.exp(-np.hypot(X, Y) / 40),
    "columns": 100 + RNG.normal(0, 4, 256),
    "glow": 100 + HOT + 200 * np.exp(-np.hypot(X, Y) / 40),
    "clipped": -2,
    "nearly all clipped": -6,
    "clipped with hot pixels": HOT - 5,
}


@pytest.mark.numerical
@pytest.mark.parametrize("dark", DARKS)
def test_a_burst_with_no_target_has_no_usable_signal(harness, dark):
    event = rank(
        harness, counts(DARKS[dark] + np.random.default_rng(2).normal(0, 3, (20, 256, 256)))
    )
    assert (event["quality"], event["reason"]) == (0, "no usable signal")
