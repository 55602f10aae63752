"""Screening marks broken frames invalid with the right reason, and never marks a valid frame."""

import functools
import json

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, column, indices
from support.markers import numerical
from support.reference import PIXEL_TYPES, TOLERANCES
from support.simulated import CLEAN, QUIET, rank, simulate

pytestmark = pytest.mark.many_pixels

REASONS = ["blank", "saturated", "torn", "frozen", "dim", "off target"]


def reasons(event):
    return {index: event["frames"][index]["reason"] for index in indices(event, "invalid")}


@pytest.fixture(scope="module")
def valid_frames(module_harness):
    frames, _ = simulate(
        module_harness, "--size 256x200 --frames 16 --scene spots --electrons 2000"
    )
    return frames.astype("uint16")


@pytest.fixture
def broken(valid_frames):
    """A burst with one frame of each kind, and their reasons by index."""
    frames = valid_frames.copy()
    frames[1] = 0
    frames[3] = 65535
    frames[5, 80:120] = np.roll(frames[5, 80:120], 20, axis=1)
    frames[7] = frames[6]
    frames[9] //= 8
    frames[11, :, :128] //= 20
    return frames, dict(zip(range(1, 12, 2), REASONS, strict=True))


@pytest.mark.parametrize("metric", TOLERANCES)
def test_broken_frames_go_to_bad_and_take_no_part_in_any_score(daemon, broken, metric):
    frames, expected = broken
    event = daemon.sender(metric).store(frames, reversed(range(len(frames))))
    assert reasons(event) == expected
    check_ranking(event, frames, metric, without=expected)
    check_stored(event, frames, daemon.root)


@pytest.mark.parametrize("dtype", PIXEL_TYPES)
def test_every_pixel_type_is_screened(harness, broken, dtype):
    frames, expected = broken
    top = 255 if dtype == "uint8" else 4095
    frames = np.minimum(frames * (top / 4095), top).astype(dtype)
    assert reasons(rank(harness, frames, "--set", f"saturation={top}")) == expected


@pytest.mark.parametrize("scene", ["spots", "limb", *numerical("granulation", "disk")])
def test_the_simulators_glitches_get_its_reasons(harness, scene):
    line = f"--size 256 --frames 60 --scene {scene} --glitches 0.3 --seed 5"
    frames, truth = simulate(harness, f"{line} --preset sensor --electrons 20000")
    expected = {i: glitch for i, glitch in enumerate(truth["GLITCH"]) if glitch != "none"}
    assert set(expected.values()) == set(REASONS)
    assert reasons(rank(harness, frames.astype("uint16"))) == expected


@pytest.mark.numerical
@pytest.mark.parametrize("scene", ["spots", "limb"])
@pytest.mark.parametrize(
    "options",
    [
        "--flare 0.1 --preset cloud",
        "--flare 0.1 --preset faint",
        "--cloud 0.5 --seeing 10",
        "--jitter 5 --preset sensor",
        "--evolve 10",
        "--patch 128 --frames 6",
        "--size 32",
        "--frames 2",
    ],
)
def test_valid_frames_are_all_ranked(harness, scene, options):
    frames, _ = simulate(harness, f"--size 200 --frames 30 --scene {scene} {options}")
    assert reasons(rank(harness, frames.astype("uint16"))) == {}


def test_frames_before_a_flare_that_does_not_saturate_are_valid(harness, valid_frames):
    y, x = np.indices(valid_frames[0].shape)
    glow = 1 + 6 * np.exp(-((((y - 50) / 30) ** 2 + ((x - 70) / 40) ** 2) ** 2))
    frames = valid_frames.copy()
    frames[3:] = valid_frames[3:] * glow
    assert reasons(rank(harness, frames)) == {}


def test_a_seam_in_every_frame_is_the_sensors(harness, valid_frames):
    frames = valid_frames.copy()
    frames[:, 100:] = np.roll(valid_frames[:, 100:], 20, axis=2)
    assert reasons(rank(harness, frames)) == {}
    frames[1:] = valid_frames[1:]
    assert reasons(rank(harness, frames)) == {0: "torn"}


