"""Ranking, calibrating and denoising Bayer frames, and frames whose rows are stored top-down."""

import numpy as np
import pytest
from astropy.io import fits
from support import reference
from support.checks import check_ranking, check_stored, column
from support.reference import make_burst
from support.ser import capture

GRADIENT = ["--metric", "gradient"]
COLOURS = np.tile([[0.9, 0.5], [0.5, 0.1]], (49, 65))[:97, :129]


def mosaic(dtype="uint16"):
    return (make_burst(4, COLOURS.shape, dtype) * COLOURS).astype(dtype)


def cells(frames):
    even = np.array(frames, "float64")[..., :96, :128]
    return even.reshape(*even.shape[:-2], 48, 2, 64, 2).mean(axis=(-3, -1))


def test_a_mosaic_is_scored_on_its_cells_and_stored_as_it_is(harness):
    daemon = harness.daemon(metric="gradient").start()
    frames = mosaic()
    (harness.folder / "a.ser").write_bytes(capture(frames, colour=10))
    (selected,) = harness.lucky_events(
        "select", "a.ser", *GRADIENT, "--out", harness.folder / "out"
    )
    (sent,) = harness.lucky_events("send", daemon.channel()["endpoint"], "a.ser")
    for event, root in ((selected, harness.folder / "out"), (sent, daemon.root)):
        check_ranking(event, cells(frames), "gradient")
        check_stored(event, frames, root)
        assert event["region"] == [0, 0, 96, 128]
        assert fits.getheader(event["frames"][0]["path"])["BAYERPAT"] == "GBRG"


@pytest.mark.parametrize("metric", ["clarity", *reference.TOLERANCES])
def test_every_metric_and_type_scores_the_cells(harness, metric):
    for dtype in reference.PIXEL_TYPES:
        harness.write_fits(f"{dtype} mosaic.fits", mosaic(dtype), BAYERPAT="RGGB")
        harness.write_fits(f"{dtype} plain.fits", cells(mosaic(dtype)))
    scores = [column(e, "score") for e in harness.lucky_events("rank", ".", "--metric", metric)]
    assert np.isfinite(np.array(scores, float)).all()
    np.testing.assert_allclose(scores[::2], scores[1::2], rtol=1e-5)


def test_only_a_pattern_of_colours_makes_a_mosaic(harness):
    given = [{"BAYERPAT": "grbg"}, {"COLORTYP": "BGGR"}, {"BAYERPAT": "NONE"}, {"BAYERPAT": 0}]
    for number, cards in enumerate(given):
        harness.write_fits(f"f{number}.fits", mosaic()[number], **cards)
    first, second = harness.lucky_events("rank", ".", *GRADIENT)
    check_ranking(first, cells(mosaic()[:2]), "gradient")
    check_ranking(second, mosaic()[2:], "gradient")


def test_calibration_saturation_and_the_region_are_in_the_mosaic_s_pixels(harness):
    frames, random = mosaic(), np.random.default_rng(0)
    dark, flat = random.uniform(0, 900, COLOURS.shape), random.uniform(1, 2, COLOURS.shape)
    mask = (random.random(COLOURS.shape) < 0.01).astype("uint8")
    harness.write_fits("a.fits", frames, BAYERPAT="RGGB")
    args = ["--set=saturation=40000", "--set=region=[10, 20, 60, 80]"]
    for name, pixels in {"dark": dark, "flat": flat, "mask": mask}.items():
        harness.write_fits(f"{name}.fits", pixels)
        args.append(f"--set={name}={name}.fits")
    (event,) = harness.lucky_events("rank", "a.fits", *GRADIENT, *args)

    assert (frames[:, 10:70, 20:100] >= 40000).any()
    flat = cells(np.where(mask, np.nan, flat))
    expected = cells(np.where(frames >= 40000, np.nan, frames - dark)) / flat * np.nanmean(flat)
    check_ranking(event, expected, "gradient", region=[5, 10, 30, 40])
    assert event["region"] == [10, 20, 60, 80]


def test_a_mosaic_too_thin_for_a_cell_is_stored_unranked(harness):
    harness.write_fits("a.fits", mosaic()[0, :1], BAYERPAT="RGGB")
    harness.write_fits("b.fits", mosaic()[0, :3], BAYERPAT="RGGB")
    events = harness.lucky_events("select", ".", *GRADIENT, "--out", "out")
    assert [(e["counts"]["unranked"], e["reason"][:9]) for e in events] == [(1, "too small")] * 2


