"""Checks and conversions of what users hand in."""

import json
import math
import re
from datetime import timedelta

Duration = float | timedelta

_SURROGATE = re.compile("[\ud800-\udfff]")
_ENCODER = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def seconds(what: str, duration: Duration) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{what} is {duration!r}; give seconds or a timedelta, of zero or more")
    return value


def checked_name(what: str, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name):
        raise ValueError(f"{what} {name!r} is not a name; use 1 to 128 ASCII letters, digits, `_` and `-`")
    return name


def to_json(what: str, value: object) -> str:
    try:
        text = _ENCODER.encode(value)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        fix = "use dicts, lists, valid Unicode text, finite numbers, booleans and None"
        raise ValueError(f"{what} is not JSON: {error}; {fix}") from None
    return text


def to_utf8(text: str) -> bytes:
    return _SURROGATE.sub("\ufffd", text).encode()


def boundary_before(utf8: bytes | bytearray, index: int) -> int:
    """The last place up to `index` where the text can be cut without splitting a character."""
    if index >= len(utf8):
        return len(utf8)
    while utf8[index] & 0xC0 == 0x80:
        index -= 1
    return index
