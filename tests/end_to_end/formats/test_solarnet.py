"""SOLARNET's keywords say what is known and no more, and SunPy opens what we store."""

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, column, indices
from support.reference import make_burst

FRAMES = make_burst(4)
TIME = "2026-03-14T02:15:00.012"


def stored_header(sender, **fields):
    path = sender.store(FRAMES[:1], **fields)["frames"][0]["path"]
    check_fitsverify([path])
    return fits.getheader(path)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"time": TIME, "cards": {"EXPTIME": 0.002}},
            {"EXTNAME": "OBSERVATION", "SOLARNET": 0.5, "OBS_HDU": 1, "DATE-BEG": TIME,
             "XPOSURE": 0.002, "PRSTEP1": "FRAME-SELECTION", "PRPROC1": "luckyd",
             "PRMODE1": "gradient", "PRPARA1": "keep=0.7", "DATE-END": None},
        ),
        ({}, {"SOLARNET": None, "DATE-BEG": None, "XPOSURE": None}),
        ({"cards": {"DATE-OBS": "2026-03-14"}}, {"SOLARNET": None, "DATE-BEG": None}),
        ({"cards": {"DATE-OBS": "2026-03-14", "TIME-OBS": TIME[11:]}}, {"DATE-BEG": TIME}),
        ({"time": TIME, "cards": {"TIMESYS": "TAI"}}, {"DATE-BEG": None}),
        ({"cards": {"EXPOSURE": [2, "[ms]"]}}, {"XPOSURE": None}),
        ({"cards": {"EXPOSURE": [2, "seconds, for all items"]}}, {"XPOSURE": 2}),
        ({"cards": {"EXPTIME": 2, "NSUMEXP": 4}}, {"XPOSURE": None}),
        ({"kind": "dark"}, {"PRSTEP1": None}),
        (
            {"cards": {"PRSTEP1": "BINNING", "PRLIB9A": "camera"}},
            {"PRSTEP1": "BINNING", "PRPROC1": None, "PRSTEP10": "FRAME-SELECTION"},
        ),
    ],
)  # fmt: skip
def test_only_keywords_with_a_known_value_are_written(sender, fields, expected):
    header = stored_header(sender, **fields)
    assert {name: header.get(name) for name in expected} == expected


def test_the_senders_own_values_are_kept(sender):
    cards = {"EXTNAME": "Halpha", "SOLARNET": 1, "OBS_HDU": 2, "DATE-BEG": "2026-03-14T02:14:00",
             "XPOSURE": 0.008, "EXPTIME": 0.002}  # fmt: skip
    header = stored_header(sender, time=TIME, cards=cards)
    assert {name: header[name] for name in cards} == cards


def steps(header):
    return [header[f"PRSTEP{n}"] for n in range(1, 1 + len(header["PRSTEP*"]))]


def test_products_go_on_with_the_steps_and_a_stack_spans_its_frames(harness):
    (harness.folder / "in").mkdir()
    for index, pixels in enumerate(FRAMES):
        cards = {"DATE-OBS": f"2026-03-14T02:15:0{index}", "EXPTIME": 0.25, "PRSTEP1": "BINNING",
                 "DATE-END": f"2026-03-14T02:15:0{index}.25"}  # fmt: skip
        fits.writeto(harness.folder / f"in/{index}.fits", pixels, fits.Header(cards))
    fits.writeto(harness.folder / "dark.fits", np.ones_like(FRAMES[0]))
    (event,) = harness.lucky_events("select", "in", "--out", "out", "--set=dark=dark.fits",
                                '--set=post=["wavelet", "stack"]')  # fmt: skip
    good = indices(event, "good")
    (stack,), denoised = (
        harness.folder.glob("out/stacked/**/*.fits"),
        harness.folder / "denoised.fits",
    )
    header = fits.getheader(stack)
    assert steps(header) == [
        "BINNING", "FRAME-SELECTION", "DARK-SUBTRACTION", "SPATIAL-ALIGNMENT,AVERAGING"
    ]  # fmt: skip
    assert header["DATE-BEG"] == f"2026-03-14T02:15:0{good[0]}"
    assert header["DATE-END"] == f"2026-03-14T02:15:0{good[-1]}.25"
    assert [header[name] for name in ("NSUMEXP", "TEXPOSUR", "XPOSURE")] == [3, 0.25, 0.75]

    header = fits.getheader(min(harness.folder.glob("out/denoised/**/*.fits")))
    assert steps(header) == ["BINNING", "FRAME-SELECTION", "FILTERING"]
    assert (header["PRMODE3"], header["PRPARA3"]) == ("wavelet", header["POSTPARS"])

    harness.lucky("denoise", "in/0.fits", denoised, "--method", "wavelet")
    header = fits.getheader(denoised)
    assert (steps(header), header["XPOSURE"]) == (["BINNING", "FILTERING"], 0.25)
    check_fitsverify([stack, denoised])


@pytest.mark.parametrize("compression", ["none", "lossless"])
def test_a_stored_frame_opens_as_a_sunpy_map(harness, compression, monkeypatch):
    for name in ("HOME", "SUNPY_CONFIGDIR"):  # where SunPy leaves folders
        monkeypatch.setenv(name, str(harness.folder))
    # These would add 400 MB to the packages that the tests install.
    maps = pytest.importorskip("sunpy.map", reason="needs python3-{sunpy,scipy,matplotlib}")
    daemon = harness.daemon()
    daemon.settings["output"]["compression"] = compression
    cards = {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN", "CUNIT1": "arcsec", "CUNIT2": "arcsec",
             "CRPIX1": 1, "CRPIX2": 1, "CRVAL1": 100, "CRVAL2": -200, "CDELT1": 0.5, "CDELT2": 0.5,
             "HGLN_OBS": 0, "HGLT_OBS": -7.2, "DSUN_OBS": 1.487e11}  # fmt: skip
    event = daemon.start().sender().store(FRAMES, time=TIME, cards=cards)
    solar = maps.Map(column(event, "path")[0])
    np.testing.assert_array_equal(solar.data, FRAMES[0])
    assert (solar.date.isot, solar.date_start.isot) == (TIME, TIME)
    place = solar.wcs.pixel_to_world(10, 20)
    assert (place.Tx.arcsec, place.Ty.arcsec) == pytest.approx((105, -190), abs=1e-3)
