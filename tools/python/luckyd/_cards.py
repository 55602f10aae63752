"""Times and FITS cards as astronomers hold them, made fit for JSON. Astropy is never imported."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

ISO_TIME = re.compile(
    r"(?!9999)(\d{4})-?(\d\d)-?(\d\d)[Tt ](\d\d):?(\d\d):?([0-5]\d|60)(?:[.,](\d+))?"
    r"(?:[Zz]|([+-](?:[01]\d|2[0-3]))(?::?([0-5]\d))?)?",
    re.ASCII,
)
# What describes a header's own file. The daemon would leave these out, with a warning each.
STRUCTURAL = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|LONGSTRN|INHERIT|"
    r"CHECKSUM|DATASUM|BURST|FRAMEIDX|SEL(METR|SCORE|RANK|VERD)"
)


def _time_as_text(value: Any) -> Any:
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


def time_text(value: Any) -> str:
    """ISO 8601 that the daemon is sure to take."""
    text = _time_as_text(value)
    if isinstance(text, str) and (match := ISO_TIME.fullmatch(text)):
        year, month, day, hour, minute, second, decimals, zone, zone_minutes = match.groups()
        try:
            datetime.datetime(int(year), int(month), int(day), int(hour), int(minute))
        except ValueError as error:
            raise ValueError(f"time {text!r} does not exist: {error}") from None
        return (
            f"{year}-{month}-{day}T{hour}:{minute}:{second}"
            + (f".{decimals}" if decimals else "")
            + (f"{zone}:{zone_minutes or '00'}" if zone else "")
        )
    raise ValueError(
        "time must be a datetime, a datetime64, an astropy Time or ISO 8601 such as "
        f"2026-03-14T02:15:00.012, not {value!r}"
    )


def plain(value: Any) -> Any:
    """In JSON's types. This takes anything, since no card may cost a frame."""
    if value is np.ma.masked:  # an empty cell of a table
        return None
    value = _time_as_text(value)
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, datetime.timedelta):
        return [value.total_seconds(), "[s]"]
    if isinstance(value, np.floating):
        return float(str(value))  # float32's 0.002 is not to become 0.0020000000949949026
    if isinstance(value, np.ndarray) and hasattr(value, "unit"):  # an astropy Quantity
        return [plain(np.asarray(value)), f"[{value.unit}]"]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return plain(value[()])
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)


def _header_cards(header: Any) -> dict[str, Any]:
    cards: dict[str, Any] = {}
    for card in header.cards:
        name = card.keyword or "COMMENT"
        try:
            value = None if type(card.value).__name__ == "Undefined" else card.value
        except Exception:  # astropy's VerifyError; given None, the daemon warns of the card
            value = None
        if name in ("COMMENT", "HISTORY"):
            cards.setdefault(name, []).append(value)
        elif not STRUCTURAL.fullmatch(name):
            cards.setdefault(name, [value, card.comment])
    return cards


def is_cards(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "cards")


def plain_cards(cards: Any) -> Any:
    if not is_cards(cards):
        raise TypeError(f"cards must be a dict or an astropy Header, not {type(cards).__name__}")
    return plain(_header_cards(cards) if hasattr(cards, "cards") else cards)
