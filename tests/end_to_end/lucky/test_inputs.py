"""How lucky reads files and cuts them into bursts."""

import gzip
import re

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_ranking, check_stored, column, indices
from support.reference import PIXEL_TYPES, make_burst

FRAMES = make_burst()


def check_selected(harness, name, frames):
    """`lucky select` finds exactly these frames in the input. Returns its event."""
    (event,) = harness.lucky_events("select", name, "--out", harness.folder / "out")
    check_ranking(event, frames, "clarity")
    check_stored(event, frames, harness.folder / "out")
    return event


@pytest.mark.parametrize("dtype", PIXEL_TYPES)
def test_a_cube_keeps_its_type_and_keywords(harness, dtype):
    frames = make_burst(3, (45, 67), dtype)
    cards = {"OBJECT": "Sun", "DATE-OBS": "2020-05-06T07:08:09", "NOTE": "it's long " * 12 + "too"}
    fits.writeto(harness.folder / "cube.fits", frames, fits.Header(cards))
    event = check_selected(harness, "cube.fits", frames)
    assert (event["type"], event["channel"]) == (dtype, "files")
    assert "/20200506/" in event["frames"][0]["path"]
    header = fits.getheader(event["frames"][2]["path"])
    assert {name: header[name] for name in cards} == cards


def test_extensions_shaped_like_the_first_image_are_frames(harness):
    table = fits.BinTableHDU.from_columns([fits.Column("a", "J", array=[1])])
    images = [fits.ImageHDU(data) for data in (FRAMES[0], np.ones((5, 5)), FRAMES[1:])]
    fits.HDUList([fits.PrimaryHDU(), table, *images]).writeto(harness.folder / "many.fits")
    check_selected(harness, "many.fits", FRAMES)


def test_a_tile_compressed_file(harness):
    fits.CompImageHDU(FRAMES).writeto(harness.folder / "cube.fits.fz")
    check_selected(harness, "cube.fits.fz", FRAMES)


def test_a_gzipped_file(harness):
    fits.writeto(harness.folder / "plain", FRAMES)
    (harness.folder / "cube.fits.gz").write_bytes(
        gzip.compress((harness.folder / "plain").read_bytes())
    )
    check_selected(harness, "cube.fits.gz", FRAMES)


@pytest.mark.parametrize(
    "cards",
    [{"BSCALE": 0.25, "BZERO": 9000.5}, {"BLANK": -32768}, {"BLANK": -32768, "BZERO": 32768}],
    ids=["scaled", "blank", "unsigned blank"],
)
def test_pixels_are_physical_values_and_blank_ones_are_missing(harness, cards):
    raw = make_burst(dtype="int16")
    raw[1, 20, 30:33] = -32768
    hdu = fits.PrimaryHDU(raw.copy())
    hdu.header.update(cards)
    hdu.writeto(harness.folder / "cube.fits")
    physical = raw.astype(np.float64) * cards.get("BSCALE", 1) + cards.get("BZERO", 0)
    physical[raw == cards.get("BLANK")] = np.nan
    check_selected(harness, "cube.fits", physical)


@pytest.mark.parametrize(
    "name",
    ["a[1].fits", "!a.fits", "a.fits(b.fits)", "a.fits+1", "~a b.fits", "é.fits", "太阳 1.FIT"],
)
def test_a_file_name_is_only_a_name(harness, name):
    fits.writeto(harness.folder / "a.fits", make_burst(seed=1))
    fits.writeto(harness.folder / "plain", FRAMES)
    (harness.folder / "plain").rename(harness.folder / name)
    assert check_selected(harness, name, FRAMES)["frames"][0]["source"] == name
    assert {path.name for path in harness.folder.iterdir()} == {"a.fits", name, "out"}


def test_other_files_in_a_folder_are_skipped_and_odd_names_get_distinct_ids(harness):
    folder = harness.folder / "夜 [1]!+"
    (folder / "deeper.fits").mkdir(parents=True)
    (folder / "link.fits").symlink_to("deeper.fits")
    for stray in ("Thumbs.db", "._a.fits", "a.fits.part", "a.ser.txt", "notes.gz"):
        (folder / stray).write_text("not an image")
    fits.writeto(harness.folder / "plain", FRAMES)
    names = ["A.FITS", "b.Fts", "c.FIT.GZ", "太阳.fits", "月亮.fits"]
    for name in names:
        pack = gzip.compress if name.endswith("GZ") else bytes
        (folder / name).write_bytes(pack((harness.folder / "plain").read_bytes()))
    events = harness.lucky_events("select", folder.name, "--out", harness.folder / "out")
    assert [e["frames"][0]["source"] for e in events] == [f"{folder.name}/{n}" for n in names]
    assert len({event["burst"] for event in events}) == len(names)
    check_stored(events[-1], FRAMES, harness.folder / "out")


def test_a_folder_is_taken_in_natural_order(harness):
    names = [f"in/f{number}.fits" for number in (1, 2, 9, 10, 11, 100)]
    (harness.folder / "in").mkdir()
    (harness.folder / "in/notes.txt").write_text("not an image")
    for name, pixels in zip(names, FRAMES, strict=True):
        fits.writeto(harness.folder / name, pixels)
    assert column(check_selected(harness, "in", FRAMES), "source") == names