def test_a_target_that_drifts_far_is_followed(harness):
    frames, _ = simulate(harness, "--size 256 --frames 24 --scene disk")
    wide = np.pad(frames, ((0, 0), (0, 0), (0, 128)), mode="edge").astype("uint16")
    drifting = np.array([frame[:, 5 * i : 5 * i + 256] for i, frame in enumerate(wide)])
    assert reasons(rank(harness, drifting)) == {}
    assert reasons(rank(harness, drifting[[0, 1, 2, 23, 3, 4, 5]])) == {3: "off target"}


def test_a_frame_of_noise_is_blank(harness, valid_frames):
    frames = valid_frames.copy()
    frames[2] = np.random.default_rng(0).normal(100, 3, frames[2].shape)
    assert reasons(rank(harness, frames)) == {2: "blank"}


def test_a_dark_shows_a_dim_frame_that_a_high_bias_hides(harness, valid_frames):
    frames = np.random.default_rng(0).normal(5400, 20, valid_frames.shape).astype("uint16")
    frames[4] -= 360
    assert reasons(rank(harness, frames)) == {}
    fits.writeto(harness.folder / "dark.fits", np.full(frames[0].shape, 5000.0))
    assert reasons(rank(harness, frames, "--set", "dark=dark.fits")).keys() == {4}


def test_the_saturation_level_is_the_settings(harness, valid_frames):
    frames = valid_frames + np.uint16(20000)
    assert reasons(rank(harness, frames)) == {}
    event = rank(harness, frames, "--set", "saturation=20000")
    assert set(column(event, "reason")) == {"saturated"}


def test_a_flooded_frame_is_known_without_the_level(harness, valid_frames):
    frames = valid_frames.copy()
    frames[2] = np.minimum(valid_frames[2] * 4, 4095)
    assert np.ptp(frames[2]) > 0
    assert reasons(rank(harness, frames)) == {2: "saturated"}


def test_one_differing_pixel_saves_a_frame_from_being_blank(harness):
    frames = np.full((16, 3, 5), 100, "uint16")
    frames.reshape(16, 15)[range(15), range(15)] = 101
    assert reasons(rank(harness, frames, "--metric", "gradient")) == {15: "blank"}


def test_without_screen_every_frame_is_ranked(harness, broken):
    frames, _ = broken
    event = rank(harness, frames, "--metric", "gradient", "--set", "screen=false")
    assert reasons(event) == {}
    check_ranking(event, frames, "gradient")


@pytest.mark.parametrize("metric", TOLERANCES)
def test_a_burst_with_no_usable_frame_says_so_without_a_nan(daemon, metric):
    frames = np.zeros((4, 64, 64), "float32")
    frames[1], frames[2], frames[3] = np.nan, np.inf, 7
    event = daemon.sender(metric).store(frames)
    assert (event["reason"], event["quality"]) == ("no usable signal", None)
    assert reasons(event) == dict.fromkeys(range(4), "blank")
    assert column(event, "score") == [None] * 4
    json.dumps(event, allow_nan=False)
    check_stored(event, frames, daemon.root)


@pytest.fixture(scope="module")
def light(module_harness):
    """Gives 24 frames of a scene without noise, at about 1 where it is lit."""

    @functools.cache
    def of(scene):
        frames, _ = simulate(
            module_harness, f"--size 160 --frames 24 --seed 9 --scene {scene} {CLEAN}"
        )
        return np.maximum(frames / QUIET, 0)

    return of


def expose(electrons, bias=100, top=65535):
    noise = np.random.default_rng(0).normal(size=electrons.shape) * np.sqrt(electrons + 9)
    return np.clip(np.rint(electrons + noise + bias), 0, top).astype("uint16")


def screened(harness, frames):
    return reasons(rank(harness, frames, "--metric", "gradient"))


def circle(radius):
    return np.hypot(*(np.indices((160, 160)) - 80)) < radius


