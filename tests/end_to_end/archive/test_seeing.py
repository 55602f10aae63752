"""The seeing of stored bursts, against the simulator's truth, and where it must be withheld."""

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify, read_manifest
from support.simulated import simulate

UNKNOWN = {"r0_cm": None, "d_over_r0": None, "lambda_over_r0_px": None}
# lambda / D is 2 pixels, which is the simulator's default.
TELESCOPE = {"aperture_m": 1, "wavelength_nm": 700, "pixel_arcsec": 0.0722}
SMALL = "--size 160x160 --frames 60"
CORRECTED = "--seeing 8 --correction 0.85"


def settings_for(sampling=2, **more):
    telescope = TELESCOPE | {"pixel_arcsec": 0.1444 / sampling} | more
    return [f"--set=telescope.{name}={value}" for name, value in telescope.items()]


def burst(harness, options):
    """The frames, and the D/r0 of their mean phase variance."""
    frames, truth = simulate(harness, f"{SMALL} {options}")
    return frames.astype(np.uint16), np.mean(truth["D_OVER_R0"] ** (5 / 3)) ** (3 / 5)


def select(harness, frames, *args, **cards):
    harness.write_fits("in.fits", frames, **cards)
    (event, *_) = harness.lucky_events("select", "in.fits", "--frames", 0, "--out", "out", *args)
    return event["seeing"]


@pytest.fixture(scope="module")
def bursts(module_harness):
    """Granulation in good and in bad seeing."""
    return [burst(module_harness, f"--seeing {seeing} --seed 4") for seeing in (4, 9)]


@pytest.fixture(scope="module")
def residual(module_harness):
    """The seeing behind adaptive optics, on a perfect sensor."""
    return select(module_harness, burst(module_harness, CORRECTED)[0], *settings_for())


@pytest.fixture(scope="module")
def daemon(module_harness):
    channels = [
        {"name": "set", "telescope": TELESCOPE},
        {"name": "cards", "telescope": {"aperture_m": 1}},
        {"name": "follower", "follow": "set", "telescope": TELESCOPE},
        {"name": "dry", "dry_run": True},
    ]
    return module_harness.daemon(channels, memory_mib=96).start()


@pytest.mark.parametrize(
    ("options", "telescope"),
    [
        ("--scene spots --seeing 12", {}),
        ("--scene star --seeing 6 --obstruction 0.4 --electrons 40000", {"obstruction": 0.4}),
        ("--scene limb --seeing 8 --sampling 1", {"sampling": 1}),
        ("--scene planet --seeing 6 --sampling 5 --size 256x256 --drift 40", {"sampling": 5}),
        ("--seeing 6 --size 64x64 --frames 400", {}),
        # The tiles' centres read so wide a blur too low.
        (
            "--scene star --seeing 10 --sampling 2.5 --electrons 40000 --size 256x256 --seed 23",
            {"sampling": 2.5},
        ),
        # Too blurred to rank.
        ("--seeing 15 --sampling 2.5 --electrons 1000 --size 256x256 --seed 21", {"sampling": 2.5}),
        ("--seeing 6 --preset cloud --glitches 0.1", {}),
    ],
)
def test_d_over_r0_is_the_simulators(harness, options, telescope):
    frames, truth = burst(harness, options)
    seeing = select(harness, frames, *settings_for(**telescope))
    assert seeing["d_over_r0"] == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize(
    "flaws",
    [
        "--pattern 0.03 --hot-pixels 0.002",
        "--dust 12 --mottle 0.02 --fringes 0.03",
        "--field-stop 0.9 --size 256x256",
    ],
)
def test_an_uncalibrated_sensor_does_not_pass_for_good_seeing(harness, flaws):
    frames, truth = burst(harness, f"--seeing 8 {flaws}")
    assert select(harness, frames, *settings_for())["d_over_r0"] == pytest.approx(truth, rel=0.12)


@pytest.mark.parametrize("flaws", ["--pattern 0.02", "--mottle 0.04", "--dust 6"])
def test_nor_does_it_where_adaptive_optics_holds_the_scene_still(harness, residual, flaws):
    seeing = select(harness, burst(harness, f"{CORRECTED} {flaws}")[0], *settings_for())
    assert seeing == UNKNOWN or seeing["d_over_r0"] > 0.9 * residual["d_over_r0"]


def test_with_a_calibration_the_residual_seeing_is_given(harness, residual):
    assert 2 < residual["d_over_r0"] < 4
    frames, _ = burst(
        harness, f"{CORRECTED} --mottle 0.04 --hot-pixels 0.002 --calibration masters"
    )
    masters = [f"--set={name}=masters/{name}.fits" for name in ("dark", "flat", "mask")]
    assert select(harness, frames, *settings_for(), *masters) == pytest.approx(residual, rel=0.05)


