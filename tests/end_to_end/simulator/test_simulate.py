"""`lucky simulate`: its files, cards, scenes from files, glitches and refusals."""

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, column
from support.reference import PIXEL_TYPES
from support.simulated import CLEAN, QUIET, correlation, scene_of, simulate

pytestmark = pytest.mark.numerical

SMALL = ("--size", "65x48", "--frames", 4)
EVERYTHING = "--preset sensor --patch 40 --evolve 9 --flare 0.1 --jitter 2 --glitches 0.7"


@pytest.mark.parametrize("dtype", PIXEL_TYPES)
def test_a_cube_of_any_type_is_valid_and_can_be_ranked(harness, dtype):
    harness.lucky("simulate", "new.fits", *SMALL, "--bursts", 2, "--type", dtype)
    with fits.open(harness.folder / "new.fits") as hdus:
        assert (hdus["TRUTH"].verify_checksum(), len(hdus["TRUTH"].data)) == (1, 8)
        frames = hdus[0].data
        assert (frames.shape, frames.dtype.name) == ((8, 48, 65), dtype)
        assert len({frame.tobytes() for frame in frames}) == 8
        assert correlation(frames, simulate(harness, "--size 65x48 --frames 8")[0]) > 0.99
    check_fitsverify([harness.folder / "new.fits"])
    events = harness.lucky_events("rank", "new.fits", "--frames", 4)
    assert [event["counts"]["expected"] for event in events] == [4, 4]


def test_simulate_follows_its_seed_and_overwrites_nothing(harness):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        harness.lucky("simulate", name, *SMALL, *EVERYTHING.split(), "--seed", seed)
    assert "exists" in harness.lucky("simulate", "a", *SMALL, "--seed", 2, status=1).stderr
    a, b, c = ((harness.folder / name).read_bytes() for name in "abc")
    assert a == b != c

    (harness.folder / "mask.fits").write_text("mine")
    assert (
        "mask.fits exists" in harness.lucky("simulate", "d", "--calibration", ".", status=1).stderr
    )
    assert (harness.folder / "mask.fits").read_text() == "mine"
    assert not (harness.folder / "dark.fits").exists()


@pytest.mark.parametrize("size", ["1", "2x301", "1100x3"])
@pytest.mark.parametrize("scene", ["granulation", "spots", "disk", "limb"])
def test_every_effect_works_at_any_size(harness, scene, size):
    line = f"{EVERYTHING} --scene {scene} --size {size} --seeing 2 --frames 6 --type float32"
    frames, truth = simulate(harness, line)
    assert np.isfinite(frames).all()
    assert np.all((truth["STREHL"] > 0) & (truth["STREHL"] < 1))


@pytest.mark.parametrize("size", ["1", "2x301"])
@pytest.mark.parametrize("scene", ["spots", "star", "binary", "stars", "planet"])
def test_shading_drift_and_correction_work_with_every_effect(harness, scene, size):
    more = "--dust 9 --mottle 0.2 --fringes 0.5 --field-stop 3 --drift 30 --correction 1"
    line = f"{EVERYTHING} {more} --scene {scene} --size {size} --frames 3 --type float32"
    frames, truth = simulate(harness, line)
    assert np.isfinite(frames).all()
    assert np.all((truth["STREHL"] > 0) & (truth["STREHL"] < 1))


def test_a_loop_uses_its_frames_in_turn(harness):
    frames, truth = simulate(harness, "--size 32 --frames 3")
    looped, looped_truth = simulate(harness, "--size 32 --frames 4 --bursts 2 --loop 3")
    assert np.array_equal(looped, frames[np.arange(8) % 3])
    assert np.array_equal(looped_truth["STREHL"], truth["STREHL"][np.arange(8) % 3])


@pytest.mark.parametrize("metric", ["gradient", "spectral_ratio"])
def test_sent_frames_carry_the_truth_and_the_ranking_agrees_with_it(harness, daemon, metric):
    line = "--size 256 --frames 30 --seeing 3 --glitches 0.1 --glitch saturated"
    frames, truth = simulate(harness, line)
    (event,) = harness.lucky_events("simulate", daemon.channel(metric)["endpoint"], *line.split())
    paths = column(event, "path")
    headers = [fits.getheader(path) for path in paths]
    assert np.array_equal([fits.getdata(path) for path in paths], frames)
    assert [header["SIMGLTCH"] for header in headers] == list(truth["GLITCH"])
    cards = ["SIMSTREH", "SIMDR0", "SIMDX", "SIMDY", "SIMTRANS"]
    for card, name in zip(cards, truth.names, strict=False):
        assert [header[card] for header in headers] == pytest.approx(truth[name], abs=1e-6)
    intact = truth["GLITCH"] == "none"
    scores = np.array(column(event, "score"))[intact].astype(float)
    assert correlation(scores, truth["STREHL"][intact]) > 0.8