@pytest.mark.parametrize(
    "scene", ["planet", *numerical("granulation", "limb", "spots --field-stop 0.8")]
)
@pytest.mark.parametrize(("clear", "share", "bias"), [(2, 0.05, 100), (8, 0.15, 10000)])
def test_cloud_is_dim_however_much_of_the_burst_it_covers(
    harness, light, scene, clear, share, bias
):
    transmission = np.where(np.arange(24) < 24 - clear, share, 1)[:, None, None]
    found = screened(harness, expose(2000 * transmission * light(scene), bias))
    assert found.keys() == set(range(24 - clear))
    assert set(found.values()) <= {"dim", "blank"}
    assert (
        screened(harness, expose(2000 * np.maximum(transmission, 0.5) * light(scene), bias)) == {}
    )


def test_zeros_around_the_field_do_not_hide_cloud(harness, light):
    transmission = np.where(np.arange(24) % 3, 0.05, 1)[:, None, None]
    frames = expose(1000 * transmission * light("granulation"), 10000) * circle(70)
    assert screened(harness, frames).keys() == {i for i in range(24) if i % 3}


@pytest.mark.parametrize("scene", ["granulation", "planet"])
def test_stray_light_or_one_bright_frame_does_not_make_the_others_dim(harness, light, scene):
    electrons = 1000 * light(scene)
    electrons[[5, 6, 20]] += 20000 + 100 * np.arange(160)
    electrons[11] *= 5
    assert screened(harness, expose(electrons)).keys() <= {5, 6, 20, 11}


@pytest.mark.parametrize("electrons", [100, 3000])
def test_a_flare_that_fades_leaves_no_frame_dim(harness, light, electrons):
    y, x = np.indices((160, 160))
    flare = np.linspace(3, 0, 24)[:, None, None] ** 2 * np.exp(
        -((y - 70) ** 2 + (x - 50) ** 2) / 600
    )
    assert screened(harness, expose(electrons * light("granulation") * (1 + flare))) == {}


@pytest.mark.parametrize(
    "options", ["--preset faint --seed 65", "--preset sensor --seed 1398038917"]
)
@pytest.mark.parametrize("scene", ["granulation", "disk"])
def test_a_flare_in_a_small_frame_leaves_no_frame_dim(harness, scene, options):
    frames, _ = simulate(
        harness, f"--size 64 --frames 60 --seeing 7 --flare 0.1 --scene {scene} {options}"
    )
    assert screened(harness, frames.astype("uint16")) == {}


@pytest.mark.parametrize("scene", ["granulation", "granulation --jitter 6"])
def test_tears_are_found_in_faint_light(harness, light, scene):
    electrons = 100 * light(scene)
    assert screened(harness, expose(electrons)) == {}
    bands = {0: (50, 110, 40), 7: (0, 60, -24), 15: (100, 160, 64)}
    for index, (first, end, shift) in bands.items():
        electrons[index, first:end] = np.roll(electrons[index, first:end], shift, axis=1)
    assert screened(harness, expose(electrons)) == dict.fromkeys(bands, "torn")


@pytest.mark.parametrize(
    "options",
    [
        "star --seeing 20 --r0-spread 0.5 --electrons 50000",
        *numerical("binary --drift 110 --dust 20 --seeing 3", "stars --jitter 5 --preset sensor"),
        "planet --drift 110 --correction 0.8 --hot-pixels 0.001",
        "granulation --jitter 8 --field-stop 0.8 --dust 10 --fringes 0.1",
    ],
)
def test_night_scenes_and_flaws_of_the_sensor_break_no_frame(harness, options):
    frames, _ = simulate(harness, f"--size 160 --frames 24 --scene {options}")
    assert set(screened(harness, frames.astype("uint16")).values()) <= {"off target"}


def test_the_sharpest_frames_of_an_undersampled_star_are_not_dim(harness):
    widths = np.geomspace(0.35, 3, 24)[:, None, None]
    squared = np.sum((np.indices((96, 96)) - 43) ** 2, axis=0)
    star = np.exp(-squared / (2 * widths**2))
    found = screened(harness, expose(1e5 * star / star.sum((1, 2), keepdims=True)))
    assert set(found.values()) <= {"off target"}


