"""Parses timestamps, as dates in their common spellings or as numbers in their common units."""

import datetime
import re

_NUMERIC_DATE = re.compile(r"(?<![\d./-])(\d{1,2})[./-](\d{1,2})[./-](?:\d{4}|\d{2})(?!\d)")
"""Matches a date such as 01/03/2024, in which either the day or the month comes first."""
_DECIMAL = re.compile(r"\d+(?:\.\d+)?(?:[eE]\+?\d{1,2})?")
_MONTH_COUNT = 12
_MAX_UNIX_SECONDS = 1e11
"""A larger number is in milliseconds, microseconds or nanoseconds."""
_SPREADSHEET_DAYS = (30_000, 70_000)
"""The day numbers by which spreadsheets store the dates from 1982 to 2091."""
_SECONDS_PER_DAY = 86_400
_DEFAULT_DATE = datetime.datetime(2000, 1, 1)


def find_day_first_options(timestamp: str) -> set[bool] | None:
    """Returns the values of `is_day_first` under which `timestamp` can be valid, or None if they are irrelevant."""
    match = _NUMERIC_DATE.search(timestamp)
    if not match:
        return None
    first_number, second_number = map(int, match.groups())
    months_by_option = {False: first_number, True: second_number}
    return {is_day_first for is_day_first, month in months_by_option.items() if month <= _MONTH_COUNT}


def parse_timestamp(timestamp: str, is_day_first: bool) -> float | None:
    """Returns `timestamp` in seconds from a fixed origin, or None if it is unparseable. The default time zone is UTC.

    Args:
        timestamp: A date and time, a Unix time in any unit, or a spreadsheet's day number.
        is_day_first: Whether 01/03/2024 is the first of March.
    """
    if _DECIMAL.fullmatch(timestamp):
        return _convert_to_seconds(float(timestamp))
    try:
        moment = datetime.datetime.fromisoformat(timestamp)
    except ValueError:
        from dateutil import parser  # slow to import and to run, so it handles only the other spellings

        try:
            # With `dayfirst`, dateutil would also read 2024/03/01 as the third of January.
            has_numeric_date = _NUMERIC_DATE.search(timestamp) is not None
            moment = parser.parse(timestamp, default=_DEFAULT_DATE, dayfirst=is_day_first and has_numeric_date)
        except (ValueError, OverflowError):
            return None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _convert_to_seconds(number: float) -> float:
    min_day, max_day = _SPREADSHEET_DAYS
    if min_day <= number <= max_day and not number.is_integer():
        return number * _SECONDS_PER_DAY
    while number > _MAX_UNIX_SECONDS:
        number /= 1000
    return number
