"""Writes keyword arguments in the syntax of a settings file, so that C's parser judges them."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.]*")
# No setting takes this, so the parser answers with the values that the setting does take.
UNUSABLE = "({})"


def _string(value: bytes) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in value) + '"'


def _value(value: Any) -> str:
    if hasattr(value, "unit"):  # an astropy Quantity, whose unit need not be the setting's
        return UNUSABLE
    if isinstance(value, np.floating):
        value = float(str(value))  # A float32 0.3 would otherwise be 0.30000001192092896.
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return f"{value:d}.0"  # libconfig's integers are of 32 bits
    if isinstance(value, float) and math.isfinite(value):
        return repr(value)
    if isinstance(value, str | bytes | os.PathLike) and b"\0" not in os.fsencode(value):
        return _string(os.fsencode(value))
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_value, value))})"
    if isinstance(value, Mapping):
        return f"{{ {settings_text(value)}}}"
    return UNUSABLE


def settings_text(settings: Mapping[str, Any]) -> str:
    """A value of None leaves its setting out."""
    for name in settings:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ValueError(f"unknown setting {name!r}")
    given = {name: value for name, value in settings.items() if value is not None}
    return "".join(f"{name} = {_value(value)}; " for name, value in given.items())
