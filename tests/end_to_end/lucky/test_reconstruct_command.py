"""`lucky reconstruct`: its inputs, what it prints, and its errors."""

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_fitsverify
from support.products import FRAMES, GOOD

TELESCOPE = [
    f"--set=telescope.{each}"
    for each in ("aperture_m=0.5", "wavelength_nm=500", "pixel_arcsec=0.1031")
]


def image(harness, name="out.fits"):
    return fits.getdata(harness.folder / name, memmap=False)


def write_frames(harness, frames, filters="a" * 6):
    (harness.folder / "in").mkdir()
    for index, pixels in enumerate(frames):
        harness.write_fits(f"in/{index}.fits", pixels, FILTER=filters[index])


def test_it_prints_the_seeing_that_is_in_the_header(harness):
    harness.lucky("simulate", "in.fits", "--size=160", "--frames=40", "--seeing=5", "--r0-spread=0")
    (result,) = harness.lucky_events("reconstruct", "in.fits", "out.fits", *TELESCOPE)
    assert (result["path"], result["frames"], result["group"]) == ("out.fits", 40, None)
    assert (result["cutoff"], result["cutoff_guessed"]) == (pytest.approx(0.5, rel=1e-3), False)
    assert result["seeing"] == pytest.approx(
        {"r0_cm": 10, "d_over_r0": 5, "lambda_over_r0_px": 10}, rel=0.2
    )
    assert fits.getval(harness.folder / "out.fits", "SEER0") == pytest.approx(
        result["seeing"]["r0_cm"]
    )
    check_fitsverify([harness.folder / "out.fits"])

    line = harness.lucky("reconstruct", "in.fits", "text.fits", *TELESCOPE).stdout
    assert "guessed" not in line
    assert line.startswith(f"text.fits: 40 frames; r0 {result['seeing']['r0_cm']:.1f} cm at 500 nm")


def test_a_cube_a_folder_and_the_stage_give_one_image_whatever_the_burst_length(harness):
    harness.write_fits("cube.fits", FRAMES)
    write_frames(harness, FRAMES)
    (harness.folder / "short.conf").write_text("frames = 2; keep = 0.1;")
    line = harness.lucky("reconstruct", "cube.fits", "out.fits").stdout
    assert ("6 frames; seeing unknown" in line, "guessed" in line) == (True, True)
    harness.lucky("reconstruct", "in", "folder.fits", "--config", "short.conf")
    harness.lucky("select", "in", "--out", "archive", "--set=post=reconstruct")
    (stage,) = harness.folder.glob("archive/reconstructed/*/*/*.fits")
    for other in "folder.fits", stage:
        np.testing.assert_array_equal(image(harness, other), image(harness))


def test_a_guessed_cutoff_names_the_settings_that_are_missing(harness):
    harness.write_fits("in.fits", FRAMES, WAVELNTH=500, WAVEUNIT=-9)
    line = harness.lucky("reconstruct", "in.fits", "out.fits", TELESCOPE[0]).stdout
    assert line.endswith(", guessed for lack of telescope.pixel_arcsec\n")


def test_frames_are_screened_and_calibrated(harness):
    dark = np.random.default_rng(0).integers(0, 200, FRAMES.shape[1:]).astype("uint16")
    frames = FRAMES + dark
    frames[1] = dark
    harness.write_fits("dark.fits", dark)
    harness.write_fits("raw.fits", frames)
    harness.write_fits("clean.fits", np.delete(FRAMES, 1, 0))
    result = harness.lucky(
        "reconstruct", "raw.fits", "out.fits", "--set=dark=dark.fits", *TELESCOPE
    )
    assert "1 of 6 frames are invalid" in result.stderr
    harness.lucky("reconstruct", "clean.fits", "expected.fits", *TELESCOPE)
    expected = image(harness, "expected.fits")
    assert np.nanstd(image(harness) - expected) < 0.05 * np.nanstd(expected)
    header = fits.getheader(harness.folder / "out.fits")
    found = [header[name] for name in ("NCOMBINE", "STKCALIB", "STKDARK", "PRSTEP1")]
    assert found == [5, True, "dark.fits", "DARK-SUBTRACTION"]


def test_each_group_gets_a_file(harness):
    write_frames(harness, FRAMES, "ababab")
    results = harness.lucky_events("reconstruct", "in", "out.fits")
    found = [(each["path"], each["group"], each["frames"]) for each in results]
    assert found == [("out+g0.fits", 0, 3), ("out+g1.fits", 1, 3)]
    assert [fits.getval(harness.folder / path, "FILTER") for path, _, _ in found] == ["a", "b"]


def test_one_frame_comes_back_as_it_is(harness):
    harness.write_fits("in.fits", FRAMES[GOOD[0]])
    harness.lucky("reconstruct", "in.fits", "out.fits")
    np.testing.assert_allclose(image(harness), FRAMES[GOOD[0]], rtol=1e-3)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("cube.fits blank.fits", 1, "blank.fits exists already"),
        ("cube.fits taken.fits", 1, "by way of taken.fits.part"),
        ("absent.fits nowhere/out.fits", 1, "cannot create nowhere/out.fits: No such file"),
        ("absent.fits out.fits", 1, "absent.fits"),
        ("cube.fits blank.fits out.fits", 1, "starts a second sequence"),
        ("blank.fits out.fits", 1, "no frame to reconstruct"),
        ("long.fits out.fits", 1, "has 10001 frames, and a burst may have 10000"),
        ("cube.fits out.fits --set=dark=small.fits", 1, "another shape"),
        ("cube.fits out.fits --set=telescope.aperture_m=-1", 2, "telescope.aperture_m"),
        ("cube.fits", 2, "IN... OUT"),
    ],
)
def test_bad_input_gets_an_error_and_changes_no_file(harness, args, status, message):
    harness.write_fits("cube.fits", FRAMES)
    harness.write_fits("taken.fits.part", FRAMES)
    harness.write_fits("blank.fits", np.zeros_like(FRAMES))
    harness.write_fits("long.fits", np.ones((10001, 2, 2), "uint8"))
    harness.write_fits("small.fits", np.ones((8, 8), "uint16"))
    before = {path: path.read_bytes() for path in harness.folder.iterdir()}
    assert message in harness.lucky("reconstruct", *args.split(), status=status).stderr
    assert {path: path.read_bytes() for path in harness.folder.iterdir()} == before


def test_the_cpu_finishes_what_the_gpu_cannot(harness, faulty_gpu):
    fault_folder, env = faulty_gpu
    harness.write_fits("cube.fits", FRAMES)
    harness.lucky("reconstruct", "cube.fits", "gpu.fits", "--backend", "cuda", env=env)
    (fault_folder / "post.fails").touch()
    result = harness.lucky("reconstruct", "cube.fits", "out.fits", "--backend", "cuda", env=env)
    assert "ran on the CPU: post fell off the bus" in result.stderr
    np.testing.assert_array_equal(image(harness), image(harness, "gpu.fits"))
