"""A pixel with a value that no light gives counts as missing, and a bright star does not."""

import json

import luckyd
import numpy as np
import pytest
from astropy.io import fits
from support.simulated import simulate

pytestmark = [pytest.mark.numerical, pytest.mark.no_sanitizer, pytest.mark.usefixtures("library")]

STAGES = ("stack", "reconstruct")


@pytest.fixture(scope="module")
def frames(module_harness):
    return simulate(module_harness, "--size 96 --frames 24 --seed 3")[0].astype("f4")


def with_pixels(frames, where, value):
    changed = frames.copy()
    changed[where] = value
    return changed


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("where", "value", "unit", "cards"),
    [
        (np.s_[0, 40, 50], 1e7, 1, None),
        (np.s_[5, 40, 50:52], -1e10, 1, None),
        (np.s_[:, 40, 50], 1e30, 1, None),
        (np.s_[:, :, 50], -3e38, 1, None),
        (np.s_[5, 40, 51], 1e12, 1, {"BAYERPAT": "RGGB"}),
        (np.s_[5, 40, 50], 1, 1e-20, None),
    ],
    ids=["one", "pair", "every frame", "column", "bayer", "tiny unit"],
)
def test_a_product_is_as_with_nan(frames, backend, stage, where, value, unit, cards):
    # The ranking leaves a stray pixel out of every frame, so all frames lack it here.
    lacking = with_pixels(frames * np.float32(unit), (slice(None), *where[1:]), np.nan)
    missing, stray = (
        getattr(luckyd, stage)(cube, keep=1, cards=cards, backend=backend).astype(float)
        for cube in (lacking, with_pixels(lacking, where, value))
    )
    np.testing.assert_allclose(stray, missing, atol=1e-3 * np.nanstd(missing), rtol=0)


@pytest.mark.parametrize(("metric", "dtype"), [("clarity", "i4"), ("gradient", "f8")])
def test_a_burst_is_ranked_and_described_as_without_it(harness, frames, metric, dtype):
    events = []
    for name, value in ("clean", frames[5, 40, 50]), ("stray", -(2**31)):
        harness.write_fits("in.fits", with_pixels(frames, (5, 40, 50), value).astype(dtype))
        harness.lucky(
            "select", "in.fits", "--out", name, "--frames", 0, "--set", f"metric={metric}"
        )
        (manifest,) = harness.folder.glob(f"{name}/manifests/**/*.json")
        events.append(json.loads(manifest.read_text()))
    clean, stray = events
    for member in "score", "shift":
        found, expected = ([frame[member] for frame in event["frames"]] for event in (stray, clean))
        np.testing.assert_allclose(found, expected, rtol=0.01, atol=0.02)
    assert stray["light_level"] == pytest.approx(clean["light_level"], rel=1e-3)
    blur = clean["seeing"]["lambda_over_r0_px"]
    assert blur > 0
    assert stray["seeing"]["lambda_over_r0_px"] == pytest.approx(blur, rel=0.02)
    (stored,) = harness.folder.glob("stray/*/files/**/0005.fits")
    assert fits.getdata(stored)[40, 50] == -(2**31)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("sigma", "noise"), [(0.5, 1), (1.5, 0)])
def test_a_bright_star_on_an_empty_sky_keeps_its_light(backend, stage, sigma, noise):
    rng = np.random.default_rng(2)
    rows, cols = np.mgrid[-48:48, -48:48]
    stars = np.array(
        [
            1e9 * np.exp(-((rows - y) ** 2 + (cols - x) ** 2) / (2 * sigma**2))
            for y, x in rng.normal(0, 2, (12, 2))
        ]
    )
    image = getattr(luckyd, stage)(stars + rng.normal(0, noise, stars.shape), backend=backend)
    assert np.isfinite(image[32:64, 32:64]).all()
    assert np.nansum(image) == pytest.approx(stars.sum() / len(stars), rel=0.03)