@pytest.mark.parametrize(
    ("frames", "bursts"),
    [
        (0, {"f0-0000": 3, "f3-0000": 1, "f4-0000": 5, "f5-0000": 1}),
        (
            2,
            {"f0-0000": 2, "f2-0000": 1, "f3-0000": 1}
            | {"f4-0000": 2, "f4-0002": 2, "f4-0004": 1, "f5-0000": 1},
        ),
    ],
)
def test_sequences_end_at_a_new_shape_or_a_cube_and_are_cut_into_bursts(harness, frames, bursts):
    for number, data in enumerate([*FRAMES[:3], FRAMES[3, :40], FRAMES[:5], FRAMES[5]]):
        fits.writeto(harness.folder / f"f{number}.fits", data)
    events = harness.lucky_events("rank", ".", "--frames", frames)
    assert [(e["burst"], e["counts"]["expected"]) for e in events] == list(bursts.items())
    assert not any(indices(event, "missing") for event in events)


DAMAGE = {
    "empty": lambda whole: b"",
    "text": lambda whole: b"not FITS at all\n" * 400,
    "cut header": lambda whole: whole[:1000],
    "cut data": lambda whole: whole[:-4000],
    "cut gzip": lambda whole: gzip.compress(whole)[:-4000],
    "absurd axis": lambda whole: whole.replace(b"         64", b"99999999999", 1),
    "absent": None,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_unreadable_file_is_named_and_the_others_are_done(harness, damage):
    for name in ("a.fits", "c.fits"):
        fits.writeto(harness.folder / name, FRAMES)
    if damage:
        (harness.folder / "b.fits").write_bytes(damage((harness.folder / "a.fits").read_bytes()))
    out = harness.folder / "out"
    result = harness.lucky("select", "a.fits", "b.fits", "c.fits", "--out", out, "--json", status=1)
    assert "b.fits" in result.stderr
    events = harness.parse_lines(result.stdout)
    assert [event["burst"] for event in events] == ["a-0000", "c-0000"]
    for event in events:
        check_stored(event, FRAMES, out)


TAIL_DAMAGE = {
    "first keyword": lambda tail: b"XTENSI0N" + tail[8:],
    "zeroed header": lambda tail: bytes(2880) + tail[2880:],
    "blank header": lambda tail: b" " * 2880 + tail[2880:],
    "no END": lambda tail: tail.replace(b"END     ", b"        "),
    "cut card": lambda tail: tail[:5],
    "cut header": lambda tail: tail[:1000],
    "cut data": lambda tail: tail[:-4000],
    "cut data of another shape": lambda tail: tail.replace(b"        64", b"       640", 1),
}


def write_with_tail(folder, change, pack):
    """FRAMES, then an extension whose bytes went through `change`."""
    path = folder / "a.fits"
    fits.writeto(path, FRAMES)
    intact = path.read_bytes()
    fits.append(path, FRAMES[0])
    path.write_bytes(pack(intact + change(path.read_bytes()[len(intact) :])))


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("damage", TAIL_DAMAGE.values(), ids=TAIL_DAMAGE)
def test_a_damaged_extension_is_named_and_the_frames_before_it_are_done(harness, damage, pack):
    write_with_tail(harness.folder, damage, pack)
    result = harness.lucky("rank", "a.fits", "--json", status=1)
    assert re.search("a.fits: .*(damaged|truncated)", result.stderr)
    (event,) = harness.parse_lines(result.stdout)
    check_ranking(event, FRAMES, "clarity")


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("padding", [bytes(100), bytes(5760), b"\r\n"], ids=len)
def test_padding_after_the_last_image_is_no_damage(harness, padding, pack):
    write_with_tail(harness.folder, lambda _: padding, pack)
    check_selected(harness, "a.fits", FRAMES)


@pytest.mark.parametrize(
    ("cards", "time"),
    [
        ({"DATE-OBS": "2020-05-06"}, "2020-05-06"),
        ({"DATE-OBS": "2020-05-06", "TIME-OBS": "07:08:09.5"}, "2020-05-06T07:08:09.5"),
        ({"DATE-OBS": "2020-05-06", "TIME-OBS": "morning"}, "2020-05-06"),
        ({"DATE-BEG": "2020-05-06", "DATE-OBS": "2020-05-06T07:08"}, "2020-05-06T07:08:00"),
    ],
    ids=str,
)
def test_a_date_alone_files_a_burst_under_that_day(harness, cards, time):
    fits.writeto(harness.folder / "a.fits", FRAMES, fits.Header(cards))
    daemon = harness.daemon().start()
    (sent,) = harness.lucky_events("send", daemon.channel()["endpoint"], "a.fits")
    for event in (check_selected(harness, "a.fits", FRAMES), sent):
        assert event["time"] == time
        assert "/20200506/" in event["frames"][0]["path"]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_64_bit_integers_are_exact_or_refused(harness, dtype):
    frames = FRAMES.astype(dtype)
    fits.writeto(harness.folder / "a.fits", frames)
    check_selected(harness, "a.fits", frames.astype(np.float64))

    frames[1, 2, 3], frames[2, 2, 3] = 2**53, 2**53 + 1
    fits.writeto(harness.folder / "b.fits", frames)
    result = harness.lucky("rank", "b.fits", "--json", status=1)
    assert f"b.fits: frame 2: its 64-bit pixel value {2**53 + 1} is beyond 2^53" in result.stderr
    assert indices(*harness.parse_lines(result.stdout), "missing") == [2]


def test_the_error_for_a_folder_of_folders_says_that_they_are_not_searched(harness):
    (harness.folder / "night/burst").mkdir(parents=True)
    fits.writeto(harness.folder / "night/burst/0.fits", np.zeros((8, 8)))
    assert "subfolders are not searched" in harness.lucky("rank", "night", status=1).stderr
