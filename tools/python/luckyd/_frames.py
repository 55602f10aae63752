"""Takes pixels and cards as users have them, and describes them to the C library."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._cards import is_cards, json_cards
from ._library import Array
from ._wire import MAX_SIDE, TYPES, Pixels

MAX_EXACT_INTEGER = 2**53  # in a float64
COLOUR_COUNTS = (3, 4)  # of RGB and RGBA

ma: Any = np.ma  # which has no annotations in numpy 1.24


def _is_list_of_frames(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and np.ndim(value[0]) >= 2


def _numbers(value: Any, name: str) -> Pixels:
    if isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be an array, not a path or text; read the file first")
    array = np.asanyarray(value)
    if array.dtype.kind not in "buif":
        found = type(value).__name__ if array.dtype == object else array.dtype.name
        raise TypeError(f"{name} must hold real numbers, not {found}")
    return array if ma.is_masked(array) else np.asarray(array)


def _without_leading_ones(array: Pixels, ndim: int) -> Pixels:
    while array.ndim > ndim and len(array) == 1:
        array = array[0]
    return array


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"{name} must have the shape (rows, columns) or (frames, rows, columns), not {shape}"
        )
    if max(shape[-2:]) > MAX_SIDE:
        raise ValueError(f"{name} has the shape {shape}; the limit is {MAX_SIDE} pixels a side")
    if len(shape) == 3 and shape[-1] in COLOUR_COUNTS:
        raise ValueError(
            f"{name} has the shape {shape} of a colour picture; use raw frames, or one colour"
        )


def split_frames(value: Any, name: str, max_count: int) -> tuple[list[Pixels], tuple[int, ...]]:
    """Returns the frames of an image, a cube or a list, without copying them, and its shape."""
    if isinstance(value, Iterator):
        value = list(value)
    if _is_list_of_frames(value):
        frames: Any = [_without_leading_ones(_numbers(frame, name), 2) for frame in value]
        for index, frame in enumerate(frames):
            if frame.shape != frames[0].shape:
                raise ValueError(
                    f"frame {index} of {name} has the shape {frame.shape}, and frame 0 "
                    f"{frames[0].shape}"
                )
        shape = (len(frames), *frames[0].shape)
        _check_shape(shape, name)
    else:
        array = _numbers(value, name)
        shape, array = array.shape, _without_leading_ones(array, 3)
        _check_shape(array.shape, name)
        frames = array if array.ndim == 3 else [array]
    if len(frames) > max_count:
        raise ValueError(f"{name} has {len(frames)} frames, and may have {max_count}")
    return list(frames), shape


def _common_type(frames: list[Pixels]) -> np.dtype[Any]:
    """Returns one of TYPES that holds every frame's values, and NaN if any pixel is masked."""
    found = np.result_type(*{frame.dtype for frame in frames})
    if any(map(ma.is_masked, frames)):
        found = np.result_type(found, np.float32)
    if found.name in TYPES:
        return found
    holding = (np.dtype(name) for name in TYPES if np.can_cast(found, name))
    return next(holding, np.dtype(np.float64))


def _converted(frame: Pixels, wanted: np.dtype[Any], name: str) -> Pixels:
    if ma.is_masked(frame):
        filled = np.array(_converted(ma.filled(frame, 0), wanted, name))
        filled[ma.getmaskarray(frame)] = np.nan
        return filled
    is_wide = frame.dtype.kind in "iu" and frame.dtype.itemsize == 8
    if is_wide and max(int(frame.max()), -int(frame.min())) > MAX_EXACT_INTEGER:
        raise ValueError(f"{name} has a 64-bit value beyond 2^53, so float64 cannot hold it")
    return np.asarray(frame if frame.dtype.name == wanted.name else frame.astype(wanted))


def _portable(value: Any) -> Any:
    """Replaces what neither a FITS card nor C's JSON parser can hold, so that the rest is read."""
    if isinstance(value, list):
        return [_portable(item) for item in value]
    if isinstance(value, dict):
        return {_portable(name): _portable(item) for name, item in value.items()}
    if isinstance(value, str):
        return value.replace("\0", " ")
    if isinstance(value, int) and abs(value) >= 2**63:
        return None
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cards_texts(cards: Any, count: int) -> list[bytes]:
    def text(one: Any) -> bytes:
        return json.dumps(_portable(json_cards(one)), ensure_ascii=False).encode(errors="replace")

    if cards is None or is_cards(cards) or not isinstance(cards, Iterable):
        return [text({} if cards is None else cards)] * count
    texts = [text(one) for one in cards]
    if len(texts) != count:
        raise ValueError(f"there are {count} frames, and cards for {len(texts)}")
    return texts


def describe(frames: list[Pixels], name: str, cards: Any = None) -> Array:
    """Copies only the frames that are masked, or are not of the type that all are read as."""
    wanted = _common_type(frames)
    texts = _cards_texts(cards, len(frames))
    return Array([_converted(frame, wanted, name) for frame in frames], texts)


def plain_cards(cards: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the comments from cards that come from C."""
    return {
        name: card if name in ("COMMENT", "HISTORY") else card[0] for name, card in cards.items()
    }
