"""Detecting Bayer frames that have no card, and darks and flats that do not fit the frames."""

import numpy as np
import pytest
from astropy.io import fits
from support import reference
from support.checks import check_ranking, check_stored, column
from support.reference import make_burst

pytestmark = pytest.mark.many_pixels

PLAIN = ["--metric", "gradient", "--set=screen=false"]
SHAPE = (96, 120)
RANDOM = np.random.default_rng(3)
LIGHT = make_burst(4, SHAPE, "float32") + 250  # from 0 to 1250
XTRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


def tiled(cell):
    return np.tile(cell, SHAPE)[: SHAPE[0], : SHAPE[1]]


def expose(gains=1, bias=100):
    return (RANDOM.poisson(LIGHT * gains) + np.round(bias)).astype("uint16")


BAYER = tiled([[0.5, 1], [1, 0.3]])
LARGE = {
    "xtrans": tiled(np.reshape([{"R": 0.5, "G": 1, "B": 0.3}[c] for c in XTRANS], (6, 6))),
    "quad": tiled(np.kron([[0.5, 1], [1, 0.3]], np.ones((2, 2)))),
}


def test_only_a_pattern_of_gains_in_both_directions_is_a_mosaic(harness):
    mosaics = {
        "rggb": expose(BAYER),
        "grbg pale": expose(tiled([[1, 0.8], [0.7, 1]])),
        "red planet": expose(tiled([[1.4, 1], [1, 0.6]])),
        "high bias": expose(BAYER / 4, 20000),
    }
    monos = {
        "plain": expose(),
        "rows": expose(tiled([[1], [0.7]])),
        "columns": expose(tiled([[1, 0.8, 1.1, 0.9]])),
        "rows and columns": expose(tiled(np.outer([1, 0.9], [1, 0.9]))),
        "pixel gains": expose(tiled([[1.03, 0.98], [0.97, 1.02]])),
        "pixel biases": expose(1, tiled([[100, 400], [400, 100]])),
        "noise": expose(0, RANDOM.normal(100, 5, LIGHT.shape)),
        "stars": expose(0.01, 100 + 9000 * (RANDOM.random(SHAPE) < 0.002)),
    }
    for name, frames in (mosaics | monos).items():
        harness.write_fits(f"{name}.fits", frames)
    events = harness.lucky_events("rank", ".", *PLAIN)
    assert [event["mosaic"] for event in events] == [n in mosaics for n in sorted(mosaics | monos)]


@pytest.mark.numerical
def test_fringes_are_no_mosaic(harness):
    random = np.random.default_rng(5)
    y, x = np.indices(SHAPE)
    turns = [
        (x * np.cos(angle) + y * np.sin(angle)) / period_px
        for period_px in (2.3, 3, 4, 5, 7, 10, 16, 20)
        for angle in np.radians([0, 20, 45, 127])
    ]
    # These repeat with a mosaic's cell, or their squares do.
    turns += [(x + y) / side for side in (3, 4, 6, 8, 12)] + [(x - 2 * y) / 6, x / 2 + y / 4, y / 4]
    turns += [np.hypot(x - at, y - at) / period_px for at in (50, -800) for period_px in (3, 10)]
    columns = 1 + 0.2 * (x % 2)
    hot = 9000 * (random.random(SHAPE) < 0.002)
    for i, turn in enumerate(turns):
        for strength in (0.08, 0.3):
            light = (5000 + LIGHT[:2] / 2) * (1 + strength * np.sin(2 * np.pi * turn + i))
            for name, flawed in (
                ("plain", light),
                ("columns", light * columns),
                ("hot", light + hot),
            ):
                harness.write_fits(
                    f"{i} {strength} {name}.fits", random.poisson(flawed).astype("uint16")
                )
    events = harness.lucky_events("rank", ".", *PLAIN)
    assert len(events) == 6 * len(turns)
    assert [e["burst"] for e in events if e["mosaic"] or e["counts"]["unranked"]] == []