def test_a_scene_file_shows_its_middle_and_then_its_mirror_image(harness):
    y, x = np.mgrid[:120, :160]
    picture = 100 + 10 * np.cos((y + 0.5) * np.pi / 40) + 20 * np.cos((x + 0.5) * np.pi / 160)
    line = f"{scene_of(harness, picture)} {CLEAN} --seeing 0 --frames 1"
    (frame,), _ = simulate(harness, f"{line} --size 60x200")
    expected = np.pad(picture, ((40, 40), (0, 0)), "symmetric")[:, 50:110] / 100 * QUIET
    assert np.allclose(frame, expected, rtol=0.01)


def test_missing_pixels_round_a_disk_are_sky(harness):
    y, x = np.mgrid[-20:20, -20:20]
    scene = scene_of(harness, np.where(np.hypot(y, x) < 15, 7.0, np.nan))
    (frame,), _ = simulate(harness, f"{scene} {CLEAN} --seeing 0 --frames 1 --size 128")
    assert frame.sum() / QUIET == pytest.approx(np.sum(np.hypot(y, x) < 15), rel=0.001)


def is_torn(frame, intact):
    (rows,) = np.nonzero(np.any(frame != intact, axis=1))
    return 0 < len(rows) <= 0.76 * len(frame) and np.ptp(rows) == len(rows) - 1


def is_off_target(frame, intact):
    return np.mean(frame < 0.5 * intact) > 0.15 or correlation(frame, intact) < 0.6


SIGNS = {
    "none": np.array_equal,
    "blank": lambda frame, _: frame.max() < 125,
    "saturated": lambda frame, _: np.mean(frame == 65535) > 0.99,
    "torn": is_torn,
    "dim": lambda frame, intact: 0.029 < (frame.mean() - 100) / (intact.mean() - 100) < 0.201,
    "off target": is_off_target,
}


@pytest.mark.parametrize("scene", ["granulation", "disk", "limb"])
def test_each_glitch_is_what_it_says_and_changes_no_other_frame(harness, scene):
    line = f"--scene {scene} --size 160x128 --seeing 2 --frames 10 --bursts 20"
    intact, _ = simulate(harness, line)
    frames, truth = simulate(harness, f"{line} --glitches 0.5")
    assert set(truth["GLITCH"]) == {*SIGNS, "frozen"}
    assert np.mean(truth["GLITCH"] == "none") == pytest.approx(0.5, abs=0.1)
    for i, kind in enumerate(truth["GLITCH"]):
        if kind == "frozen":
            assert i % 10 > 0
            assert np.array_equal(frames[i], intact[i - 1])
            assert truth["STREHL"][i] == truth["STREHL"][i - 1]
        else:
            assert SIGNS[kind](frames[i], intact[i]), f"frame {i} is not {kind}"


def test_glitches_can_be_chosen(harness):
    _, truth = simulate(
        harness, "--size 8 --frames 30 --glitches 1 --glitch off-target --glitch dim"
    )
    assert set(truth["GLITCH"]) == {"off target", "dim"}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("--seeing 31", 2, "--seeing"),
        ("--sampling nan", 2, "--sampling"),
        ("--patch 5", 2, "--patch"),
        ("--preset dusk", 2, "faint"),
        ("--glitches 0.1 --glitch none", 2, "torn"),
        ("--glitch torn", 2, "--glitches"),
        ("--dust 0.5", 2, "--dust"),
        ("--field-stop 0.01", 2, "--field-stop"),
        ("--correction 1.1", 2, "--correction"),
        ("--scene granules", 2, "granulation"),
        ("--scene notes.txt", 1, "notes.txt: not a FITS file"),
        ("--scene scene.fits", 1, "no light"),
        ("--scene disk --size 16384", 1, "limit"),
    ],
)
def test_what_cannot_be_simulated_is_refused(harness, line, status, cause):
    scene_of(harness, np.array([[0, -1], [np.nan, np.inf]]))
    (harness.folder / "notes.txt").write_text("no picture")
    assert cause in harness.lucky("simulate", "new.fits", *line.split(), status=status).stderr
    assert not list(harness.folder.glob("new.fits*"))


@pytest.mark.parametrize("scene", ["spots", "stars"])
def test_a_perfect_frame_shows_the_same_scene_without_air_noise_or_flaws(harness, scene):
    burst = f"--scene {scene} --size 64 --frames 2 --type float32 --jitter 3"
    flawed = f"{burst} --seeing 3 --dust 5 --pattern 0.1 --cloud 0.5 --glitches 1"
    perfect, truth = simulate(harness, f"{flawed} --perfect")
    np.testing.assert_array_equal(perfect[0], perfect[1])
    assert list(truth["STREHL"]) == pytest.approx([1, 1], abs=1e-3)

    frames, truth = simulate(harness, f"{burst} --seeing 3 --correction 1 --r0-spread 0")
    shift = [round(truth[name][0]) for name in ("SHIFT_Y", "SHIFT_X")]
    seen, expected = frames[0][8:-8, 8:-8], np.roll(perfect[0], shift, (0, 1))[8:-8, 8:-8]
    assert correlation(seen, expected) > 0.85
    assert seen.mean() == pytest.approx(expected.mean(), rel=0.05)