def test_denoising_keeps_a_mosaic_s_colours_apart(harness):
    clean = 200 * COLOURS
    noisy = np.random.default_rng(0).normal(clean, 5, (2, *clean.shape)).round().astype("uint8")
    (harness.folder / "a.ser").write_bytes(capture(noisy, colour=8))
    harness.lucky("denoise", "a.ser", "out.fits", "--method", "wavelet")
    pixels, header = fits.getdata(harness.folder / "out.fits", header=True)
    assert (pixels.shape, header["BAYERPAT"]) == (noisy.shape, "RGGB")
    assert np.std(pixels - clean) < 1.5


def test_the_post_stages_keep_a_mosaic_s_colours_apart(harness):
    scene = 2000 + min(make_burst(2, (110, 140), "float32"), key=np.std)  # the smoother
    frames = np.array(
        [scene[y : y + 97, x : x + 129] * COLOURS for y, x in ((4, 4), (7, 3), (2, 9))]
    )
    harness.write_fits("a.fits", frames, BAYERPAT="RGGB")
    harness.write_fits("b.fits", frames / COLOURS)  # the same shape, and no mosaic
    args = ["--keep=1", "--set=screen=false", '--set=post=["wavelet", "stack"]', *GRADIENT]
    events = harness.lucky_events("select", ".", "--out", harness.folder / "out", *args)
    assert [event["mosaic"] for event in events] == [True, False]
    (denoised,) = harness.folder.glob("out/denoised/files/*/a-0000/0001.wavelet.fits")
    np.testing.assert_allclose(fits.getdata(denoised), frames[1], rtol=0.03)
    for name, expected in (("a", frames), ("b", frames / COLOURS)):
        (path,) = harness.folder.glob(f"out/stacked/files/*/{name}-0000.fits")
        stack, header = fits.getdata(path, header=True)
        np.testing.assert_allclose((stack / expected[header["STKREF"]])[8:-8, 8:-8], 1, atol=0.02)


FRAMES, DARK = make_burst(), np.arange(48.0 * 64).reshape(48, 64)


@pytest.mark.parametrize(
    ("own", "of_dark", "doubted"),
    [("TOP-DOWN", "Top-Down", False), ("BOTTOM-UP", "", False), ("TOP-DOWN", "", True)],
)
def test_rows_keep_their_order_and_its_card(harness, own, of_dark, doubted):
    harness.write_fits("a.fits", FRAMES, ROWORDER=own)
    harness.write_fits("dark.fits", DARK, ROWORDER=of_dark)
    args = [*GRADIENT, "--set=dark=dark.fits", "--out", harness.folder / "out", "--json"]
    result = harness.lucky("select", "a.fits", *args)
    (event,) = harness.parse_lines(result.stdout)
    check_ranking(event, FRAMES - DARK, "gradient")
    check_stored(event, FRAMES, harness.folder / "out")
    assert fits.getheader(event["frames"][0]["path"])["ROWORDER"] == own
    assert ("ROWORDER" in result.stderr) == doubted


@pytest.mark.parametrize("name", ["dark", "flat"])
def test_calibration_in_the_other_row_order_is_not_used(harness, name):
    (harness.folder / "a.ser").write_bytes(capture(FRAMES))
    harness.write_fits("up.fits", DARK + 1, ROWORDER="BOTTOM-UP")
    (ranked,) = harness.lucky_events("rank", "a.ser", f"--set={name}=up.fits", status=1)
    daemon = harness.daemon(**{name: harness.folder / "up.fits"}).start()
    (sent,) = harness.lucky_events("send", daemon.channel()["endpoint"], "a.ser")
    check_stored(sent, FRAMES, daemon.root)
    for event in (ranked, sent):
        assert event["counts"]["unranked"] == len(FRAMES)
        assert "ROWORDER is TOP-DOWN in the frames and BOTTOM-UP in the dark" in event["reason"]


def test_a_dark_and_a_flat_must_agree_in_row_order(harness):
    harness.write_fits("dark.fits", DARK, ROWORDER="TOP-DOWN")
    harness.write_fits("flat.fits", DARK + 1, ROWORDER="BOTTOM-UP")
    args = ["--set=dark=dark.fits", "--set=flat=flat.fits"]
    assert (
        "flat.fits: its ROWORDER is BOTTOM-UP" in harness.lucky("rank", ".", *args, status=2).stderr
    )


def test_a_sequence_ends_where_the_row_order_turns(harness):
    for number, order in enumerate(["", "TOP-DOWN", "", "BOTTOM-UP", "BOTTOM-UP"]):
        harness.write_fits(f"f{number}.fits", FRAMES[number], ROWORDER=order)
    assert [len(event["frames"]) for event in harness.lucky_events("rank", ".")] == [3, 2]
