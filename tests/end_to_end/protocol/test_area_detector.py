"""Headers as each release of areaDetector's ZeroMQ plugin, and other array-1.0 senders, write."""

import itertools
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from astropy.io import fits
from support.checks import check_stored
from support.reference import make_burst

FRAMES = make_burst(3)
EPICS_EPOCH_S = 631_152_000
NUMBERS = itertools.count(1)


@pytest.fixture(scope="module")
def camera(module_harness):
    return module_harness.daemon(frames=len(FRAMES), metric="gradient").start().sender()


def send(camera, pixels, htype, shape, more=b"", ndattr=b'"ColorMode":0', number=1):
    header = b'{"htype":%s, "type":"%s", "shape":%s, "frame":%d, %s"ndattr":{%s}}' % (
        htype,
        pixels.dtype.name.encode(),
        shape,
        number,
        more,
        ndattr,
    )
    camera.send_parts([header, pixels.tobytes()])


def acquire(camera, frames=FRAMES, htype=b'"array-1.0"', shape=b"[48,64]", **parts):
    """Returns the burst's `stored` event, and the FITS header of its first frame."""
    for pixels in frames:
        send(camera, pixels, htype, shape, number=next(NUMBERS), **parts)
    event = camera.reply("stored")
    return event, fits.getheader(event["frames"][0]["path"])


@pytest.mark.parametrize(
    ("htype", "shape"),
    [
        (b'["chunk-1.0"]', b"[64,48]"),
        (b'["array-1.0"]', b"[64,48]"),
        (b'["array-1.0"]', b"[64,48,1]"),
        (b'"chunk-1.0"', b"[64,48]"),
        (b'"array-1.0"', b"[48,64]"),
        (b'"array-1.0"', b"[1,48,64]"),
        (b'"array-1.0"', b"[48,64,1]"),
    ],
)
def test_every_releases_shape_gives_the_same_frames(camera, htype, shape):
    event, _ = acquire(camera, htype=htype, shape=shape, more=b'"encoding":"", ')
    check_stored(event, FRAMES, camera.daemon.root)
    assert event["warnings"] == []


@pytest.mark.parametrize("name", [b"endianness", b"endianess"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float64"])
def test_big_endian_pixels_keep_their_values(camera, name, dtype):
    frames = make_burst(3, dtype=dtype)
    swapped = frames.astype(frames.dtype.newbyteorder(">"))
    check_stored(
        acquire(camera, swapped, more=b'"%s":"big", ' % name)[0], frames, camera.daemon.root
    )


def test_int8_is_stored_as_int16(camera):
    frames = np.random.default_rng(1).integers(-128, 128, FRAMES.shape, dtype="int8")
    check_stored(acquire(camera, frames)[0], frames.astype("int16"), camera.daemon.root)


@pytest.mark.parametrize(
    ("shape", "more", "cause"),
    [
        (b"[48,64]", b'"encoding":"lz4", ', 'encoding is "lz4"'),
        (b"[96,64]", b'"encoding":"blosc", ', 'encoding is "blosc"'),
        (b"[48,64]", b'"cmpr":"s-lz4", ', 'cmpr is "s-lz4"'),
        (b"[48,64]", b'"endianness":"network", ', "endianness must be little or big"),
        (b"[16,64,3]", b"", "not RGB"),
    ],
)
def test_bytes_that_are_not_plain_pixels_are_refused(camera, shape, more, cause):
    send(camera, FRAMES[0], b'"array-1.0"', shape, more)
    assert cause in camera.reply("refused")["reason"]


@pytest.mark.parametrize("epoch_s", [EPICS_EPOCH_S, 0], ids=["1990", "1970"])
def test_a_time_stamp_near_the_hosts_clock_is_the_frames_time(camera, epoch_s):
    when_s = int(time.time()) - 60 + 0.25
    event, header = acquire(camera, more=b'"timeStamp":%.2f, ' % (when_s - epoch_s))
    date = datetime.fromtimestamp(when_s, UTC).strftime("%FT%T.%f")
    assert (event["time"], header["DATE-OBS"], header["TIMESTMP"]) == (date, date, when_s - epoch_s)


def test_other_time_stamps_are_kept_but_are_no_dates(camera):
    six_digits = float(f"{time.time() - EPICS_EPOCH_S:.6g}")
    for stamp in 1234.5678, 7e8 + 1, 9.87654321e14, six_digits:
        _, header = acquire(camera, more=b'"timeStamp":%.17g, ' % stamp)
        assert (header["TIMESTMP"], header.get("DATE-OBS")) == (stamp, None)


@pytest.mark.parametrize(
    ("ndattr", "mosaic", "pattern"),
    [
        (b'"ColorMode":1,"BayerPattern":0', True, "RGGB"),
        (b'"BayerPattern":1,"ColorMode":1', True, "GBRG"),
        (b'"Lens":"2" f/8","BayerPattern":2,"ColorMode":1', True, "GRBG"),
        (b'"ColorMode":1', True, None),
        (b'"ColorMode":0,"BayerPattern":0', False, None),
    ],
)
def test_the_colour_attributes_mark_a_bayer_frame(camera, ndattr, mosaic, pattern):
    event, header = acquire(camera, ndattr=ndattr)
    assert (event["mosaic"], header.get("BAYERPAT")) == (mosaic, pattern)


def test_yuv_is_stored_but_not_ranked(camera):
    event, _ = acquire(camera, ndattr=b'"ColorMode":6')
    assert (event["counts"]["unranked"], "YUV" in event["frames"][0]["reason"]) == (3, True)


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (b'"1.25" filter"', '1.25" filter'),
        (b'"D:\\new\\"', "D:\\new\\"),
        (b"\0", None),
        (b"nan", None),
    ],
)
def test_a_broken_attribute_costs_no_frame_and_no_other_attribute(camera, value, kept):
    event, header = acquire(camera, ndattr=b'"Before":1,"Odd":%s,"After":"z"' % value)
    check_stored(event, FRAMES, camera.daemon.root)
    assert (header["BEFORE"], header.get("ODD"), header["AFTER"]) == (1, kept, "z")
    assert len(event["warnings"]) == 1
