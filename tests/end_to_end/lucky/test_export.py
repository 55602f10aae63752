"""What `lucky export` writes, as astropy, fitsverify, Pillow and a plain SER reader see it."""

import re
import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from support.checks import check_fitsverify, indices
from support.observed_day import DAY, FRAMES, everything, manifests, observe
from support.sensor import FLAT, HOT, dark


def read_ser(path):
    """Follows version 3 of the specification, but for its byte-order flag, as real programs do."""
    data = path.read_bytes()
    name, _, colour, flag, cols, rows, depth, count = struct.unpack_from("<14s7i", data)
    assert (name, flag) == (b"LUCAM-RECORDER", 0)
    frames = np.frombuffer(data, f"<u{depth // 8}", count * rows * cols, 178)
    ticks = np.frombuffer(data[178 + frames.nbytes :], "<i8")
    assert len(ticks) in (0, count)
    times = [datetime(1, 1, 1) + timedelta(microseconds=int(each) // 10) for each in ticks]
    return frames.reshape(count, rows, cols), colour, times


def read_picture(path):
    with Image.open(path) as image:
        text = image.text["Description"] if path.suffix == ".png" else image.tag_v2[270]
        return np.array(image), dict(line.split("=") for line in text.splitlines())


def export(harness, source, what, form, *args, **options):
    return harness.lucky(
        "export", source, f"--what={what}", f"--format={form}", "--out=x", *args, **options
    )


@pytest.fixture(scope="module")
def observed(module_harness):
    return observe(module_harness).root


@pytest.fixture
def root(observed):
    before = everything(observed)
    yield observed
    assert everything(observed) == before


def test_good_frames_keep_their_values_times_and_cards(harness, root):
    for form in ("fits", "ser", "tiff", "png"):
        export(harness, root, "frames", form, "--day", DAY)
    check_fitsverify(harness.folder.glob("x/*/*/*.fits"))
    for channel, frames in FRAMES.items():
        good = indices(manifests(root)[f"{channel}/{DAY}/b"], "good")
        stem = harness.folder / f"x/{channel}/{DAY}/b"
        with fits.open(stem.with_suffix(".fits"), checksum=True) as hdus:
            np.testing.assert_array_equal(hdus[0].data, frames[good])
            assert (hdus[0].header["OBJECT"], list(hdus["FRAMES"].data["INDEX"])) == ("spot", good)
        pixels, colour, times = read_ser(stem.with_suffix(".ser"))
        np.testing.assert_array_equal(pixels, frames[good])
        assert colour == 0
        assert times == [datetime(2026, 3, 14, 8, 0, 0, 100000 * i + 25000) for i in good]
        for suffix in ("tiff", "png"):
            found = [read_picture(stem / f"{index:04}.{suffix}")[0] for index in good]
            np.testing.assert_array_equal(found, frames[good])
    before = everything(harness.folder / "x")
    assert "exists already" in export(harness, root, "frames", "ser", "--day", DAY, status=1).stderr
    assert everything(harness.folder / "x") == before


def test_calibrated_frames_get_the_masters_of_their_own_time(harness, root):
    args = ("--channel=wide", "--day", DAY, "--calibrated")
    export(harness, root, "frames", "fits", *args)
    shown = export(harness, root, "frames", "ser", *args).stdout
    path = harness.folder / f"x/wide/{DAY}/b.fits"
    check_fitsverify([path])
    cube = fits.getdata(path)
    truth = (FRAMES["wide"][indices(manifests(root)[f"wide/{DAY}/b"], "good")] - dark()) / FLAT
    np.testing.assert_allclose(cube[:, ~HOT], truth[:, ~HOT], rtol=0.025, atol=5)
    assert np.abs(cube[:, HOT] / cube.mean() - 1).max() < 0.5
    ((black, white),) = {*re.findall(r"black is (\S+) and white (\S+)", shown)}
    values = float(black) + read_ser(path.with_suffix(".ser"))[0] * (
        (float(white) - float(black)) / 65535
    )
    np.testing.assert_allclose(values, cube, atol=float(white) / 65535)
    refused = export(harness, root, "frames", "fits", "--channel=narrow", "--calibrated", status=1)
    assert "ranked without a dark or a flat" in refused.stderr


def test_the_best_bursts_are_the_same_moments_in_both_cameras(harness, root):
    copy = harness.folder / "copy"
    harness.run(["cp", "-r", root, copy])
    for name, quality in ((f"wide/{DAY}/b~2", 0.99), (f"narrow/{DAY}/b", 0.99)):
        path = copy / f"manifests/{name}.json"
        text = re.sub(r'"quality": [^,]+', f'"quality": {quality}', path.read_text())
        path.write_text(re.sub(r'"r0_cm": [^,]+', '"r0_cm": 30.0', text))
    export(harness, copy, "frames", "fits", "--best=1")
    written = sorted(str(p.relative_to(harness.folder)) for p in harness.folder.glob("x/*/*/*"))
    assert written == [f"x/narrow/{DAY}/b~2.fits", f"x/wide/{DAY}/b~2.fits"]


@pytest.mark.parametrize(
    ("order", "rows", "pattern", "colour"),
    [("TOP-DOWN", 40, "RGGB", 8), ("BOTTOM-UP", 40, "GBRG", 10), ("BOTTOM-UP", 41, "RGGB", 8)],
)
def test_pictures_are_upright_and_name_their_colours(harness, order, rows, pattern, colour):
    frames = (FRAMES["wide"][:2, :rows] // 128).clip(0, 100).astype("uint8")
    frames[:, ::2, ::2] += 150  # red
    harness.write_fits("in.fits", frames, BAYERPAT="RGGB", ROWORDER=order)
    harness.lucky("select", "in.fits", "--out=out", "--keep=1", "--set=screen=false")
    export(harness, "out", "frames", "ser")
    export(harness, "out", "frames", "png")
    upright = frames[:, ::-1] if order == "BOTTOM-UP" else frames
    pixels, found, _ = read_ser(*harness.folder.glob("x/*/*/*.ser"))
    picture, described = read_picture(*harness.folder.glob("x/*/*/*/0000.png"))
    np.testing.assert_array_equal(pixels, upright)
    np.testing.assert_array_equal(picture, upright[0].astype(int) * 257)
    assert (found, described["bayer"]) == (colour, pattern)
    assert pattern[pixels[0, :2, :2].argmax()] == "R"


def evolving_scene(count, side=128):
    """Yields a scene that forgets itself in about eight steps, and jumps by up to 8 pixels."""
    rng = np.random.default_rng(3)
    down, across = np.fft.fftfreq(side)[:, None], np.fft.fftfreq(side)
    field = rng.normal(size=(side, side))
    for _ in range(count):
        field = 0.9 * field + 0.436 * rng.normal(size=field.shape)
        still = np.fft.fft2(field) * np.exp(-45 * (down**2 + across**2))
        shift = rng.uniform(-4, 4, 2)
        moved = still * np.exp(-2j * np.pi * (down * shift[0] + across * shift[1]))
        yield [5000 + 3000 * np.fft.ifft2(each).real for each in (still, moved)]


def shift_between(image, truth, margin=10):
    """By least squares on the gradient, which holds for less than a pixel."""
    inner = (slice(margin, -margin),) * 2
    terms = np.stack([each[inner].ravel() for each in np.gradient(truth)], 1)
    return np.linalg.lstsq(terms, (truth - image)[inner].ravel(), rcond=None)[0]


@pytest.mark.many_pixels
def test_a_movie_is_aligned_and_has_one_scale(harness):
    truths, moved = zip(*evolving_scene(15), strict=True)
    gains = np.linspace(1, 1.5, len(moved))
    (harness.folder / "in").mkdir()
    for minute, (image, gain) in enumerate(zip(moved, gains, strict=True)):
        cards = {"DATE-OBS": f"2026-03-14T08:{minute:02}:00", "BURST": minute}
        harness.write_fits(f"in/{99 - minute}.fits", (image * gain).astype("float32"), **cards)
    harness.lucky("select", "in", "--out=out", "--metric=gradient", "--set=post=stack")
    shown = export(harness, "out", "stacked", "ser").stdout
    movie, _, times = read_ser(harness.folder / f"x/files/{DAY}/stacked.ser")
    assert [time.minute for time in times] == list(range(15))
    assert (movie == 65535).sum() <= 2
    assert movie.max() == 65535
    values = movie * float(re.search(r"black is 0 and white (\S+)", shown)[1]) / 65535
    values /= gains[:, None, None]
    np.testing.assert_allclose(values.mean((1, 2)), np.mean(truths, (1, 2)), rtol=0.005)
    assert values.min() > 2000
    shifts = np.array([shift_between(*pair) for pair in zip(values, truths, strict=True)])
    assert np.abs(np.diff(shifts, axis=0)).max() < 0.2
    assert (
        min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(values, truths, strict=True))
        > 0.8
    )

    export(harness, "out", "stacked", "tiff")
    export(harness, "out", "stacked", "fits")
    stacks = sorted(harness.folder.glob("out/stacked/*/*/*.fits"))
    white = max(fits.getdata(path).max() for path in stacks)
    for path in stacks:
        copied = harness.folder / f"x/files/{DAY}" / path.name
        assert copied.read_bytes() == path.read_bytes()
        picture, described = read_picture(copied.with_suffix(".tiff"))
        np.testing.assert_allclose(picture, fits.getdata(path) / white * 65535, atol=0.51)
        assert float(described["white"]) == pytest.approx(white)
    raw = export(harness, "out", "stacked", "png", "--calibrated", status=1)
    assert "made of raw frames" in raw.stderr


def test_a_bayer_movie_keeps_its_colours_and_passes_over_a_stranger(harness):
    scene = next(evolving_scene(1))[0]
    gains = np.tile([[0.5, 1], [1, 0.25]], (48, 48))
    images = [scene[row:, col:][:96, :96] for row, col in ((8, 8), (13, 5), (0, 0), (3, 12))]
    images[2] = np.random.default_rng(1).normal(5000, 50, (96, 96))
    (harness.folder / "in").mkdir()
    for index, image in enumerate(images):
        harness.write_fits(f"in/{index}.fits", (image * gains).astype("uint16"), BAYERPAT="RGGB")
    harness.lucky(
        "select", "in", "--frames=1", "--out=out", "--metric=gradient", "--set=post=stack"
    )
    assert "1 of its 4 images match none" in export(harness, "out", "stacked", "ser").stderr
    movie, colour, times = read_ser(*harness.folder.glob("x/*/*/stacked.ser"))
    assert (colour, times) == (8, [])
    for later in movie[[1, 3]]:
        for row, col in np.ndindex(2, 2):
            own, first = (each[row::2, col::2].astype(float) for each in (later, movie[0]))
            assert np.abs(shift_between(own, first, 6)).max() < 0.1
            assert own.mean() == pytest.approx(first.mean(), rel=0.01)


def test_each_wavelength_gets_its_own_cube_and_movie(harness):
    (harness.folder / "in").mkdir()
    for index, frame in enumerate([*FRAMES["wide"], *FRAMES["narrow"]]):
        harness.write_fits(f"in/{index}.fits", frame, WAVELNTH=656.3 + index % 2)
    args = ("--frames=6", "--keep=1", "--metric=gradient", "--set=post=stack")
    harness.lucky("select", "in", "--out=out", *args)
    export(harness, "out", "frames", "fits")
    export(harness, "out", "stacked", "ser")
    for group in (0, 1):
        (cube,) = harness.folder.glob(f"x/*/*/0-0000+g{group}.fits")
        np.testing.assert_array_equal(fits.getdata(cube), FRAMES["wide"][group::2])
        assert len(read_ser(cube.with_name(f"stacked+g{group}.ser"))[0]) == 2


def test_mistakes_are_named(harness, root):
    assert "post=reconstruct" in export(harness, root, "reconstructed", "png", status=1).stderr
    assert "fits, ser, tiff or png" in export(harness, root, "frames", "jpeg", status=2).stderr
    assert "--best must" in export(harness, root, "frames", "ser", "--best=0", status=2).stderr
    inside = export(harness, root, "frames", "fits", "--out", root / "good", status=2)
    assert "never changed" in inside.stderr
    assert not (harness.folder / "x").exists()
