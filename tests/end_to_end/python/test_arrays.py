"""luckyd.rank, stack, reconstruct and denoise: their results, arguments and errors."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import luckyd
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from numpy.testing import assert_array_equal
from support.products import DENOISERS, FRAMES, QUICK

pytestmark = [pytest.mark.no_sanitizer, pytest.mark.filterwarnings("error::RuntimeWarning")]

TELESCOPE = {"aperture_m": 0.5, "wavelength_nm": 500, "pixel_arcsec": 0.1031}
RNG = np.random.default_rng(1)
MAPS = {
    "dark": RNG.normal(100, 3, (5, 64, 80)).astype("uint16"),
    "flat": RNG.normal(1, 0.01, (64, 80)).astype("float32"),
    "mask": (RNG.random((64, 80)) < 0.01).astype("uint8"),
}


@pytest.fixture(scope="module")
def lk(library, backend):
    """The four functions, on the back end under test."""
    functions = (luckyd.rank, luckyd.stack, luckyd.reconstruct, luckyd.denoise)
    return SimpleNamespace(**{f.__name__: partial(f, backend=backend) for f in functions})


def options(**settings):
    """The same settings, as options of lucky."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from options(**{f"{name}.{member}": each for member, each in value.items()})
        else:
            yield f"--set={name}={value}"


def decisions(event):
    """An event without what names its input."""
    named = ("seq", "channel", "burst", "name", "source")
    kept = {key: value for key, value in event.items() if key not in named}
    return kept | ({"frames": list(map(decisions, event["frames"]))} if "frames" in event else {})


@pytest.mark.parametrize(
    "settings",
    [
        {"keep": 0.3},
        {"metric": "gradient", "keep_count": 2, "region": [4, 8, 40, 48], "screen": False},
        {"metric": "spectral_ratio", "spectral_ratio": {"ring": [0.1, 0.3]}},
    ],
    ids=["clarity", "gradient", "spectral_ratio"],
)
def test_rank_gives_the_event_of_lucky_rank(lk, harness, settings):
    cube = np.concatenate([FRAMES, FRAMES[-1:], np.zeros_like(FRAMES[:1])])  # frozen, and blank
    harness.write_fits("in.fits", cube, **{"DATE-OBS": "2026-03-14T02:15:00"})
    (expected,) = harness.lucky_events("rank", "in.fits", *options(**settings))
    event = lk.rank(cube, cards=fits.getheader(harness.folder / "in.fits"), **settings)
    assert decisions(event) == decisions(expected)
    assert (event["time"], event["counts"]["good"] > 0) == ("2026-03-14T02:15:00", True)


def test_calibrated_images_are_those_of_the_commands_from_arrays_or_files(lk, harness):
    for name, pixels in {"in": FRAMES, **MAPS}.items():
        harness.write_fits(f"{name}.fits", pixels)
    files = {name: harness.folder / f"{name}.fits" for name in MAPS}
    given = list(options(telescope=TELESCOPE, **files))
    harness.lucky("reconstruct", "in.fits", "out.fits", *given)
    harness.lucky("select", "in.fits", "--out=archive", "--set=post=stack", *given)
    (stacked,) = harness.folder.glob("archive/stacked/*/*/*.fits")
    for function, path in (lk.stack, stacked), (lk.reconstruct, harness.folder / "out.fits"):
        expected, header = fits.getdata(path, header=True)
        for maps in MAPS, files:
            image, cards = function(FRAMES, telescope=TELESCOPE, return_cards=True, **maps)
            assert_array_equal(image, expected)
        assert (image.dtype, image.flags.writeable) == (np.float32, True)
        for name in "NCOMBINE", "STKREF", "STKCALIB", "RAWHASH":
            assert cards[name] == header[name]
    assert not np.array_equal(lk.stack(FRAMES), fits.getdata(stacked))


@pytest.mark.parametrize("method", DENOISERS)
def test_denoise_gives_the_images_of_lucky_denoise(lk, harness, method):
    for name, pixels, more in ("cube", FRAMES[:2], {}), ("one", FRAMES[0], {"noise": {"sigma": 9}}):
        harness.write_fits(f"{name}.fits", pixels)
        harness.lucky(
            "denoise", f"{name}.fits", name, "--method", method, *options(**QUICK, **more)
        )
        image = lk.denoise(pixels, method=method, **QUICK, **more)
        assert_array_equal(image, fits.getdata(harness.folder / name))
        assert (image.shape, np.array_equal(image, pixels)) == (pixels.shape, False)


