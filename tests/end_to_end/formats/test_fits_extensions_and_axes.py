"""Which images of a FITS file are frames, and what a plane's coordinates and dates become."""

import re

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, StdDevUncertainty
from astropy.wcs import WCS
from support.checks import check_fitsverify, check_ranking, column
from support.reference import make_burst

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")

PLAIN = ["--metric", "gradient", "--set=screen=false"]
FRAMES = make_burst(6)
RANDOM = np.random.default_rng(2)
OTHER = RANDOM.integers(0, 9, FRAMES[0].shape).astype("uint16")


def write_extensions(harness, name, *images):
    hdus = [fits.ImageHDU(pixels, name=label) for label, pixels in images]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(harness.folder / name)


@pytest.mark.parametrize(
    "names",
    [
        "SCI ERR DQ SAMP TIME SCI ERR DQ",
        "err *one var_poisson *two Weight BPM",
        "MASK *FRAME1 *FRAME2 UNCERT",
        "*ERRATIC *VARIABLE",
        "*MASK *MASK ERR",
    ],
)
def test_errors_weights_and_masks_are_no_frames(harness, names):
    frames = iter(FRAMES)
    images = [(n.strip("*"), next(frames) if n[0] == "*" or n == "SCI" else OTHER)
              for n in names.split()]  # fmt: skip
    write_extensions(harness, "a.fits", *images)
    check_ranking(*harness.lucky_events("rank", "a.fits", *PLAIN), FRAMES[:2], "gradient")
    harness.lucky("denoise", "a.fits", "out.fits", "--method", "wavelet")
    assert fits.getdata(harness.folder / "out.fits").shape == FRAMES[:2].shape


def test_each_calibration_setting_takes_its_own_image(harness):
    dark, flat = RANDOM.uniform(0, 90, OTHER.shape), RANDOM.uniform(1, 2, OTHER.shape)
    mask = OTHER == 0
    CCDData(dark, unit="adu", mask=mask, uncertainty=StdDevUncertainty(flat)).write(
        harness.folder / "ccd.fits"
    )
    write_extensions(harness, "all.fits", ("MASK", mask * 1), ("FLAT", flat), ("DARK", dark))
    harness.write_fits("a.fits", FRAMES)
    expected = np.where(mask, np.nan, FRAMES - dark) / flat * flat[~mask].mean()
    for name in ("ccd", "all"):
        args = [f"--set=dark={name}.fits", f"--set=mask={name}.fits", "--set=flat=all.fits"]
        check_ranking(*harness.lucky_events("rank", "a.fits", *PLAIN, *args), expected, "gradient")


def tinted(frames):
    return RANDOM.poisson(frames * np.array([1, 0.8, 0.5])[:, None, None] / 9).astype("uint16")


def moved(*shifts):
    """One frame at each shift, in pixels down and across."""
    down, across = np.meshgrid(*map(np.fft.fftfreq, FRAMES[0].shape), indexing="ij")
    turns = [np.exp(-2j * np.pi * (y * down + x * across)) for y, x in shifts]
    return np.fft.ifft2(np.fft.fft2(FRAMES[0]) * turns).real.clip(0)


def distorted():
    """The halves of the middle frame move apart."""
    still, left, right = moved((0, 0), (0, -0.7), (0, 0.7))
    return np.array([still, np.hstack([left[:, :32], right[:, 32:]]), still])


