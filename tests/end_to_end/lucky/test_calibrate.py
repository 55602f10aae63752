"""`lucky calibrate` finds a sensor's true dark, flat and bad pixels in a morning's frames."""

import numpy as np
import pytest
from astropy.io import fits
from support.sensor import FLAT, HOT, LIGHT, READ_NOISE, SHAPE, dark, expose, flat_error

DARKS, FLATS = expose(0, 25), expose(LIGHT, 25)
FLAT_NOISE = 1 / np.sqrt(25 * LIGHT)


def calibrate(harness, darks=DARKS, flats=FLATS, status=0, **cards):
    harness.write_fits("darks.fits", darks)
    harness.write_fits("flats.fits", flats, **cards)
    args = ["--dark", "darks.fits", "--flat", "flats.fits", "--out", "out"]
    return harness.lucky("calibrate", *args, status=status)


def read(harness, *names):
    return [fits.getdata(harness.folder / "out" / f"{name}.fits") for name in names]


def test_the_masters_are_those_of_the_simulated_sensor(harness):
    sensor = "--size 96 --frames 30 --preset sensor --hot-pixels 0.004 --dust 3 --cosmic-rays 2"
    harness.lucky("simulate", "sun.fits", *sensor.split(), "--frames=1", "--calibration=true")
    for kind in ("dark", "flat"):
        options = ["--kind", kind, "--cloud=0.6", "--seed=9", "--sensor-seed=1"]
        harness.lucky("simulate", f"{kind}s.fits", *sensor.split(), *options)
    result = harness.lucky("calibrate", "--dark=darks.fits", "--flat=flats.fits", "--out=out")
    assert not result.stderr
    names = ("dark", "flat", "mask")
    found_dark, flat, mask = read(harness, *names)
    true_dark, true_flat, hot = (fits.getdata(harness.folder / f"true/{n}.fits") for n in names)
    np.testing.assert_array_equal(mask, hot)
    assert fits.getdata(harness.folder / "darks.fits").mean(0)[hot == 0].max() > 150
    assert np.abs(found_dark - true_dark)[hot == 0].max() < 5 * 3 / np.sqrt(30)
    assert flat_error(flat, true_flat, hot == 0) < 1.1 / np.sqrt(30 * 3000 * 0.7)
    assert flat.mean() == pytest.approx(1, abs=0.01)
    harness.run(["fitsverify", "-q", *(f"out/{name}.fits" for name in names)])
    settings = [f"--set={name}=out/{name}.fits" for name in names]
    assert "warning" not in harness.lucky("rank", "sun.fits", *settings).stderr
    again = harness.lucky("calibrate", "--dark=darks.fits", "--out=out", status=1)
    assert "out/mask.fits exists already" in again.stderr


def test_light_leaks_flicker_and_dead_pixels(harness):
    darks, flat = DARKS.copy(), FLAT.copy()
    darks[4, :24] += 400
    darks[11, :20, :30] += 2 * READ_NOISE  # too faint to show in any one pixel
    darks[::2, 7, 9] += 40
    darks[:, 30, 31] = 65535
    flat[20, 21], flat[:, 40] = 0, 0.2
    result = calibrate(harness, darks, expose(LIGHT, 25, flat=flat))
    assert "2 of its 25 frames are unlike the rest" in result.stderr
    found, mask = read(harness, "dark", "mask")
    bad = HOT.copy()
    bad[7, 9] = bad[30, 31] = bad[20, 21] = bad[:, 40] = True
    np.testing.assert_array_equal(mask, bad)
    np.testing.assert_allclose(found[~bad], np.delete(darks, [4, 11], 0).mean(0)[~bad], atol=0.7)