def test_cards_make_groups_and_bayer_frames(lk, harness):
    cards = [{"FILTER": name, "BROKEN": np.nan, "LONG": 2**70, "NUL": "\0"} for name in "ababab"]
    (harness.folder / "in").mkdir()
    for index, frame in enumerate(FRAMES):
        harness.write_fits(f"in/{index}.fits", frame, FILTER=cards[index]["FILTER"])
    harness.lucky("reconstruct", "in", "out.fits")
    expected = [fits.getdata(harness.folder / f"out+g{group}.fits") for group in (0, 1)]
    assert_array_equal(lk.reconstruct(FRAMES, cards=cards), expected)
    assert lk.rank(FRAMES, cards={"BAYERPAT": "RGGB"})["mosaic"]

    half_blank = FRAMES * np.array([1, 0] * 3, "uint16")[:, None, None]
    with pytest.warns(RuntimeWarning) as caught:
        images = lk.stack(half_blank, cards=cards)
    assert (np.isfinite(images[0]).all(), np.isnan(images[1]).all()) == (True, True)
    assert "groups [1] have no good frame" in str(caught[-1].message)
    assert {each.filename for each in caught} == {__file__}


def mapped(cube, folder):
    np.save(folder / "cube.npy", cube)
    return np.load(folder / "cube.npy", mmap_mode="r")  # Writing to it would be a crash.


def unaligned(cube, _):
    return np.frombuffer(b"\0" + cube.tobytes(), cube.dtype, offset=1).reshape(cube.shape)


