"""The kinds of FITS file that instruments write. One run of `lucky select` takes them all."""

import bz2
import gzip
import io
import re
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.utils import minversion
from support import reference
from support.checks import check_fitsverify, column

BLOCK = 2880
SHAPE = (12, 10)
RAW = np.random.default_rng(1).integers(1, 100, (2, *SHAPE))
HOLE = int(RAW[1, 3, 4])
HOLED = np.where(RAW == HOLE, np.nan, RAW)
TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def card(name, value):
    return f"{name:8}= {value:>20}"


def unit(cards, data=b"", fill=b" "):
    """A header of exactly these cards, and its data."""
    header = "".join(text.ljust(80) for text in [*cards, "END"]).encode("latin-1")
    return header + fill * (-len(header) % BLOCK) + data + bytes(-len(data) % BLOCK)


def layout(bitpix=16, axes=(10, 12, 2)):
    lengths = [card(f"NAXIS{number}", length) for number, length in enumerate(axes, 1)]
    return [card("BITPIX", bitpix), card("NAXIS", len(axes)), *lengths]


SIMPLE, IMAGE = card("SIMPLE", "T"), "XTENSION= 'IMAGE   '"
COUNTS = [card("PCOUNT", 0), card("GCOUNT", 1)]
EMPTY = unit([SIMPLE, *layout(8, ())])
PIXELS = RAW.astype(">i2").tobytes()


def cube(*cards, bitpix=16, axes=(10, 12, 2), raw=RAW):
    return unit([SIMPLE, *layout(bitpix, axes), *cards], raw.astype(TYPES[bitpix]).tobytes())


def written(*hdus):
    file = io.BytesIO()
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(file)
    return file.getvalue()


# astropy 5.3 renamed the option, and turned its axes round.
WHOLE_PLANES = (
    {"tile_shape": (1, 12, 10)} if minversion("astropy", "5.3") else {"tile_size": (10, 12, 1)}
)


def packed(data, method="RICE_1", cards=None, **options):
    hdu = fits.CompImageHDU(data, compression_type=method, **options)
    hdu.header.update(cards or {})
    return written(hdu)


def with_card(whole, text):
    """With one more card in the last header, which must have room."""
    at = whole.rindex(b"END".ljust(160))
    at -= at % 80
    return whole[:at] + text.ljust(80).encode() + b"END".ljust(80) + whole[at + 160 :]


def unpadded(whole):
    return whole.rstrip(b"\0")


def members(whole):
    return gzip.compress(whole[:3000]) + gzip.compress(whole[3000:])


SCALING = [card("BSCALE", 0.5), card("BZERO", -3.25)]
UNSORTED = unit([SIMPLE, "ORIGIN  = 'x'", *reversed(layout())], PIXELS)

