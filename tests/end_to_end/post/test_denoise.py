"""`lucky denoise`: its options and files, and the guarantees that all three methods share."""

import os

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify
from support.denoising import denoise, each_method, gain_db, noisy, scene


@each_method
def test_white_noise_goes_and_the_flux_stays(harness, method):
    clean = 200 * scene()
    before = noisy(clean, 25)
    after, header = denoise(harness, before, method)
    assert after.dtype == ">f4"
    assert gain_db(clean, before, after) > 7
    assert after.mean(dtype=float) == pytest.approx(before.mean(), rel=1e-6)
    assert header["NOISESIG"] == pytest.approx(25, rel=0.05)
    assert "NOISESLP" not in header


@each_method
def test_scale_and_offset_carry_through(harness, method):
    before = noisy(100 + 100 * scene(), 15).round().astype("uint8")
    small, _ = denoise(harness, before, method)
    large, _ = denoise(harness, before.astype("uint16") * 200 + 5000, method)
    gap = (large - 5000) / 200 - small
    # Near-ties let K-SVD choose other atoms after any rounding.
    assert np.std(gap) < (0.5 if method == "ksvd" else 1e-3)


@pytest.mark.numerical
@each_method
@pytest.mark.parametrize("sensor", [[], ["noise.gain=2", "noise.bias=100", "noise.read=3"]])
def test_a_disk_on_dark_sky(harness, method, sensor):
    y, x = np.mgrid[-100:100, -100:100]
    inside = 72 - np.hypot(y, x)
    disk, sky = inside > 4, inside < -4
    light = 400 * scene(200, 200) * (1 + np.tanh(inside / 2)) / 2
    before = noisy(np.random.default_rng(2).poisson(2 * light) / 2 + 100, 3)
    after, header = denoise(harness, before, method, *sensor)
    assert gain_db(light[disk] + 100, before[disk], after[disk]) > 4
    assert gain_db(light[sky] + 100, before[sky], after[sky]) > 4
    assert after[disk].mean() == pytest.approx(before[disk].mean(), rel=1e-3)
    assert header["NOISESLP"] == pytest.approx(1 / 2, rel=0.2)

    plain, _ = denoise(harness, before, method, "noise.stabilise=false")
    assert gain_db(light[disk] + 100, before[disk], plain[disk]) < 3


@each_method
def test_missing_pixels_stay_missing_and_harm_no_neighbour(harness, method):
    clean = 30000 + 200 * scene()
    whole = noisy(clean, 25)
    before = whole.copy()
    before[:40, :50] = before[:, 70] = before[60::7, ::9] = np.nan
    before[50, 5:7] = np.inf, -np.inf
    present = np.isfinite(before)
    after, _ = denoise(harness, before, method)
    assert np.array_equal(np.isnan(after), ~present)
    assert after[present].mean(dtype=float) == pytest.approx(before[present].mean(), rel=1e-7)

    best, _ = denoise(harness, whole, method)
    assert gain_db(clean[present], best[present], after[present]) > -0.7


@pytest.mark.numerical
@each_method
@pytest.mark.parametrize("value", [65535, 0, -1e30])
def test_hot_and_dead_pixels_stay_and_cost_the_others_nothing(harness, method, value):
    y, x = np.mgrid[-60:60, -60:60]
    disk = np.hypot(y, x) < 45
    light = 3 + 300 * scene(120, 120) * disk
    intact = np.random.default_rng(2).poisson(light) + 30000.0
    broken = np.zeros_like(disk)
    broken[::37, ::41] = broken[60, 60:62] = True
    after, _ = denoise(harness, np.where(broken, value, intact), method)
    assert after[broken] == pytest.approx(value, rel=1e-6, abs=60)

    best, _ = denoise(harness, intact, method)
    others = disk & ~broken
    assert gain_db(light[others] + 30000, best[others], after[others]) > -0.3


