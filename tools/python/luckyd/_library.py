"""Calls the C library through ctypes. The structures mirror library/call.h and formats/array.h."""

import ctypes
import functools
import json
import logging
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._wire import TYPES, Pixels

LIBRARY_NAME = "luckyd-python.so"
ROLES = ("frames", "dark", "flat", "mask")  # in the order of lk_image_role
EXCEPTIONS = (ValueError, RuntimeError, OSError)  # in the order of lk_exception

PathLike = str | os.PathLike[str]


class _Format(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("cols", ctypes.c_int), ("type", ctypes.c_int))


class _Frame(ctypes.Structure):
    _fields_ = (
        ("pixels", ctypes.c_void_p),
        ("row_stride", ctypes.c_ssize_t),
        ("col_stride", ctypes.c_ssize_t),
        ("is_swapped", ctypes.c_bool),
        ("cards", ctypes.c_char_p),
    )


class Array(ctypes.Structure):
    """Shows frames of one shape, and of one of TYPES, to C where they lie. It keeps them alive."""

    _fields_ = (("format", _Format), ("count", ctypes.c_int), ("frames", ctypes.POINTER(_Frame)))

    def __init__(self, frames: Sequence[Pixels], cards: Sequence[bytes]) -> None:
        self._pixels = frames
        described = (_Frame * len(frames))()
        for i, (frame, text) in enumerate(zip(frames, cards, strict=True)):
            described[i] = _Frame(frame.ctypes.data, *frame.strides, not frame.dtype.isnative, text)
        first = frames[0]
        super().__init__(
            _Format(*first.shape, TYPES.index(first.dtype.name)), len(frames), described
        )


class _Call(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_char_p),
        ("arguments", ctypes.c_char_p),
        ("path", ctypes.c_char_p),
        ("config", ctypes.c_char_p),
        ("settings", ctypes.c_char_p),
        ("arrays", ctypes.POINTER(Array) * len(ROLES)),
        ("is_cancelled", ctypes.c_bool),
        ("reply", ctypes.c_void_p),
        ("exception", ctypes.c_int),
        ("pixels", ctypes.c_void_p),
        ("format", _Format),
        ("count", ctypes.c_int),
    )


class Answer(NamedTuple):
    result: Any
    pixels: Pixels  # a cube, which is empty if the function makes no pixels


@functools.cache
def _load() -> ctypes.CDLL:
    path = Path(os.environ.get("LUCKYD_LIBRARY") or Path(__file__).with_name(LIBRARY_NAME))
    if not path.exists():
        raise ImportError(
            f"arrays and archives need luckyd's C library, and {path} does not exist. Uninstall "
            "this package, and install it from the root of the source tree instead of tools/python"
        )
    try:
        library = ctypes.CDLL(str(path.resolve()))
    except OSError as error:
        raise ImportError(f"cannot load luckyd's C library: {error}") from None
    library.luckyd_call.argtypes = [ctypes.POINTER(_Call)]
    library.luckyd_free.argtypes = [ctypes.c_void_p]
    library.luckyd_call.restype = library.luckyd_free.restype = None
    return library


def _path_bytes(path: PathLike | None) -> bytes | None:
    encoded = None if path is None else os.fsencode(path)
    if encoded and b"\0" in encoded:
        raise ValueError(f"the path {path!r} holds a null character")
    return encoded


def _take_pixels(library: ctypes.CDLL, request: _Call) -> Pixels:
    """Returns the answer's pixels as an array that frees them when its last view is gone."""
    if not request.pixels:
        return np.empty((0, 0, 0))
    shape = (request.count, request.format.rows, request.format.cols)
    # A ctypes array would make a new type for each size, and none is ever freed.
    owner = _Memory(request.pixels, shape, np.dtype(TYPES[request.format.type]).str)
    weakref.finalize(owner, library.luckyd_free, request.pixels).atexit = False
    return np.asarray(owner)


class _Memory:
    def __init__(self, address: int, shape: tuple[int, ...], typestr: str) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": typestr,
        }


def _run(library: ctypes.CDLL, request: _Call) -> tuple[bytes, Pixels]:
    """
    Returns the reply and the pixels. Python handles signals only between calls, so the call gets a
    thread of its own, and a KeyboardInterrupt in this one cancels it.
    """
    answers: list[tuple[bytes, Pixels]] = []
    finished = threading.Event()  # An interrupted Thread.join would take the thread for dead.

    def work() -> None:
        try:
            library.luckyd_call(request)
            pixels = _take_pixels(library, request)
            if request.reply:
                answers.append((ctypes.string_at(request.reply), pixels))
        finally:
            library.luckyd_free(request.reply)
            finished.set()

    thread = threading.Thread(target=work, name="luckyd")
    try:
        thread.start()
        finished.wait()
    except BaseException:
        request.is_cancelled = True
        if thread.is_alive():
            finished.wait()
        raise
    thread.join()
    if not answers:
        raise MemoryError
    return answers[0]


def warn(message: str) -> None:
    """Warns on behalf of the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def call(
    function: str,
    arguments: Mapping[str, Any],
    *,
    path: PathLike | None = None,
    config: PathLike | None = None,
    settings: str = "",
    arrays: Mapping[str, Array] | None = None,
) -> Answer:
    """Runs a function of library/entry.c without the GIL. `arrays` are named by ROLES."""
    request = _Call(
        function.encode(),
        json.dumps(arguments).encode(),
        _path_bytes(path),
        _path_bytes(config),
        settings.encode(),
    )
    for role, array in (arrays or {}).items():
        request.arrays[ROLES.index(role)] = ctypes.pointer(array)
    text, pixels = _run(_load(), request)
    reply = json.loads(text)
    for is_warning, message in reply["log"]:
        (warn if is_warning else logging.getLogger("luckyd").info)(message)
    if (error := reply.get("error")) is not None:
        is_memory = error.endswith("out of memory")
        raise (MemoryError if is_memory else EXCEPTIONS[request.exception])(error)
    return Answer(reply["result"], pixels)