def test_flats_under_changing_light_with_a_passing_spot(harness):
    light = LIGHT * np.geomspace(0.3, 2, 25)[:, None, None] * np.ones(SHAPE)
    for number in range(5):
        light[10 + number, 20:23, 10 * number : 10 * number + 3] *= 0.5
    flats = expose(light)
    calibrate(harness, flats=flats)
    (flat,) = read(harness, "flat")
    assert flat_error(flat) < 1.15 * FLAT_NOISE
    assert np.abs(flat / FLAT - 1)[~HOT].max() < 0.011 < np.ptp(light.mean(0)) / light.mean()


@pytest.mark.parametrize("clip", [65535, 16383, 20000])
def test_saturated_flats_are_left_out_or_refused(harness, clip):
    bright = np.minimum(expose(clip, 6), clip)
    assert "saturated, at" in calibrate(harness, flats=bright, status=1).stderr
    assert not (harness.folder / "out").exists()
    result = calibrate(harness, flats=np.concatenate([bright, FLATS[:4]]))
    assert "6 of its 10 frames are saturated" in result.stderr
    assert flat_error(*read(harness, "flat")) < 1.1 / np.sqrt(4 * LIGHT)


@pytest.mark.parametrize("cards", [{}, {"BAYERPAT": "RGGB"}])
def test_a_bayer_flat_leaves_the_colours_as_they_are(harness, cards):
    colours = np.tile([[1.8, 1], [1, 0.25]], (SHAPE[0] // 2, SHAPE[1] // 2))
    calibrate(harness, flats=expose(LIGHT * colours, 25), **cards)
    flat, mask = read(harness, "flat", "mask")
    assert flat_error(flat) < 3 * FLAT_NOISE
    np.testing.assert_array_equal(mask, HOT)


def test_each_exposure_and_wavelength_gets_a_master(harness):
    (harness.folder / "darks").mkdir()
    (harness.folder / "flats").mkdir()
    for exposure in (1, 4):
        harness.write_fits(f"darks/{exposure}.fits", expose(0, 9, exposure), EXPTIME=exposure)
    flats = {656.3: (FLAT, 2), 393.4: (FLAT[::-1], 4)}
    for number in range(12):
        wavelength = list(flats)[number % 2]
        flat, exposure = flats[wavelength]
        frame = expose(LIGHT, 1, exposure, flat, seed=number)[0]
        harness.write_fits(f"flats/{number}.fits", frame, EXPTIME=exposure, WAVELNTH=wavelength)
    assert not harness.lucky("calibrate", "--dark=darks", "--flat=flats", "--out=out").stderr
    for exposure in (1, 4):
        (found,) = read(harness, f"dark-exposure-{exposure}")
        np.testing.assert_allclose(found, dark(exposure), atol=5)
    for wavelength, (truth, _) in flats.items():
        (found,) = read(harness, f"flat-wavelength-{wavelength}")
        np.testing.assert_allclose(found, truth, rtol=0.025)  # at the hot pixels too


@pytest.mark.parametrize(
    ("darks", "flats", "expected_text"),
    [
        (DARKS, DARKS[:9], "no light beyond its dark"),
        (FLATS, DARKS, "no light beyond its dark"),
        (DARKS, FLATS[:, :40], "40 x 64 pixels, and other frames 48 x 64"),
        (np.concatenate([DARKS[:4], FLATS[:4]]), FLATS, "4 of its 8 frames are unlike the rest"),
        (np.full((3, *SHAPE), np.nan), FLATS, "none of its pixels has a value"),
    ],
)
def test_unusable_frames_write_nothing(harness, darks, flats, expected_text):
    assert expected_text in calibrate(harness, darks, flats, status=1).stderr
    assert not (harness.folder / "out").exists()


def test_wrong_usage_is_explained(harness):
    assert "--dark INPUT" in harness.lucky("calibrate", "--out=out", status=2).stderr
    result = harness.lucky("calibrate", "--dark", "a.fits", "b.fits", "--out=out", status=2)
    assert "b.fits follows no option" in result.stderr
    assert "none.fits" in harness.lucky("calibrate", "--dark=none.fits", "--out=o", status=1).stderr
