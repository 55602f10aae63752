"""Ranks, stacks, reconstructs and denoises arrays in this process, with the daemon's own code."""

import os
from typing import Any, Literal, overload

from . import _library
from ._connection import Event
from ._frames import describe, plain_cards, split_frames
from ._library import Answer, PathLike
from ._settings import settings_text
from ._wire import MAX_FRAMES, Pixels

CALIBRATION = ("dark", "flat", "mask")
ARRAY_PATH = "(array)"  # stands for a calibration array in messages and cards
MAX_PLANES = 2**31 - 1


def _call_on_burst(
    function: str,
    cube: Any,
    cards: Any,
    config: PathLike | None,
    settings: dict[str, Any],
    stage: str = "",
) -> Answer:
    frames, _ = split_frames(cube, "the cube", MAX_FRAMES)
    if settings.get("frames") not in (None, 0, len(frames)):
        raise ValueError(
            f"the cube's {len(frames)} frames are one burst; slice it, and leave out `frames`"
        )
    arrays = {"frames": describe(frames, "the cube", cards)}
    for name in CALIBRATION:
        if not isinstance(settings.get(name), str | bytes | os.PathLike | None):
            arrays[name] = describe(split_frames(settings[name], name, MAX_PLANES)[0], name)
            settings[name] = ARRAY_PATH
    text = settings_text(settings)
    return _library.call(function, {"stage": stage}, config=config, settings=text, arrays=arrays)


def rank(cube: Any, *, cards: Any = None, config: PathLike | None = None, **settings: Any) -> Event:
    """
    Ranks `cube`, a 3-D array or a list of frames, as one burst, and returns its `ranked` event.

    Any setting is a keyword, and a group is a dict. They override those of the file `config`.
    `dark`, `flat` and `mask` are arrays or paths. `cards` is one header, or one for each frame.
    """
    event: Event = _call_on_burst("rank", cube, cards, config, settings).result
    return event


def _combine(
    stage: str,
    cube: Any,
    cards: Any,
    config: PathLike | None,
    return_cards: bool,
    settings: dict[str, Any],
) -> Pixels | tuple[Pixels, Any]:
    made, images = _call_on_burst("combine", cube, cards, config, settings, stage)
    headers = [one and plain_cards(one) for one in made]
    if empty := [group for group, one in enumerate(headers) if one is None]:
        _library.warn(f"the groups {empty} have no good frame, so their images are NaN")
    answer = (images, headers) if len(images) > 1 else (images[0], headers[0])
    return answer if return_cards else answer[0]


@overload
def stack(cube: Any, *, return_cards: Literal[False] = False, **settings: Any) -> Pixels: ...
@overload
def stack(cube: Any, *, return_cards: Literal[True], **settings: Any) -> tuple[Pixels, Any]: ...
def stack(
    cube: Any,
    *,
    cards: Any = None,
    config: PathLike | None = None,
    return_cards: bool = False,
    **settings: Any,
) -> Pixels | tuple[Pixels, Any]:
    """
    Ranks `cube` as `rank` does, and returns the float32 mean of its good frames, once aligned.

    If `cards` divide the frames into groups, the result has an image for each group. With
    `return_cards`, the image comes with its header as a dict, or with a list of those.
    """
    return _combine("stack", cube, cards, config, return_cards, settings)


@overload
def reconstruct(cube: Any, *, return_cards: Literal[False] = False, **settings: Any) -> Pixels: ...
@overload
def reconstruct(
    cube: Any, *, return_cards: Literal[True], **settings: Any
) -> tuple[Pixels, Any]: ...
def reconstruct(
    cube: Any,
    *,
    cards: Any = None,
    config: PathLike | None = None,
    return_cards: bool = False,
    **settings: Any,
) -> Pixels | tuple[Pixels, Any]:
    """
    Returns one diffraction-limited float32 image from all the valid frames of `cube`.

    It takes the arguments of `stack`. For full sharpness, give `telescope` as a dict with
    `aperture_m`, `wavelength_nm` and `pixel_arcsec`.
    """
    return _combine("reconstruct", cube, cards, config, return_cards, settings)


def denoise(
    frame: Any,
    method: str = "wavelet",
    *,
    cards: Any = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Pixels:
    """
    Returns `frame`, or each frame of a cube, denoised by wavelet, perona_malik or ksvd, as float32.

    The settings are the method's group and `noise`, as in denoise(frame, noise={"sigma": 25}).
    """
    for name in CALIBRATION:
        if settings.get(name) is not None:
            raise ValueError(f"denoising takes no {name}; calibrate the frame first")
    frames, shape = split_frames(frame, "the frame", MAX_PLANES)
    arrays = {"frames": describe(frames, "the frame", cards)}
    text = settings_text(settings)
    answer = _library.call(
        "denoise", {"method": str(method)}, config=config, settings=text, arrays=arrays
    )
    return answer.pixels.reshape(shape)
