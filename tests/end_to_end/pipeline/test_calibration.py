"""A dark, a flat, a mask and a saturation level change the scores and never the stored pixels."""

import shutil

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, column, read_manifest
from support.harness import alarms_besides_disk
from support.reference import TOLERANCES, make_burst

pytestmark = pytest.mark.threads

RNG = np.random.default_rng(4)
SHAPE = (48, 64)
DARKS = RNG.integers(90, 300, (3, *SHAPE)).astype("uint16")
FLAT = RNG.normal(7000, 300, SHAPE).astype("float32")
FLAT[5, 6:9] = 0, np.nan, 100  # dead, unknown, and too faint to trust
MASK = (RNG.random(SHAPE) < 0.01).astype("uint8")
FRAMES = (make_burst(6, SHAPE) // 4 * np.nan_to_num(FLAT / 7000) + DARKS[0]).astype("uint16")
SATURATION = 14000


@pytest.fixture
def files(harness):
    paths = {name: harness.folder / f"my {name} [1].fits" for name in ("dark", "flat", "mask")}
    for path, pixels in zip(paths.values(), (DARKS, FLAT, MASK), strict=True):
        fits.writeto(path, pixels)
    return paths


def calibrated(names):
    frames = FRAMES.astype("float64")
    masked = MASK.astype(bool) if "mask" in names else np.zeros(SHAPE, bool)
    if "dark" in names:
        frames -= DARKS.mean(axis=0)
    if "flat" in names:
        flat = FLAT / FLAT[(FLAT > 0) & ~masked].mean(dtype="float64")
        frames /= np.where(flat >= 0.05, flat, np.nan)
    missing = masked | ((FRAMES >= SATURATION) if "saturation" in names else False)
    return np.where(missing, np.nan, frames)


@pytest.mark.parametrize("metric", TOLERANCES)
@pytest.mark.parametrize(
    "names", ["dark", "flat", "mask", "saturation", "dark flat mask saturation"]
)
def test_scores_are_those_of_the_calibrated_frames(harness, files, metric, names):
    assert (FRAMES >= SATURATION).any()
    given = {name: (files | {"saturation": SATURATION})[name] for name in names.split()}
    region = [3, 5, 40, 50]
    daemon = harness.daemon(metric=metric, region=region, **given).start()
    event = daemon.sender().store(FRAMES)
    check_ranking(event, calibrated(given), metric, region=region)
    check_stored(event, FRAMES, daemon.root)
    settings = read_manifest(event, daemon.root)[1]["settings"]
    assert {name: str(settings[name]) for name in files if name in given} == {
        name: str(files[name]) for name in files if name in given
    }


def test_lucky_calibrates_too_and_fails_for_other_frames(harness, files):
    fits.writeto(harness.folder / "cube.fits", FRAMES)
    fits.writeto(harness.folder / "other.fits", FRAMES[:, :40])
    args = ["--metric", "gradient", "--set", f"flat={files['flat']}"]
    first, second = harness.lucky_events("rank", "cube.fits", "other.fits", *args, status=1)
    check_ranking(first, calibrated(["flat"]), "gradient")
    assert "48 x 64 pixels, and a frame of 40 x 64" in second["reason"]


def test_frames_of_another_shape_are_stored_unranked(harness, files):
    daemon = harness.daemon([{}, {"name": "plain", "dark": ""}], dark=files["dark"]).start()
    event = daemon.sender().store(FRAMES[:, :40])
    assert (set(column(event, "verdict")), "dark" in event["reason"]) == ({"unranked"}, True)
    check_stored(event, FRAMES[:, :40], daemon.root)
    assert daemon.sender("plain").store(FRAMES[:, :40])["counts"]["good"] == 4


@pytest.mark.parametrize(
    ("name", "pixels", "expected_text"),
    [
        ("dark", None, "No such file"),
        ("dark", np.full(SHAPE, np.nan), "none of its pixels has a value"),
        ("flat", np.zeros(SHAPE), "none of its pixels is above 0"),
        ("flat", np.ones((4, 4)), "4 x 4 pixels, and the other calibration files 48 x 64"),
        ("mask", np.ones(SHAPE), "masks every pixel"),
    ],
)
def test_check_names_a_wrong_file_and_its_line(harness, files, name, pixels, expected_text):
    files[name].unlink()
    if pixels is not None:
        fits.writeto(files[name], pixels)
    daemon = harness.daemon(**files)
    lines = daemon.config.read_text().splitlines()
    line = 1 + next(i for i, text in enumerate(lines) if text.startswith(name))
    message = harness.luckyd("--config", daemon.config, "--check", status=2).stderr
    assert message.startswith(f"{daemon.config}:{line}: {name} {files[name]}: ")
    assert expected_text in message


def test_check_compares_the_files_with_the_listed_shapes(harness, files):
    daemon = harness.daemon(shapes=[[50, 64]], **files)
    message = harness.luckyd("--config", daemon.config, "--check", status=2).stderr
    assert "48 x 64 pixels, and a frame of 50 x 64" in message


def test_a_reload_reads_a_file_that_changed_and_keeps_one_that_broke(harness, files):
    fits.writeto(files["flat"], np.ones(SHAPE), overwrite=True)
    daemon = harness.daemon(metric="gradient", flat=files["flat"]).start()
    sender = daemon.sender()
    check_ranking(sender.store(FRAMES), FRAMES, "gradient")
    fits.writeto(files["flat"], FLAT, overwrite=True)
    daemon.ask("reload")
    check_ranking(sender.store(FRAMES), calibrated(["flat"]), "gradient")
    files["flat"].write_bytes(files["flat"].read_bytes()[:4000])
    daemon.ask("reload", "refused")
    assert str(files["flat"]) in alarms_besides_disk(daemon.status())["settings"]
    check_ranking(sender.store(FRAMES), calibrated(["flat"]), "gradient")


def test_a_burst_keeps_its_calibration_when_the_files_change(harness, files):
    """The stack is blocked until after a restart, by a file in the place of its folder."""
    daemon = harness.daemon(post=["stack"], **files).start()
    events = daemon.subscriber()
    first = daemon.sender().store(FRAMES)
    record = first["calibration"]
    assert {name: record[name] for name in files} == {name: str(files[name]) for name in files}
    (path,) = events.next("processed")["paths"]
    expected = fits.getdata(path)
    stacked = daemon.root / "stacked"
    shutil.rmtree(stacked)
    stacked.touch()
    assert daemon.sender().store(FRAMES)["calibration"] == record
    daemon.stop()

    fits.writeto(files["flat"], np.ones(SHAPE), overwrite=True)
    (copy,) = daemon.root.glob(f"calibration/camera/applied/{record['digest']}.fits")
    saved = copy.read_bytes()
    fits.writeto(copy, np.ones((2, *SHAPE), "float32"), overwrite=True)
    stacked.unlink()
    assert str(copy) in harness.lucky("verify", daemon.root, status=1).stdout
    daemon.start().wait_for_log(f"{copy}: its pixels have changed")
    events = daemon.subscriber()
    copy.write_bytes(saved)
    (path,) = events.next("processed")["paths"]
    np.testing.assert_array_equal(fits.getdata(path), expected)
    assert daemon.sender().store(FRAMES)["calibration"]["digest"] != record["digest"]
    assert daemon.sender().store(FRAMES, kind="dark")["calibration"] is None