# A file's bytes and, unless they are RAW, its physical values.
KINDS = {
    **{f"bitpix {b}": cube(bitpix=b) for b in TYPES},
    **{f"bitpix {b} scaled": (cube(*SCALING, bitpix=b), RAW / 2 - 3.25) for b in TYPES},
    **{f"bitpix {b} blank": (cube(card("BLANK", HOLE), bitpix=b), HOLED) for b in (8, 16, 32, 64)},
    **{f"bitpix {b} nan": (cube(bitpix=b, raw=HOLED), HOLED) for b in (-32, -64)},
    "signed bytes": (cube(card("BZERO", -128), bitpix=8), RAW - 128),
    "unsigned 16": (cube(card("BZERO", "3.2768D4")), RAW + 2**15),
    "unsigned 32": (cube(card("BZERO", 2**31), bitpix=32), RAW + 2**31),
    "scaled blank": (cube(*SCALING, card("BLANK", HOLE)), HOLED / 2 - 3.25),
    "blank among floats": cube(card("BLANK", HOLE), bitpix=-32),
    "blank as a real": (cube(card("BLANK", f"{HOLE}.0")), HOLED),
    "blank out of range": cube(card("BLANK", -32768), bitpix=8),
    "blank as a word": cube("BLANK   = 'NaN'"),
    "bzero in quotes": (cube("BZERO   = '32768'"), RAW + 2**15),
    "bzero in lower case": (cube(card("bzero", 32768)), RAW + 2**15),
    "bzero with no blank": (cube("BZERO   =32768"), RAW + 2**15),
    "bzero with a comma": (cube(card("BZERO", "32768,000"), card("BSCALE", "1,0")), RAW + 2**15),
    "bzero twice": (cube(card("BZERO", 32768), card("BZERO", 32768)), RAW + 2**15),
    "scaling undefined": cube("BSCALE  =", "BZERO   ="),
    "bscale of zero": cube(card("BSCALE", 0)),
    "axis of 1 first": cube(axes=(1, 10, 12, 2)),
    "axis of 1 between": cube(axes=(10, 1, 12, 1, 2)),
    "axis of 1 last": cube(axes=(10, 12, 2, 1)),
    "four axes": (cube(axes=(10, 6, 2, 2)), RAW.reshape(4, 6, 10)),
    "one extension each": written(*map(fits.ImageHDU, RAW.astype("int16"))),
    "extensions of two types": written(*map(fits.ImageHDU, (RAW[0].astype("u1"), RAW[1] * 1.0))),
    "spectrum first": cube(axes=(240,)) + unit([IMAGE, *layout(), *COUNTS], PIXELS),
    "old extension name": EMPTY + unit(["XTENSION= 'IUEIMAGE'", *layout(), *COUNTS], PIXELS),
    "extension without counts": EMPTY + unit([IMAGE, *layout()], PIXELS),
    "extension with simple": EMPTY + unit([IMAGE, SIMPLE, *layout(), *COUNTS], PIXELS),
    "files joined": b"".join(cube(axes=(10, 12), raw=plane) for plane in RAW),
    **{m: packed(RAW.astype("int16"), m) for m in ("RICE_1", "GZIP_1", "GZIP_2", "PLIO_1")},
    "HCOMPRESS_1": packed(RAW.astype("int16"), "HCOMPRESS_1", **WHOLE_PLANES),
    **{f"rice {t}": packed(RAW.astype(t)) for t in ("uint8", "uint16", "int32", "uint32")},
    "rice scaled": (with_card(packed(RAW.astype("int16")), SCALING[0]), RAW / 2),
    "rice blank": (with_card(packed(RAW.astype("int16")), card("BLANK", HOLE)), HOLED),
    "rice zblank": (with_card(packed(RAW.astype("int16")), card("ZBLANK", HOLE)), HOLED),
    "rice with an axis of 1": (packed(RAW.astype("int16")[:1]), RAW[:1]),
    "lossless floats": (packed(HOLED.astype("f4"), "GZIP_2", quantize_level=0), HOLED),
    "gzip": gzip.compress(cube()),
    "gzip in members": members(cube()),
    "gzip in a name with .Zeeman": gzip.compress(cube()),
    "gzip with padding": gzip.compress(cube()) + bytes(512),
    "gzip of tiles": gzip.compress(packed(RAW.astype("int16"))),
    "gzip of an unsorted header": gzip.compress(unpadded(UNSORTED)),
    "bzip2 as .bz2": bz2.compress(cube()),
    "last block short": unpadded(cube()),
    "last block of tiles short": packed(RAW.astype("int16"))[:-1000],
    "a few bytes too many": cube() + b"\x1a\x01junk",
    "simple is false": unit([card("SIMPLE", "F"), *layout()], PIXELS),
    "free format": unit(["SIMPLE  = T", *(re.sub("= +", "= ", c) for c in layout())], PIXELS),
    "equals out of place": unit(
        ["SIMPLE = T", *(re.sub(" *= +", "=", c) for c in layout())], PIXELS
    ),
    "layout in lower case": unit([SIMPLE, *(text.lower() for text in layout())], PIXELS),
    "layout out of order": UNSORTED,
    "layout twice": cube(*layout()),
    "lengths as reals": cube(axes=("10.", "12.0", "2.0E0")),
    "an axis too many": cube(card("NAXIS4", 1)),
    "zeros after end": unit([SIMPLE, *layout()], PIXELS, fill=b"\0"),
    "zeros for blanks": unit([text.ljust(80, "\0") for text in (SIMPLE, *layout())], PIXELS),
    "line ends in cards": unit([text.ljust(78) + "\r\n" for text in (SIMPLE, *layout())], PIXELS),
    "text after end": cube().replace(b"END".ljust(20), b"END      / of header"),
}

# Cards that break the standard, and the text that a stored header must still hold.
CARDS = {
    "no quotes": (["OBJECT  = Jupiter / planet"], "OBJECT  = 'Jupiter"),
    "no closing quote": (["OBJECT  = 'Jupiter"], "Jupiter"),
    "lone quote": (["OBJECT  = 'Barnard's star'"], "OBJECT  = 'Barnard''s star'"),
    "lower case": (["exptime = 0.25"], "EXPTIME =                 0.25"),
    "decimal comma": (["EXPTIME = 0,25"], "0,25"),
    "no value": (["FILTER  ="], "FILTER"),
    "nan": (["CCD-TEMP= NaN"], "NaN"),
    "complex": (["PHASE   = (1.5, 2.5)"], "(1.5, 2.5)"),
    "repeated": (["FILTER  = 'red'", "FILTER  = 'blue'"], "blue"),
    "latin-1": (["OBSERVER= 'Ren\xe9'"], "'Ren%C3%A9"),
    "utf-8": (["OBSERVER= '李'".encode().decode("latin-1")], "'%E6%9D%8E"),
    "tab": (["HISTORY a\tb"], "a%09b"),
    "odd name": (["GAIN(DB)= 12.5"], "GAIN(DB)"),
    "long odd name": ([f"HIERARCH {'ESO DET ' * 6}X = 7"], "DET X"),
    "no equals": (["NOTE    seeing was poor"], "seeing was poor"),
    "stray continue": (["CONTINUE  'left over'"], "left over"),
    "old date": (["DATE-OBS= '11/03/76'"], "DATE-OBS= '1976-03-11'"),
    "coordinates": (["CD1_1   = 1.", "CROTA2  = 3.", "CDELT1  = 0", "EPOCH   = 'J2000'"], "CD1_1"),
}
KINDS |= {f"card {name}": cube(*cards) for name, (cards, _) in CARDS.items()}