def test_colours_are_refused_and_three_frames_are_a_burst(harness):
    colours = {
        "CTYPE3": (FRAMES[:3], {"CTYPE3": "RGB"}),
        "COLORSPC": (FRAMES[:3], {"COLORSPC": "RGB"}),
        "PROGRAM": (FRAMES[:3], {"PROGRAM": "Siril 1.2.6"}),
        "SWCREATE": (FRAMES[:3], {"SWCREATE": "MaxIm DL Version 6.20"}),
        "NAXIS1": (np.moveaxis(FRAMES[:3], 0, -1), {}),
        "three planes": (tinted(FRAMES[0]), {}),
    }
    bursts = {
        "plain": (FRAMES[:3], {}),
        "clouded": (tinted(FRAMES[:3]), {}),
        "shaken": (tinted(moved((0, 0), (0.3, 0), (0.2, 0.4))), {}),
        "swaying": (tinted(moved((0, 0), (0, 0.6), (0, 0.3))), {}),
        "distorted": (tinted(distorted()), {}),
        "labelled": (tinted(FRAMES[0]), {"CTYPE3": "TIME", "PROGRAM": "Siril"}),
        "still": ([FRAMES[0]] * 3, {}),
    }
    for name, (pixels, cards) in (colours | bursts).items():
        harness.write_fits(f"{name}.fits", pixels, **cards)
    write_extensions(harness, "EXTNAME.fits", *zip(("RED", "GREEN", "BLUE"), FRAMES, strict=False))
    result = harness.lucky("rank", ".", *PLAIN, "--json", status=1)
    assert [event["burst"][:-5] for event in harness.parse_lines(result.stdout)] == sorted(bursts)
    for name in [*colours, "EXTNAME"]:
        assert re.search(f"/{name}.fits: it is an RGB picture, going by its {name}", result.stderr)
    assert "RGB" in harness.lucky("rank", "plain.fits", "--set=dark=CTYPE3.fits", status=2).stderr

    harness.write_fits("dispersed.fits", tinted(moved((0, 0), (0.4, 0.5), (1.0, 1.25))))
    assert "RGB picture" in harness.lucky("rank", "dispersed.fits", status=1).stderr

    harness.lucky("denoise", "CTYPE3.fits", "denoised", "--method", "wavelet")
    pixels, header = fits.getdata(harness.folder / "denoised", header=True)
    assert (len(pixels), header["CTYPE3"]) == (3, "RGB")


def test_three_darks_with_cosmic_rays_are_no_colours(harness):
    random = np.random.default_rng(4)
    for i in range(12):
        darks = random.normal(100, 3, (3, 256, 256))
        if i % 2:  # hot pixels, which they have in common
            darks += 1500 * (random.random((256, 256)) < 1e-4)
        for plane, y, x in np.argwhere(random.random(darks.shape) < 5e-5):
            darks[plane, y, x : x + 3] += 2000
        harness.write_fits(f"{i}.fits", darks.astype("uint16"))
    events = harness.lucky_events("rank", ".", *PLAIN)
    assert [len(event["frames"]) for event in events] == [3] * 12


WAVE = {"CTYPE3": "WAVE", "CUNIT3": "m", "CRVAL3": 6.5e-7}
CUBES = {
    "cdelt": (FRAMES, WAVE | {"CRPIX3": 2.5, "CDELT3": 1e-10}),
    "no crpix": (FRAMES, {"CTYPE3": "STOKES", "CRVAL3": -8}),
    "pc": (FRAMES, WAVE | {"CRPIX3": 1, "CDELT3": 1e-10, "PC3_3": 2.0, "PC1_3": 0.25}),
    "cd": (FRAMES, WAVE | {"CD1_1": 1.0, "CD2_2": 1.0, "CD3_3": -1e-10}),
    "alternate": (FRAMES, WAVE | {"CDELT3": 1e-10, "CTYPE3A": "", "CDELT3A": 5.0, "CRPIX3A": 3}),
    "four axes": (FRAMES.reshape(3, 2, 48, 64), WAVE | {"CDELT3": 1e-10, "CTYPE4": "STOKES"}),
    "axis of 1": (FRAMES[:, None], WAVE | {"CTYPE4": "STOKES", "CRPIX4": 1, "CRVAL4": 1}),
}


def check_coordinates(event, name):
    source = fits.PrimaryHDU(CUBES[name][0], fits.Header(CUBES[name][1])).header
    for key in " A" if name == "alternate" else " ":
        for index, path in enumerate(column(event, "path")):
            place = np.unravel_index(index, CUBES[name][0].shape[:-2])[::-1]
            own = WCS(fits.getheader(path), key=key).wcs_pix2world([[7, 9] + [0] * len(place)], 0)
            np.testing.assert_allclose(own, WCS(source, key=key).wcs_pix2world([[7, 9, *place]], 0))


