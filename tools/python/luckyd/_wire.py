"""Checks a frame against the protocol's limits, and builds its message. A breach is ValueError."""

import json
import operator
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from ._cards import iso_time, json_cards

MAX_SIDE = 16384
MAX_FRAMES = 10_000
MAX_HEADER_BYTES = 64 * 1024
TYPES = ("uint8", "uint16", "int16", "int32", "uint32", "float32", "float64")
KINDS = ("science", "dark", "flat", "other")
BURST_ID = re.compile(r"(?!\.)[A-Za-z0-9_.-]{1,64}")

Pixels = NDArray[Any]


def checked_int(value: Any, name: str, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return operator.index(value)


def checked_burst_id(value: str | int) -> str:
    if not isinstance(value, str | int | np.integer) or not BURST_ID.fullmatch(str(value)):
        raise ValueError(
            "burst must be a whole number, or 1 to 64 of A-Z a-z 0-9 _ - . not starting with a "
            f"dot, not {value!r}"
        )
    return str(value)


def checked_pixels(frame: ArrayLike) -> Pixels:
    pixels = np.asarray(frame)
    if pixels.ndim != 2 or not all(1 <= side <= MAX_SIDE for side in pixels.shape):
        raise ValueError(
            f"a frame has rows and columns, each from 1 to {MAX_SIDE}, not shape {pixels.shape}"
        )
    if pixels.dtype.name not in TYPES:
        raise ValueError(f"a frame's type is one of {', '.join(TYPES)}, not {pixels.dtype.name}")
    return pixels


def format_text(pixels: Pixels) -> str:
    return f"{pixels.shape[0]} x {pixels.shape[1]} {pixels.dtype.name}"


def make_header(pixels: Pixels, time: Any, cards: Any, **fields: str | int) -> bytes:
    """Returns the JSON header, with `fields` as further members."""
    members: dict[str, Any] = {"shape": pixels.shape, "type": pixels.dtype.name, **fields}
    if time is not None:
        members["time"] = iso_time(time)
    if cards is not None:
        members["cards"] = json_cards(cards)
    text = json.dumps(members, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"with its cards the header is {len(text)} bytes; the limit is 64 KiB")
    return text


def digest_of(pixels: Pixels) -> str:
    """Returns the digest by which a `stored` event lists these pixels."""
    return str(xxhash.xxh3_128_hexdigest(pixels.data))


@dataclass(frozen=True)
class Message:
    """One frame that is ready to send. `digest` is of `pixels` as they were when it was made."""

    index: int
    header: bytes
    pixels: Pixels
    digest: str


def make_message(index: int, header: bytes, pixels: Pixels, copy: bool) -> Message:
    """Without `copy`, shares the memory of `pixels` if they are little-endian and contiguous."""
    pixels = pixels.astype(pixels.dtype.newbyteorder("<"), order="C", copy=copy)
    return Message(index, header, pixels, digest_of(pixels))