def test_bayer_frames_give_the_seeing_in_their_own_pixels(harness):
    frames, truth = burst(harness, "--seeing 6 --sampling 4 --size 256x256 --bias 0")
    frames = (frames * np.tile([[0.5, 1], [1, 0.3]], (128, 128))).astype(np.uint16)
    seeing = select(harness, frames, *settings_for(4), BAYERPAT="RGGB")
    assert seeing["d_over_r0"] == pytest.approx(truth, rel=0.1)
    assert seeing["lambda_over_r0_px"] == pytest.approx(4 * truth, rel=0.1)


def test_stored_and_the_manifest_have_it_and_ranked_does_not_wait(daemon, bursts):
    frames, truth = bursts[1]
    events = daemon.subscriber()
    stored = daemon.sender("set").store(frames)
    d_over_r0 = stored["seeing"]["d_over_r0"]
    assert d_over_r0 == pytest.approx(truth, rel=0.1)
    r0_cm = 100 / d_over_r0 * (500 / 700) ** 1.2
    expected = {"r0_cm": r0_cm, "d_over_r0": d_over_r0, "lambda_over_r0_px": 2 * d_over_r0}
    assert stored["seeing"] == pytest.approx(expected, rel=2e-3)
    assert read_manifest(stored, daemon.root)[1]["seeing"] == stored["seeing"]
    assert "seeing" not in events.next("ranked")

    followed = daemon.sender("follower").store(frames, burst=stored["burst"])
    assert followed["follow"]["followed"]
    assert followed["seeing"] == pytest.approx(stored["seeing"], rel=0.02)


@pytest.mark.parametrize("channel", ["cards", "dry"])
def test_without_a_whole_telescope_only_pixels_are_given(daemon, bursts, channel):
    frames, truth = bursts[1]
    seeing = daemon.sender(channel).store(frames, cards={"WAVELNTH": 700})["seeing"]
    assert seeing == UNKNOWN | {"lambda_over_r0_px": pytest.approx(2 * truth, rel=0.1)}


def test_each_group_has_its_own_wavelength_and_seeing(daemon, bursts):
    sender = daemon.sender("cards")
    (red, red_truth), (blue, blue_truth) = bursts
    series = [(700, frame) for frame in red] + [(690, frame) for frame in blue] + [(500, red[0])]
    for index, (wavelength, frame) in enumerate(series):
        cards = {"WAVELNTH": wavelength, "WAVEUNIT": -9, "PIXSCALE": [0.0722, "[arcsec]"]}
        sender.send_frame(frame, burst="scan", index=index, count=len(series), cards=cards)
    stored = sender.reply("stored")
    first, second, third = (group["seeing"] for group in stored["groups"])
    assert first["d_over_r0"] == pytest.approx(red_truth, rel=0.1)
    assert second["d_over_r0"] == pytest.approx(blue_truth, rel=0.1)
    assert second["r0_cm"] * second["d_over_r0"] == pytest.approx(100 * (500 / 690) ** 1.2, 2e-3)
    assert (third, stored["seeing"]) == (UNKNOWN, second)


def test_it_is_withheld_where_it_would_mean_nothing(daemon, bursts):
    frames, _ = bursts[0]
    random = np.random.default_rng(3)
    flat = 1 + 0.02 * random.normal(size=frames.shape[1:])
    flat[60:68, 90:98] = 0.5
    cases = {
        "dark": (frames, "dark"),
        "flat": (frames, "flat"),
        "few frames": (frames[:19], "science"),
        "blank": (frames * 0, "science"),
        "noise": (random.poisson(1000, frames.shape), "science"),
        "sensor alone": (random.poisson(5000 * flat, frames.shape), "science"),
        "faint": (random.poisson(frames / 10000), "science"),
    }
    sender = daemon.sender("set")
    for name, (pixels, kind) in cases.items():
        assert sender.store(pixels.astype(np.uint16), kind=kind)["seeing"] == UNKNOWN, name


def test_products_have_it_in_their_headers(harness, bursts):
    frames, _ = bursts[0]
    stages = ["--set=post=stack,wavelet", "--set=keep_count=2"]
    seeing = select(harness, frames, *settings_for(), *stages)
    paths = [*harness.folder.glob("out/stacked/**/*.fits")]
    paths += harness.folder.glob("out/denoised/**/*.fits")
    assert len(paths) == 3
    check_fitsverify(paths)
    for header in map(fits.getheader, paths):
        assert [header[name] for name in ("SEER0", "SEEDR0", "SEELR0")] == list(seeing.values())
        assert header["ATMOS_R0"] == pytest.approx(seeing["r0_cm"] / 100)


def test_lucky_refuses_an_impossible_telescope(harness):
    result = harness.lucky("rank", "in.fits", *settings_for(pixel_arcsec=6.5), status=2)
    assert "pixel_arcsec = 6.5 make the diffraction limit" in result.stderr