STAMPS = {
    "first pixel": np.s_[:, 0, 0],
    "last row": np.s_[:, -1],
    "first column": np.s_[:, :, 0],
    "caption": np.s_[:, 20:31, 30:70],
    "scattered": np.s_[:, [9, 50, 51, 120], [140, 3, 77, 90]],
}


@pytest.mark.parametrize("stamp", STAMPS)
@pytest.mark.parametrize(("scene", "bias"), [("granulation", 100), ("planet", -20)])
def test_a_stale_buffer_with_a_new_stamp_is_frozen(harness, light, stamp, scene, bias):
    order = np.arange(24)
    order[[4, 5, 17]] = 3, 3, 9
    frames = expose(2000 * light(scene), bias)[order]
    frames[STAMPS[stamp]] = np.random.default_rng(1).integers(0, 4096, frames[STAMPS[stamp]].shape)
    assert screened(harness, frames) == dict.fromkeys([4, 5, 17], "frozen")


@pytest.mark.parametrize("buffers", [1, 4])
def test_a_camera_that_is_stuck_is_frozen_but_a_played_loop_is_not(harness, valid_frames, buffers):
    frames = valid_frames[np.arange(16) % buffers]
    if buffers > 1:
        assert screened(harness, frames) == {}
    frames[:, 0, :4] = 1000 * np.arange(16)[:, None]
    assert screened(harness, frames) == dict.fromkeys(range(buffers, 16), "frozen")


@pytest.mark.parametrize(("noise", "side"), [(0.15, 160), (0.3, 160), (0.3, 32)])
def test_a_quiet_and_steady_8_bit_scene_is_not_frozen(harness, light, noise, side):
    scene = np.rint(200 * light("granulation")[0, :side, :side])
    frames = np.rint(np.random.default_rng(2).normal(scene, noise, (60, side, side)))
    frames[40] = frames[39]
    assert screened(harness, frames.astype("uint8")) == {40: "frozen"}


@pytest.mark.parametrize(("bits", "shift"), [(10, 0), (12, 0), (14, 0), (10, 6), (12, 4)])
@pytest.mark.parametrize("count", [1, 4, 6])
def test_a_converters_full_scale_is_saturated_without_a_setting(harness, light, bits, shift, count):
    top = 2**bits - 1
    frames = expose(0.4 * top * light("granulation")[:6], 10, top) << shift
    frames[:count] = top << shift
    frames[::2, 0, 0] = 5000  # a counter
    assert screened(harness, frames) == dict.fromkeys(range(count), "saturated")


def test_a_level_that_is_not_full_scale_is_not_saturated(harness, valid_frames):
    frames = valid_frames.copy()
    frames[2] = 1023
    assert screened(harness, frames) == {2: "blank"}
    noise = np.rint(np.random.default_rng(0).normal(1022, 2, (4, 64, 64))).astype("uint16")
    assert screened(harness, noise) == {}


def test_a_field_stop_does_not_hide_saturation(harness, light):
    electrons = 2000 * light("granulation") * circle(65)
    electrons[3] *= 10
    assert screened(harness, expose(electrons, top=4095)) == {3: "saturated"}


@pytest.mark.threads
def test_threads_share_a_long_burst_and_find_broken_frames_all_along_it(harness):
    frames, _ = simulate(harness, "--size 96x64 --frames 1100 --seeing 2 --granule 6")
    frames, expected = frames.astype("uint16"), {}
    for first in 1, 540, 1090:
        frames[first, 24:40] = np.roll(frames[first, 24:40], 20, axis=1)
        frames[first + 3] = frames[first + 1]
        frames[first + 5] //= 8
        frames[first + 7, :, :64] //= 20
        expected |= {first: "torn", first + 3: "frozen", first + 5: "dim", first + 7: "off target"}
    assert reasons(rank(harness, frames, "--set", "threads=3")) == expected
