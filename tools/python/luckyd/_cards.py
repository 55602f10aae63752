"""Converts times and FITS cards from Python, numpy and astropy to JSON. Astropy is not imported."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

ISO_TIME = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)"  # the date, after which all is optional
    r"(?:[Tt ](\d\d):?(\d\d)(?::?([0-5]\d|60)(?:[.,](\d+))?)?"  # the time of day
    r"(?:[Zz]|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?)?",  # the zone
    re.ASCII,
)
# These keywords describe the file that a header came from. The daemon would drop each one with a
# warning, so they are not sent.
STRUCTURAL_KEYWORDS = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|LONGSTRN|INHERIT|"
    r"CHECKSUM|DATASUM|BURST|FRAMEIDX|SEL(METR|SCORE|RANK|VERD)"
)


def _time_as_text(value: Any) -> Any:
    """Returns a date or time object as ISO 8601 in UTC, and any other value unchanged."""
    if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, np.datetime64):
        coarse = np.datetime_data(value.dtype)[0] in ("h", "m")
        return str(value.astype("datetime64[s]") if coarse else value)
    if hasattr(value, "utc"):  # an astropy Time, which by default prints milliseconds only
        value = value.utc.replicate()
        value.precision = 6
        return str(value.isot)
    return value


def iso_time(value: Any) -> str:
    """Returns `value` as ISO 8601 text that the daemon accepts, or raises ValueError."""
    text = _time_as_text(value)
    if isinstance(text, str) and (match := ISO_TIME.fullmatch(text)):
        year, month, day, hour, minute, second, decimals, sign, *zone = match.groups("")
        offset = datetime.timedelta(hours=int(zone[0] or 0), minutes=int(zone[1] or 0))
        try:  # The seconds stay out of the arithmetic, so that a leap second survives it.
            local = datetime.datetime(
                int(year), int(month), int(day), int(hour or 0), int(minute or 0)
            )
            utc = local + offset if sign == "-" else local - offset
        except (ValueError, OverflowError) as error:
            raise ValueError(f"time {text!r} does not exist: {error}") from None
        if not hour:
            return utc.date().isoformat()
        fraction = f".{decimals}" if decimals else ""
        return f"{utc.isoformat(timespec='minutes')}:{second or '00'}{fraction}"
    raise ValueError(
        "time must be a datetime, a datetime64, an astropy Time or ISO 8601 such as "
        f"2026-03-14T02:15:00.012, not {value!r}"
    )


def json_value(value: Any) -> Any:
    """Converts any value to JSON's types. It never fails, so an odd card cannot lose a frame."""
    if value is np.ma.masked:  # an empty cell of a table
        return None
    value = _time_as_text(value)
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, datetime.timedelta):
        return [value.total_seconds(), "[s]"]
    if isinstance(value, np.floating):
        return float(str(value))  # A float32 0.002 would otherwise be 0.0020000000949949026.
    if isinstance(value, np.ndarray) and hasattr(value, "unit"):  # an astropy Quantity
        return [json_value(np.asarray(value)), f"[{value.unit}]"]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return json_value(value[()])
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, list | tuple | np.ndarray):
        return [json_value(item) for item in value]
    if isinstance(value, Mapping):
        return {str(name): json_value(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)


def _header_cards(header: Any) -> dict[str, Any]:
    """Returns the cards of an astropy Header as a dict, without the STRUCTURAL_KEYWORDS ones."""
    cards: dict[str, Any] = {}
    for card in header.cards:
        name = card.keyword or "COMMENT"
        try:
            value = None if type(card.value).__name__ == "Undefined" else card.value
        except Exception:  # This is astropy's VerifyError. None makes the daemon warn of the card.
            value = None
        if name in ("COMMENT", "HISTORY"):
            cards.setdefault(name, []).append(value)
        elif not STRUCTURAL_KEYWORDS.fullmatch(name):
            cards.setdefault(name, [value, card.comment])
    return cards


def is_cards(value: Any) -> bool:
    """Returns whether `value` is one frame's cards: a mapping or an astropy Header."""
    return isinstance(value, Mapping) or hasattr(value, "cards")


def json_cards(cards: Any) -> Any:
    if not is_cards(cards):
        raise TypeError(f"cards must be a dict or an astropy Header, not {type(cards).__name__}")
    return json_value(_header_cards(cards) if hasattr(cards, "cards") else cards)
