"""Compressed FITS input: gzip, bzip2 and compress are read, and oversized files are refused."""

import bz2
import gzip
import io
import re
import subprocess

import numpy as np
import pytest
from astropy.io import fits
from support.checks import column
from support.reference import make_burst

MIB = 1 << 20
FRAMES = make_burst(3, (64, 80))


def compress(data, most_bits=12):
    """As Unix compress, which clears its table here as soon as it is full."""
    out = bytearray([0x1F, 0x9D, 0x80 | most_bits])

    def put(codes, bits, padded):
        for at in range(0, len(codes), 8):
            group = codes[at : at + 8]
            size = bits if padded else -(-len(group) * bits // 8)
            out.extend(sum(c << i * bits for i, c in enumerate(group)).to_bytes(size, "little"))

    table, codes, bits, code = {}, [], 9, data[0]
    for byte in data[1:]:
        if (code, byte) in table:
            code = table[code, byte]
            continue
        codes.append(code)
        table[code, byte], code = 257 + len(table), byte
        if 257 + len(table) == 1 << most_bits:
            put([*codes, 256], bits, padded=True)
            table, codes, bits = {}, [], 9
        elif 257 + len(table) > 1 << bits:
            put(codes, bits, padded=True)
            codes, bits = [], bits + 1
    put([*codes, code], bits, padded=False)
    return bytes(out)


def written(*hdus):
    file = io.BytesIO()
    fits.HDUList(list(hdus)).writeto(file)
    return file.getvalue()


def header(*axes, first=("SIMPLE", True)):
    lengths = [(f"NAXIS{number}", length) for number, length in enumerate(axes, 1)]
    return fits.Header([first, ("BITPIX", 16), ("NAXIS", len(axes)), *lengths]).tostring().encode()


def tiles(**cards):
    """A cube in one Rice tile, whose cards are then overwritten."""
    hdu = fits.CompImageHDU(np.arange(2 * 64 * 64, dtype="i2").reshape(2, 64, 64))
    whole = written(fits.PrimaryHDU(), hdu)
    for name, value in {"NAXIS2": 1, "ZTILE2": 64, "ZTILE3": 2, **cards}.items():
        at = whole.rindex(f"{name:8}=".encode())
        whole = whole[:at] + fits.Card(name, value).image.encode() + whole[at + 80 :]
    return whole


CUBE = written(fits.PrimaryHDU(FRAMES))


def test_every_way_of_packing_gives_the_same_pixels(harness):
    packed = {
        "plain.fits": CUBE,
        "streams.fits.bz2": bz2.compress(CUBE[:5000]) + bz2.compress(CUBE[5000:]) + bytes(9),
        "cleared.fits.Z": compress(CUBE),
        "wide.fits.Z": compress(CUBE, 16),
    }
    for name, data in packed.items():
        (harness.folder / name).write_bytes(data)
        if name.endswith(".Z"):
            assert subprocess.check_output(["gzip", "-dc"], input=data) == CUBE
    events = harness.lucky_events("select", *packed, "--out", "out", "--metric", "gradient")
    assert [column(event, "digest") for event in events] == [column(events[0], "digest")] * 4


def test_what_is_too_large_is_refused_from_its_header_in_one_line(harness):
    """The damage at the end of these files would be found first, if they were inflated."""
    zeros = gzip.compress(bytes(8 * MIB)) * 5 + b"\x1f\x8b damaged"
    large, extension = header(1000, 1000, 20), header(1000, 1000, 20, first=("XTENSION", "IMAGE"))
    beyond = "inflate to 39 MiB, and the limit is 16 .memory_mib.; decompress"
    refused = {
        "large": (gzip.compress(large) + zeros, beyond),
        "large bzip2": (bz2.compress(large) + b"BZh9 damaged", beyond),
        # libarchive decompresses 64 KiB at a time, so the damage lies beyond that.
        "large compress": (compress(large + bytes(99999)) + b"\xff" * 9, beyond),
        "large extension": (gzip.compress(CUBE + extension) + zeros, beyond),
        "wide": (gzip.compress(header(20000, 2) + bytes(80000)), "limit is 16384 pixels a side"),
        "hollow": (gzip.compress(header(1000, 1000)), "truncated: its header needs 2002880 bytes"),
        "no header": (zeros, "not a FITS file"),
        "no end": (gzip.compress(CUBE[:400]) + zeros, "not a FITS file"),
        "long tail": (gzip.compress(CUBE) + zeros, "belong to no HDU"),
        "hollow tiles": (tiles(ZNAXIS3=9999, ZTILE3=9999), "bytes of tiles cannot hold"),
        "hollow blocks": (tiles(ZVAL1=2**30, ZNAXIS3=9999, ZTILE3=9999), "tiles cannot hold"),
        "hollow planes": (tiles(ZCMPTYPE="HCOMPRESS_1", ZNAXIS3=999, ZTILE3=999), "cannot hold"),
        "large tile": (
            tiles(ZCMPTYPE="HCOMPRESS_1", ZNAXIS1=3160, ZNAXIS2=3160, ZTILE1=3160, ZTILE2=3160),
            f"tiles of one frame would {beyond}",
        ),
        "cut bzip2": (bz2.compress(CUBE)[:-9], "bzip2 data are truncated"),
        "no bzip2": (b"BZ" + CUBE, "bzip2 data are damaged"),
        "altered compress": (compress(CUBE)[:5] + b"\xff" * 99, "data are damaged"),
    }
    for name, (data, _) in refused.items():
        (harness.folder / f"{name}.fits").write_bytes(data)
    stderr = harness.lucky("rank", ".", "--set", "memory_mib=16", status=1).stderr
    for name, (_, cause) in refused.items():
        (line,) = (line for line in stderr.splitlines() if f"/{name}.fits: " in line)
        assert re.search(cause, line), line


@pytest.mark.parametrize(
    ("args", "status"),
    [("denoise a.fits b.fits --method wavelet", 1), ("rank b.fits --set dark=a.fits", 2)],
)
def test_the_limit_holds_for_denoising_and_calibration(harness, args, status):
    (harness.folder / "a.fits").write_bytes(bz2.compress(header(1000, 1000)))
    stderr = harness.lucky(*args.split(), "--set", "memory_mib=1", status=status).stderr
    assert "would inflate to 2 MiB, and the limit is 1 " in stderr