def test_a_mosaic_is_known_under_fringes_wherever_its_pattern_starts(harness):
    y, x = np.indices(SHAPE)
    fringes = 1 + 0.08 * np.sin(0.7 * x + 0.5 * y)
    for name, gains in (LARGE | {"bayer": BAYER}).items():
        for start in range(4):
            harness.write_fits(
                f"{name} {start}.fits",
                expose(np.roll(gains, (start, start // 2), (0, 1)) * fringes),
            )
    events = harness.lucky_events("rank", ".", *PLAIN, status=1)
    assert [event["mosaic"] for event in events[:4]] == [True] * 4
    assert ["X-Trans" in event["reason"] for event in events[4:]] == [True] * 8


def test_a_mosaic_without_cards_keeps_its_colours(harness):
    frames = expose(BAYER, 0)
    harness.write_fits("a.fits", frames)
    harness.lucky("select", "a.fits", *PLAIN, "--set=post=stack", "--out", "out")
    harness.lucky("denoise", "a.fits", "denoised.fits", "--method", "perona_malik")
    for path in (*harness.folder.glob("out/stacked/**/*.fits"), harness.folder / "denoised.fits"):
        pixels = fits.getdata(path)
        means = [np.nanmean(pixels[..., gain == BAYER]) / gain for gain in (0.5, 1, 0.3)]
        assert means == pytest.approx([LIGHT.mean()] * 3, rel=0.02)

    daemon = harness.daemon(metric="gradient", screen=False).start()
    event = daemon.sender().store(frames)
    check_ranking(event, frames.reshape(4, 48, 2, 60, 2).mean(axis=(2, 4)), "gradient")
    check_stored(event, frames, daemon.root)


def test_a_mosaic_with_no_memory_for_its_cells_is_still_stored(harness):
    frames = np.tile(expose(BAYER), (10, 1, 1))  # 0.88 MiB
    daemon = harness.daemon(metric="gradient", memory_mib=1, frames=4).start()
    event = daemon.sender().store(frames)
    assert "memory_mib has no room for its cells" in event["reason"]
    check_stored(event, frames, daemon.root)


def test_a_larger_pattern_is_stored_unranked_with_the_cause(harness):
    daemon = harness.daemon().start()
    given = [(expose(gains), {}) for gains in LARGE.values()] + [(expose(), {"BAYERPAT": XTRANS})]
    for frames, cards in given:
        event = daemon.sender().store(frames, cards=cards)
        assert (event["counts"]["unranked"], "X-Trans" in event["reason"]) == (4, True)
        check_stored(event, frames, daemon.root)
        harness.write_fits("a.fits", frames, **cards)
        assert "X-Trans" in harness.lucky("rank", "a.fits", status=1).stderr
    assert "X-Trans" in harness.lucky("denoise", "a.fits", "b", "--method=wavelet", status=1).stderr


DARK = 800 + RANDOM.gamma(1, 40, SHAPE) + 2000 * (RANDOM.random(SHAPE) < 0.005)
FLAT = RANDOM.normal(1, 0.02, SHAPE) * np.linspace(0.6, 1, SHAPE[1])
RAW = expose(FLAT, DARK)


def takes(image, count, noise=5):
    return RANDOM.normal(image, noise, (count, *SHAPE))


@pytest.mark.parametrize(
    ("frames", "dark", "expected_text"),
    [
        (RAW, DARK / 65535, "hot pixels are 6"),
        (expose(1, 900), takes(900, 1)[0] / 65535, "scaled from 0 to 1"),
        (RAW // 256, DARK, "another bit depth"),
        (RAW + 20000, DARK * 16, "hot pixels are 0.06"),
        (RAW * 8, np.round(DARK / 32), "hot pixels are 2"),
        (expose(0.01, 0), DARK, "subtracted already"),
    ],
)
def test_a_dark_of_another_scale_is_refused(harness, frames, dark, expected_text):
    harness.write_fits("a.fits", frames)
    harness.write_fits("dark.fits", dark)
    (event,) = harness.lucky_events("rank", "a.fits", "--set=dark=dark.fits", status=1)
    assert (event["counts"]["unranked"], expected_text in event["reason"]) == (4, True), event[
        "reason"
    ]


def test_a_dark_that_is_merely_imperfect_is_used(harness):
    frames = RAW.copy()
    frames[0] //= 50  # a broken frame does not decide
    frames[:, :30] = 0  # nor does a blanked border
    harness.write_fits("a.fits", frames)
    for dark in (DARK * 1.1, 800 + (DARK - 800) / 10, takes(DARK, 1, 100)[0], DARK - 840, 0 * DARK):
        harness.write_fits("dark.fits", dark)
        (event,) = harness.lucky_events("rank", "a.fits", *PLAIN, "--set=dark=dark.fits")
        check_ranking(event, frames - dark, "gradient")


def test_the_daemon_stores_every_frame_that_its_dark_does_not_fit(harness):
    harness.write_fits("dark.fits", DARK)
    daemon = harness.daemon(metric="gradient", dark=harness.folder / "dark.fits").start()
    event = daemon.sender().store(RAW // 16)
    assert (set(column(event, "verdict")), "dark" in event["reason"]) == ({"unranked"}, True)
    check_stored(event, RAW // 16, daemon.root)
    check_ranking(daemon.sender().store(RAW), RAW - DARK, "gradient")


def test_the_stack_refuses_a_dark_that_came_after_the_ranking(harness):
    harness.write_fits("dark.fits", DARK * 16)
    daemon = harness.daemon(metric="gradient", screen=False, post=["stack"])
    daemon.settings["output"]["min_free_mib"] = 10**9  # so the stack stays in the backlog
    daemon.start().sender().store(RAW)
    daemon.settings["output"]["min_free_mib"] = 0
    daemon.settings["dark"] = harness.folder / "dark.fits"
    daemon.restart().wait_for_log("the dark does not fit")
    assert not list(daemon.root.glob("stacked/**/*.fits"))


def test_outlier_frames_of_a_dark_or_flat_are_left_out(harness):
    darks = takes(DARK, 9)
    flats = takes(FLAT * 9000, 6, 50) * np.linspace(0.8, 1.2, 6)[:, None, None]
    darks[0], darks[3], darks[8, :9], flats[2], flats[5] = 65535, np.nan, 0, 65535, 0
    for name, pixels in {"a": RAW, "dark": darks, "flat": flats}.items():
        harness.write_fits(f"{name}.fits", pixels)
    args = ["rank", "a.fits", *PLAIN, "--json", "--set=dark=dark.fits", "--set=flat=flat.fits"]
    result = harness.lucky(*args)
    dark, flat = np.delete(darks, [0, 3, 8], 0).mean(0), np.delete(flats, [2, 5], 0).mean(0)
    check_ranking(
        *harness.parse_lines(result.stdout), (RAW - dark) / flat * flat.mean(), "gradient"
    )
    assert "3 of its 9 frames are unlike the rest" in result.stderr

    harness.write_fits("dark.fits", darks[:2])
    assert "remove the wrong one" in harness.lucky(*args, status=2).stderr


EVEN_DARK = RANDOM.normal(900, 20, SHAPE)  # with no hot pixels


@pytest.mark.parametrize(
    ("dark", "share", "scale"),
    [(DARK, 1, 1), (DARK, 1, 1 / 7000), (DARK, 0, 1), (EVEN_DARK, 1, 1), (EVEN_DARK, 0, 1)],
)
def test_a_flat_that_still_holds_its_dark_is_freed_of_it(harness, dark, share, scale):
    frames = expose(FLAT, dark)
    harness.write_fits("a.fits", frames)
    harness.write_fits("dark.fits", dark)
    harness.write_fits("flat.fits", (8000 * FLAT + share * dark) * scale)
    args = ["rank", "a.fits", *PLAIN, "--json", "--set=dark=dark.fits"]
    result = harness.lucky(*args, "--set=flat=flat.fits")
    scores = column(*harness.parse_lines(result.stdout), "score")
    right = reference.gradient((frames - dark) / FLAT * FLAT.mean())
    assert scores == pytest.approx(right, rel=2e-3)
    assert ("still holds" in result.stderr) == bool(share)
    assert "no light" in harness.lucky(*args, "--set=flat=dark.fits", status=2).stderr