@pytest.mark.parametrize("kind", ["drawing", "no data"])
def test_the_outline_of_a_flat_area_is_not_taken_for_noise(harness, kind):
    y, x = np.mgrid[-45:45, -50:51]
    inside, outside = (100, 0) if kind == "drawing" else (noisy(200 * scene(), 10), -1e30)
    before = np.where(np.hypot(y, x) < 30, inside, outside).astype("float32")
    after, header = denoise(harness, before, "wavelet")
    assert np.array_equal(after, before)
    assert header["NOISESIG"] == 0


@each_method
@pytest.mark.parametrize("settings", [[], ["noise.sigma=5"], ["noise.gain=1"]])
def test_a_constant_frame_is_unchanged(harness, method, settings):
    before = np.full((20, 31), 0.1, "float32")
    before[3, 4] = np.nan
    after, header = denoise(harness, before, method, *settings)
    assert np.array_equal(after, before, equal_nan=True)
    assert header["NOISESIG"] == 0


@each_method
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (5, 7)])
def test_the_smallest_frames(harness, method, shape):
    before = noisy(np.full(shape, 100.0), 5)
    after, _ = denoise(harness, before, method, "noise.sigma=5")
    assert after.shape == shape
    assert after.mean() == pytest.approx(before.mean())
    assert np.std(after) <= 0.8 * np.std(before)


@each_method
def test_a_cube_is_denoised_plane_by_plane(harness, method):
    clean = 200 * scene()
    cube = np.stack([np.zeros_like(clean), noisy(clean, 25), noisy(clean, 10, seed=2)])
    after, header = denoise(harness, cube, method)
    assert not after[0].any()
    assert np.array_equal(after[1], denoise(harness, cube[1], method)[0])
    assert gain_db(clean, cube[2], after[2]) > 5
    assert "NOISESIG" not in header


def test_the_header_has_the_source_and_the_method(harness):
    source = fits.Header({"TELESCOP": "NVST", "DATAMAX": 255})
    settings = ["wavelet.basis=db3", "wavelet.levels=2", "noise.sigma=7.5"]
    _, header = denoise(harness, noisy(scene(), 1), "wavelet", *settings, header=source)
    check_fitsverify([harness.folder / "out.fits"])
    assert (header["TELESCOP"], header["POSTMETH"], header["NOISESIG"]) == ("NVST", "wavelet", 7.5)
    assert header["POSTPARS"].startswith("basis=db3, levels=2, rule=bayes, function=soft, ")
    assert header["NOISEPAR"].startswith("sigma=7.5, ")
    assert "DATAMAX" not in header


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("in.fits out.fits", 2, "--method must be wavelet, perona_malik or ksvd"),
        ("in.fits out.fits --method stack", 2, "--method must be"),
        ("in.fits out.fits --method wavelet --set wavelet.basis=db16", 2, "db15, sym2"),
        ("in.fits out.fits --method perona_malik --set perona_malik.dt=0.25", 2, "to 0.249"),
        ("in.fits in.fits --method wavelet", 1, "in.fits exists already"),
        ("absent.fits out.fits --method wavelet", 1, "absent.fits"),
        ("in.fits absent/out.fits --method wavelet", 1, "No such file or directory"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(harness, args, status, message):
    fits.writeto(harness.folder / "in.fits", noisy(scene(), 1))
    original = (harness.folder / "in.fits").read_bytes()
    assert message in harness.lucky("denoise", *args.split(), status=status).stderr
    assert {path.name: path.read_bytes() for path in harness.folder.iterdir()} == {
        "in.fits": original
    }


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_leftover_part_is_not_written_through(harness, link):
    other_file = harness.folder / "precious"
    other_file.write_text("kept")
    link(other_file, harness.folder / "out.fits.part")
    denoise(harness, noisy(scene(), 1), "wavelet")
    assert other_file.read_text() == "kept"
    assert {path.name for path in harness.folder.iterdir()} == {"in.fits", "out.fits", "precious"}


def test_an_input_named_like_the_outputs_part_is_safe(harness):
    source = harness.folder / "x.fits.part"
    fits.writeto(source, noisy(scene(), 1))
    original = source.read_bytes()
    refusal = harness.lucky("denoise", source, "x.fits", "--method", "wavelet", status=1).stderr
    assert "choose another name" in refusal
    assert source.read_bytes() == original