def test_a_plane_keeps_its_world_coordinates(harness):
    for name, (pixels, cards) in CUBES.items():
        harness.write_fits(f"{name}.fits", pixels, **cards)
    names = [f"{name}.fits" for name in sorted(CUBES)]
    events = harness.lucky_events("select", *names, *PLAIN, "--out", "out")
    for event, name in zip(events, sorted(CUBES), strict=True):
        check_coordinates(event, name)
    check_fitsverify([event["frames"][-1]["path"] for event in events])

    for name, axis in (("cdelt", "WAVE"), ("four axes", None)):
        harness.lucky("denoise", f"{name}.fits", f"{name}.out", "--method", "wavelet")
        assert fits.getheader(harness.folder / f"{name}.out").get("CTYPE3") == axis


def test_a_stored_cube_claims_no_third_axis_and_gives_each_plane_its_own_back(harness):
    harness.write_fits("a.fits", CUBES["pc"][0], **CUBES["pc"][1])
    args = [*PLAIN, "--keep=1", "--set=output.layout=cube"]
    (event,) = harness.lucky_events("select", "a.fits", *args, "--out", "first")
    path = event["frames"][0]["path"]
    check_fitsverify([path])
    assert "CTYPE3" not in fits.getheader(path)
    check_coordinates(*harness.lucky_events("select", path, *PLAIN, "--out", "second"), "pc")


@pytest.mark.parametrize(
    "cards",
    [
        {"DATEREF": "2026-03-14T23:59:50", "CRVAL3": 9.0, "CRPIX3": 2, "CDELT3": 0.5},
        {"MJDREF": 61113.5, "CRVAL3": 43198.5, "CRPIX3": 1, "PC3_3": 0.5},
        {"DATE-OBS": "2026-03-14T23:59:58.5", "CUNIT3": "ms", "CD3_3": 500.0},
    ],
)
def test_a_plane_on_an_axis_of_time_has_its_own_date(harness, cards):
    harness.write_fits("a.fits", FRAMES, CTYPE3="TIME", **cards)
    (event,) = harness.lucky_events("select", "a.fits", *PLAIN, "--out", "out")
    starts = [np.datetime64(fits.getval(path, "DATE-BEG")) for path in column(event, "path")]
    first = np.datetime64("2026-03-14T23:59:58.5")
    assert starts == [first + np.timedelta64(500 * i, "ms") for i in range(6)]


@pytest.mark.parametrize(
    ("scale", "utc", "own"),
    [
        ("TAI", "2026-03-14T23:59:50.012", "2026-03-15T00:00:27.012"),
        ("TT(TAI)", "2026-03-14T02:15:00", "2026-03-14T02:16:09.184"),
        ("GPS", "2016-12-31T23:59:59.123456789", "2017-01-01T00:00:16.123456789"),
        ("tai", "1999-01-01T00:00:00", "1999-01-01T00:00:32"),
        ("UTC", "2026-03-14T02:15:00", "2026-03-14T02:15:00"),
    ],
)
def test_dates_are_in_the_header_s_scale_and_events_in_utc(module_harness, sender, scale, utc, own):
    path = sender.store(FRAMES[:1], time=utc, cards={"TIMESYS": scale})["frames"][0]["path"]
    assert fits.getval(path, "DATE-OBS") == own
    (event,) = module_harness.lucky_events("rank", path, *PLAIN)
    assert event["time"].removesuffix(".000") == utc


def test_no_date_is_made_up_for_a_scale_that_cannot_be_converted(sender):
    utc = "2026-03-14T02:15:00"
    path = sender.store(FRAMES[:1], time=utc, cards={"TIMESYS": "LOCAL"})["frames"][0]["path"]
    header = fits.getheader(path)
    assert (header.get("DATE-OBS"), header["DATE-UTC"]) == (None, utc)
