"""Interprets a table's cell or a JSON value as a label, an id or a flag, in the same way for every format."""

import math
from typing import Any

_MISSING_VALUES = frozenset(
    {"", "NaN", "nan", "NAN", "NULL", "null", "Null", "N/A", "n/a", "#N/A", "<NA>", "NaT", "\\N"}
)
"""How databases, pandas and spreadsheets write a missing value. "None" and "NA" are labels, and "Nat" is a name."""


def is_missing(value: Any) -> bool:
    """Returns whether `value` is null, or the NaN that pandas writes for a blank cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def parse_name(value: Any) -> str | None:
    """Returns a label, speaker or id as text, or None if `value` is missing. The values 1, 1.0 and "1.0" are equal."""
    if is_missing(value):
        return None
    text = str(value).strip()
    if text in _MISSING_VALUES:
        return None
    integer_part, point, fraction = text.partition(".")
    if point and integer_part.removeprefix("-").isdecimal() and not fraction.strip("0"):
        return integer_part
    return text
