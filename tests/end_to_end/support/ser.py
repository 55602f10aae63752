"""Writes SER captures, as well or as badly as capture programs do."""

import struct
from datetime import datetime, timedelta

START = datetime(2024, 5, 6, 23, 30)


def ticks(time):
    return (time - datetime(1, 1, 1)) // timedelta(microseconds=1) * 10


def stamps(count, start=START):
    """A trailer: 10 ms and one tick from frame to frame."""
    return struct.pack(f"<{count}q", *(ticks(start) + 100_001 * i for i in range(count)))


def header(shape, depth, count, **fields):
    given = {"signature": b"LUCAM-RECORDER", "colour": 0, "flag": 0, "texts": (b"", b"", b"")}
    given |= {"local": ticks(START + timedelta(hours=8)), "utc": ticks(START)} | fields
    numbers = (0, given["colour"], given["flag"], shape[1], shape[0], depth, count)
    return struct.pack(
        "<14s7i40s40s40s2q",
        *(given["signature"], *numbers, *given["texts"], given["local"], given["utc"]),
    )


def capture(frames, order="<", depth=None, count=None, **fields):
    """A header and the frames, with no trailer."""
    count = len(frames) if count is None else count
    head = header(frames.shape[1:], depth or 8 * frames.itemsize, count, **fields)
    return head + frames.astype(frames.dtype.newbyteorder(order)).tobytes()