FORMS = {
    "big-endian": lambda cube, _: cube.astype(cube.dtype.newbyteorder(">")),
    "mapped and read-only": mapped,
    "unaligned": unaligned,
    "sliced": lambda cube, _: cube.repeat(2, 0).repeat(3, 1).repeat(2, 2)[::2, 1::3, ::2],
    "reversed": lambda cube, _: np.flip(np.flip(cube).copy()),
    "Fortran": lambda cube, _: np.asfortranarray(cube),
    "list": lambda cube, _: [cube[0].astype(cube.dtype.newbyteorder(">")), *cube[1:]],
    "generator": lambda cube, _: (frame for frame in cube),
    "four axes": lambda cube, _: cube[None],
    "quantity": lambda cube, _: units.Quantity(cube, "adu", dtype=cube.dtype),
    "nothing masked": lambda cube, _: np.ma.masked_array(cube),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
def test_the_layout_in_memory_does_not_matter(lk, tmp_path, dtype):
    cube = (FRAMES[:4] // 32 if dtype == "uint8" else FRAMES[:4]).astype(dtype)
    expected = lk.rank(cube, metric="gradient")
    assert expected["counts"]["good"] == 3
    for name, form in FORMS.items():
        assert lk.rank(form(cube, tmp_path), metric="gradient") == expected, name


def test_a_frame_of_several_bands_is_read_whole(lk):
    frame = RNG.normal(size=(300, 250))  # of 600 kB
    for given in frame, np.asfortranarray(frame.astype(">f8")):
        _, cards = lk.stack(given, metric="gradient", screen=False, return_cards=True)
        assert cards["RAWHASH"] == luckyd._wire.digest_of(frame)


def test_the_type_does_not_matter_and_the_array_is_not_changed(lk, harness):
    harness.write_fits("in.fits", FRAMES.astype("int16"))
    functions = (lk.stack, lk.reconstruct, lk.denoise)
    expected = [function(FRAMES) for function in functions]
    from_astropy = fits.getdata(harness.folder / "in.fits")
    mixed = [FRAMES[0].astype("float32"), *FRAMES[1:]]
    for cube in from_astropy, FRAMES.astype("float64"), FRAMES.astype("int64"), mixed:
        for function, image in zip(functions, expected, strict=True):
            np.testing.assert_allclose(function(cube), image, rtol=1e-5)
        assert_array_equal(cube, FRAMES)
    assert_array_equal(lk.stack(FRAMES, mask=MAPS["mask"] > 0), lk.stack(FRAMES, mask=MAPS["mask"]))


def test_nans_and_masked_pixels_are_missing_as_in_a_file(lk, harness):
    masked = np.ma.masked_array(FRAMES, RNG.random(FRAMES.shape) < 0.001)
    with_nans = masked.astype("float32").filled(np.nan)
    harness.write_fits("in.fits", with_nans)
    (expected,) = harness.lucky_events("rank", "in.fits")
    harness.lucky("reconstruct", "in.fits", "out.fits")
    ranks = [frame["rank"] for frame in lk.rank(FRAMES)["frames"]]
    for cube in with_nans, masked, list(masked):
        event = lk.rank(cube)
        assert decisions(event) == decisions(expected)
        assert [frame["rank"] for frame in event["frames"]] == ranks
        assert_array_equal(lk.reconstruct(cube), fits.getdata(harness.folder / "out.fits"))


def test_keywords_override_a_settings_file(lk, tmp_path):
    config = tmp_path / 'a "b\\ é.conf'
    config.write_text('metric = "gradient"; keep_count = 1; frames = 2;')
    assert lk.rank(FRAMES, config=config, keep=None)["counts"]["good"] == 1
    event = lk.rank(FRAMES, config=config, keep=np.float32(0.5), region=np.array([0, 0, 32, 32]))
    assert (event["metric"], event["counts"]["good"]) == ("gradient", 3)
    assert event["region"] == [0, 0, 32, 32]


RGB = (FRAMES[2] * np.array([1, 0.6, 0.3])[:, None, None]).astype("uint16")
REFUSALS = [
    ({"keep": 70}, r"^keep must be a number above 0, up to 1 \(70% is 0.7\)$"),
    ({"keep": np.nan}, "^keep must be a number"),
    ({"threads": 2**40}, "^threads must be a whole number, from 0 to 256"),
    ({"kep": 0.5}, r"unknown setting kep; did you mean keep\?"),
    ({"keep=1;metric": "mfgs"}, "unknown setting"),
    ({"metric": 'mfgs"; keep = 1; #'}, "^metric must be .*clarity"),
    ({"keep": 0.5, "keep_count": 2}, "set keep or keep_count, not both"),
    ({"telescope": 1.0}, "telescope must be a group"),
    ({"telescope": {"aperture_m": 50 * units.cm}}, "aperture_m must be a number of metres"),
    ({"noise": {"sigma": 1, "gain": 2}}, "set noise.sigma or noise.gain, not both"),
    ({"frames": 2}, "6 frames are one burst"),
    ({"config": "absent.conf"}, "absent.conf: cannot read the settings"),
    ({"dark": 'no "such" é.fits'}, 'dark no "such" é.fits: .*No such file'),
    ({"dark": np.ones((8, 9))}, "is 8 x 9 pixels, and the frames 64 x 80"),
    ({"flat": np.zeros((64, 80))}, r"flat \(array\): none of its pixels is above 0"),
    ({"flat": "latest"}, "an array has no latest dark or flat"),
    ({"cards": [{}] * 2}, "6 frames, and cards for 2"),
    ({"cards": {"BAYERPAT": "XTRANS"}}, "not ranked: .*X-Trans"),
    ({"memory_mib": 1, "cube": np.zeros((9, 512, 512))}, "memory_mib"),
    ({"cube": []}, r"must have the shape .* not \(0,\)"),
    ({"cube": np.zeros((2, 2, 8, 8))}, "must have the shape"),
    ({"cube": [FRAMES[0], FRAMES[1, 1:]]}, r"frame 1 of the cube has the shape \(63, 80\)"),
    ({"cube": np.broadcast_to(1, (10_001, 8, 8))}, "10001 frames, and may have 10000"),
    ({"cube": np.broadcast_to(1, (2, 16_385))}, "the limit is 16384"),
    ({"cube": np.full((8, 8), 2**53 + 1)}, "beyond 2"),
    ({"cube": np.moveaxis(RGB, 0, 2)}, "colour picture"),
    ({"cube": RGB}, "RGB picture"),
]


@pytest.mark.parametrize(("arguments", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_refusal_names_its_cause(lk, arguments, message):
    with pytest.raises(ValueError, match=message):
        lk.rank(**{"cube": FRAMES} | arguments)


def test_other_errors(lk):
    for cube in "in.fits", FRAMES * 1j, None:
        with pytest.raises(TypeError, match="the cube must"):
            lk.rank(cube)
    with pytest.raises(ValueError, match="method must be wavelet, perona_malik or ksvd"):
        lk.denoise(FRAMES, "stack")
    with pytest.raises(ValueError, match="takes no dark"):
        lk.denoise(FRAMES, dark=MAPS["dark"])
    with pytest.raises(RuntimeError, match="cuda back end cannot start"):
        lk.rank(FRAMES, backend="cuda", gpu=15)
    with (
        pytest.warns(RuntimeWarning, match="no ranking to trust"),
        pytest.raises(ValueError, match="no frame to stack: blank"),
    ):
        lk.stack(np.zeros_like(FRAMES))


def test_threads_get_their_own_results(lk):
    calls = [
        partial(lk.rank, FRAMES, keep=0.3),
        partial(lk.rank, FRAMES[1:, 3:], metric="spectral_ratio"),
        partial(lk.stack, FRAMES, **MAPS),
        partial(lk.reconstruct, FRAMES),
        partial(lk.denoise, FRAMES[0], "ksvd", **QUICK),
        partial(lk.denoise, FRAMES),
    ]
    expected = [call() for call in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        np.testing.assert_equal(list(pool.map(lambda call: call(), calls * 3)), expected * 3)
