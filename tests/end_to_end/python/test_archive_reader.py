"""luckyd.Archive, on the archives of the first release and on new ones."""

import datetime
import json
import pickle
import tarfile

import luckyd
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_array_equal
from support.harness import REPOSITORY
from support.products import FRAMES

pytestmark = [
    pytest.mark.no_sanitizer,
    pytest.mark.usefixtures("library"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
PACKINGS = [(layout, packed) for layout in ("frames", "cube") for packed in ("none", "lossless")]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder of archives that released/make.py describes, far from where they were written."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(REPOSITORY / "tests/end_to_end/released/archives.tar.xz") as tar:
        tar.extractall(folder)
    return folder


@pytest.mark.parametrize("packing", PACKINGS, ids="-".join)
def test_the_first_release_is_read_whole(released, packing):
    root, frames = released / "-".join(packing), fits.getdata(released / "in.fits")
    bursts = {burst.name: burst for burst in luckyd.Archive(root)}
    assert sorted(bursts) == ["done", "in-0000", "late", "owed"]
    for burst in bursts.values():
        assert_array_equal(burst.frames(), frames)
        assert burst.frames().dtype == np.uint16
        assert_array_equal(burst.frames("good"), frames[np.array(burst.verdicts) == "good"])
    done = bursts["done"]
    assert (done.verdicts, done.scores.argmin()) == (["good", "bad", "good", "good"], 1)
    assert (bursts["late"].manifest["revision"], bursts["owed"].products) == (2, {})
    assert_array_equal(done.frame(-1), frames[3])
    assert done.cards(3)["DATE-OBS"].startswith(done.time)
    day = "camera/20260314"
    assert_array_equal(done.product("stack"), fits.getdata(root / f"stacked/{day}/done.fits"))
    assert list(done.products["wavelet"]) == [0, 2, 3]
    denoised = fits.getdata(root / f"denoised/{day}/done/0002.wavelet.fits")
    assert_array_equal(pickle.loads(pickle.dumps(done)).product("wavelet", 2), denoised)


def test_bursts_are_narrowed_by_channel_and_day(released):
    archive = luckyd.Archive(released / "frames-none")
    assert [burst.name for burst in archive.bursts(channel="files")] == ["in-0000"]
    for day in "20260314", 20260314, datetime.date(2026, 3, 14):
        assert [burst.name for burst in archive.bursts(day=day)] == ["done", "late", "owed"]
    with pytest.warns(RuntimeWarning, match="no burst of channel halpha; its channels are"):
        assert archive.bursts(channel="halpha") == []
    with pytest.raises(ValueError, match="YYYYMMDD"):
        archive.bursts(day="14.3.2026")
    with pytest.raises(FileNotFoundError):
        luckyd.Archive(released / "absent")
    with pytest.raises(ValueError, match=r"in\.fits"):
        luckyd.Archive(released / "in.fits").bursts()


def select(harness, *settings):
    """Stores FRAMES as one burst of two groups."""
    (harness.folder / "in").mkdir()
    for index, frame in enumerate(FRAMES):
        harness.write_fits(f"in/{index}.fits", frame, FILTER="ab"[index % 2])
    harness.lucky("select", "in", "--out=out", *(f"--set={each}" for each in settings))
    (burst,) = luckyd.Archive(harness.folder / "out")
    return burst


@pytest.mark.parametrize("packing", PACKINGS[::3], ids="-".join)
def test_a_new_burst_gives_its_products_again(harness, backend, packing):
    layout, packed = packing
    burst = select(
        harness, f"output.layout={layout}", f"output.compression={packed}", "post=stack,reconstruct"
    )
    assert burst.manifest == json.loads(burst.path.read_text())
    assert_array_equal(burst.frames(), FRAMES)
    cards = [burst.cards(index) for index in burst.indices()]
    for stage in "stack", "reconstruct":
        again = getattr(luckyd, stage)(burst.frames(), cards=cards, backend=backend)
        assert_array_equal([burst.product(stage, group) for group in (0, 1)], again)
    with pytest.raises(LookupError, match=r"stack products for \[0, 1\], not for None"):
        burst.product("stack")


def test_products_in_a_folder_of_their_own_are_found_through_the_settings(harness):
    root, elsewhere = harness.folder / "out", harness.folder / "stacks"
    select(harness, "post=stack")
    (root / "stacked").rename(elsewhere)
    config = harness.folder / "luckyd.conf"
    config.write_text(f'output = {{ root = "{root}"; stacked = "{elsewhere}"; }};')
    (burst,) = luckyd.Archive(root, config=config)
    assert burst.products["stack"][1].is_relative_to(elsewhere)


def test_a_frame_that_is_gone_or_damaged_is_named(harness):
    burst = select(harness, "bad_frames=discard", "keep=0.3")
    good, bad = burst.indices(), burst.verdicts.index("bad")
    assert (len(good), burst.frames("bad").shape) == (2, (0, 64, 80))
    with pytest.raises(LookupError, match=rf"frame {bad} .* was deleted \(discard\)"):
        burst.frame(bad)
    with pytest.raises(IndexError, match="no frame 6"):
        burst.frame(6)
    with pytest.raises(ValueError, match="a verdict is one of good, bad"):
        burst.frames("best")

    path = harness.folder / burst.manifest["frames"][good[0]]["path"]
    damaged = bytearray(path.read_bytes())
    damaged[-5000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(OSError, match=f"{path}: its pixels do not give the manifest's digest"):
        burst.frames()
    path.unlink()
    with pytest.raises(OSError, match=f"{path}: .*No such file"):
        burst.frame(good[0])
    assert_array_equal(burst.frame(good[1]), FRAMES[good[1]])