TIMES = {
    "old date": (["DATE-OBS= '11/03/76'", "UT      = '07:08:09'"], "1976-03-11T07:08:09"),
    "slashes": (["DATE-OBS= '2002/05/21'", "TIME-OBS= '00:18:06.5'"], "2002-05-21T00:18:06.5"),
    "short hour": (["DATE-OBS= '2002-05-21'", "TIME-OBS= ' 7:08:09'"], "2002-05-21T07:08:09"),
    "zone": (["DATE-OBS= '2020-05-06T01:00:00+02:00'"], "2020-05-05T23:00:00"),
    "mjd": (["MJD-OBS = 58975.25"], "2020-05-06T06:00:00.000"),
    "ambiguous": (["DATE-OBS= '01/02/2024'"], None),
}
KINDS |= {f"time {name}": cube(*cards) for name, (cards, _) in TIMES.items()}


@pytest.fixture(scope="module")
def selected(module_harness):
    """Each kind's event, and the messages."""
    folder = module_harness.folder / "in"
    folder.mkdir()
    for name, kind in KINDS.items():
        (folder / f"{name}.fits").write_bytes(kind if isinstance(kind, bytes) else kind[0])
    args = ["--metric", "gradient", "--set", "screen=false", "--out", "out", "--json"]
    out, err = module_harness.spawn(
        module_harness.lucky_command("select", "in", *args)
    ).communicate()
    events = module_harness.parse_lines(out)
    return {Path(event["frames"][0]["source"] or "").stem: event for event in events}, err


@pytest.mark.parametrize("name", KINDS)
def test_a_file_gives_its_physical_values(selected, name):
    events, messages = selected
    assert [line for line in messages.splitlines() if f"in/{name}.fits" in line] == []
    frames = RAW if isinstance(KINDS[name], bytes) else KINDS[name][1]
    stored = [fits.getdata(path) for path in column(events[name], "path")]
    np.testing.assert_array_equal(stored, frames)
    np.testing.assert_allclose(column(events[name], "score"), reference.gradient(frames), 1e-5)


def test_every_stored_file_passes_fitsverify(selected):
    assert "error" not in selected[1]
    check_fitsverify([path for event in selected[0].values() for path in column(event, "path")])


@pytest.mark.parametrize("name", CARDS)
def test_a_malformed_card_is_not_lost(selected, name):
    path = selected[0][f"card {name}"]["frames"][0]["path"]
    assert CARDS[name][1] in fits.getheader(path).tostring()


@pytest.mark.parametrize("name", TIMES)
def test_times_in_other_forms(selected, name):
    assert selected[0][f"time {name}"]["time"] == TIMES[name][1]


REFUSED = {
    "table": (written(fits.BinTableHDU(np.zeros(3, [("a", "i4")]))), "no image"),
    "spectrum": (cube(axes=(240,)), "no image"),
    "unreadable scaling": (cube("BZERO   = 'half'"), "BZERO is not a number"),
    "no length": (unit([SIMPLE, *layout()[:-1]], PIXELS), "NAXIS"),
    "bitpix 12": (unit([SIMPLE, *layout(12)], PIXELS), "BITPIX"),
    "a pixel short": (unpadded(cube())[:-1], "truncated"),
    "a pixel short and unsorted": (unpadded(UNSORTED)[:-1], "truncated"),
    "gzip cut": (gzip.compress(cube())[:-40], "truncated"),
    "gzip altered": (gzip.compress(cube())[:-8] + bytes(8), "damaged"),
}


def test_what_cannot_be_read_is_refused_with_the_cause(harness):
    for name, (data, _) in REFUSED.items():
        (harness.folder / f"{name}.fits").write_bytes(data)
    result = harness.lucky("rank", ".", "--json", status=1)
    assert result.stdout == ""
    for name, (_, cause) in REFUSED.items():
        assert re.search(f"/{name}.fits: .*{cause}", result.stderr), name
