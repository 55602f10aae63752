"""Broken frames are set aside with their reason, and sound ones never are."""

import json

import numpy as np
import pytest
from astropy.io import fits
from checks import check_ranking, check_stored, column, indices
from reference import PIXEL_TYPES, TOLERANCES
from simulated import rank, simulate

REASONS = ["blank", "saturated", "torn", "frozen", "dim", "off target"]


def reasons(event):
    return {index: event["frames"][index]["reason"] for index in indices(event, "invalid")}


@pytest.fixture(scope="module")
def sound(module_rig):
    frames, _ = simulate(module_rig, "--size 256x200 --frames 16 --scene spots --electrons 2000")
    return frames.astype("uint16")


@pytest.fixture
def broken(sound):
    """A burst with one frame of each kind, and their reasons by index."""
    frames = sound.copy()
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
def test_every_pixel_type_is_screened(rig, broken, dtype):
    frames, expected = broken
    top = 255 if dtype == "uint8" else 4095
    frames = np.minimum(frames * (top / 4095), top).astype(dtype)
    assert reasons(rank(rig, frames, "--set", f"saturation={top}")) == expected


@pytest.mark.parametrize("scene", ["granulation", "spots", "disk", "limb"])
def test_the_simulators_glitches_get_its_reasons(rig, scene):
    line = f"--size 256 --frames 60 --scene {scene} --glitches 0.3 --seed 5"
    frames, truth = simulate(rig, f"{line} --preset sensor --electrons 20000")
    expected = {i: glitch for i, glitch in enumerate(truth["GLITCH"]) if glitch != "none"}
    assert set(expected.values()) == set(REASONS)
    assert reasons(rank(rig, frames.astype("uint16"))) == expected


@pytest.mark.arithmetic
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
def test_sound_frames_are_all_ranked(rig, scene, options):
    frames, _ = simulate(rig, f"--size 200 --frames 30 --scene {scene} {options}")
    assert reasons(rank(rig, frames.astype("uint16"))) == {}


def test_frames_before_a_flare_that_does_not_saturate_are_sound(rig, sound):
    y, x = np.indices(sound[0].shape)
    glow = 1 + 6 * np.exp(-((((y - 50) / 30) ** 2 + ((x - 70) / 40) ** 2) ** 2))
    frames = sound.copy()
    frames[3:] = sound[3:] * glow
    assert reasons(rank(rig, frames)) == {}


def test_a_seam_in_every_frame_is_the_sensors(rig, sound):
    frames = sound.copy()
    frames[:, 100:] = np.roll(sound[:, 100:], 20, axis=2)
    assert reasons(rank(rig, frames)) == {}
    frames[1:] = sound[1:]
    assert reasons(rank(rig, frames)) == {0: "torn"}


def test_a_target_that_drifts_far_is_followed(rig):
    frames, _ = simulate(rig, "--size 256 --frames 24 --scene disk")
    wide = np.pad(frames, ((0, 0), (0, 0), (0, 128)), mode="edge").astype("uint16")
    drifting = np.array([frame[:, 5 * i : 5 * i + 256] for i, frame in enumerate(wide)])
    assert reasons(rank(rig, drifting)) == {}
    assert reasons(rank(rig, drifting[[0, 1, 2, 23, 3, 4, 5]])) == {3: "off target"}


def test_a_frame_of_noise_is_blank(rig, sound):
    frames = sound.copy()
    frames[2] = np.random.default_rng(0).normal(100, 3, frames[2].shape)
    assert reasons(rank(rig, frames)) == {2: "blank"}


def test_a_dark_shows_a_dim_frame_that_a_high_bias_hides(rig, sound):
    frames = np.random.default_rng(0).normal(5400, 20, sound.shape).astype("uint16")
    frames[4] -= 360
    assert reasons(rank(rig, frames)) == {}
    fits.writeto(rig.folder / "dark.fits", np.full(frames[0].shape, 5000.0))
    assert reasons(rank(rig, frames, "--set", "dark=dark.fits")).keys() == {4}


def test_the_saturation_level_is_the_settings(rig, sound):
    frames = sound + np.uint16(20000)
    assert reasons(rank(rig, frames)) == {}
    event = rank(rig, frames, "--set", "saturation=20000")
    assert set(column(event, "reason")) == {"saturated"}


def test_a_flooded_frame_is_known_without_the_level(rig, sound):
    frames = sound.copy()
    frames[2] = np.minimum(sound[2] * 4, 4095)
    assert np.ptp(frames[2]) > 0
    assert reasons(rank(rig, frames)) == {2: "saturated"}


def test_one_differing_pixel_saves_a_frame_from_being_blank(rig):
    frames = np.full((16, 3, 5), 100, "uint16")
    frames.reshape(16, 15)[range(15), range(15)] = 101
    assert reasons(rank(rig, frames, "--metric", "gradient")) == {15: "blank"}


def test_without_screen_every_frame_is_ranked(rig, broken):
    frames, _ = broken
    event = rank(rig, frames, "--metric", "gradient", "--set", "screen=false")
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
