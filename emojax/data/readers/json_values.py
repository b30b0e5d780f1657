"""Interpreting single JSON values as texts, labels, speakers and ids."""

import functools
import json
import re
from typing import Any

from emojax.data.dialogue import Turn
from emojax.data.readers.cells import parse_name
from emojax.errors import UserError

_MAX_VALUE_PREVIEW_LENGTH = 40
_MAX_KEYS_PREVIEW_LENGTH = 200
_NAME_CACHE_SIZE = 4096
_SCORE = re.compile(r"[-+]?(?:\d*\.\d+(?:e[-+]?\d+)?|\d+e-\d+)")
_INTEGER = re.compile(r"-?\d+")
_SPEAKER_OBJECT_KEYS = ("role", "name", "username", "id")

LocatedValue = tuple[str, Any]
"""A record's location for messages, such as "a.jsonl, line 3", and its parsed JSON value."""


class LabelParser:
    """Parses the labels of one file. Once a score such as 0.83 has occurred, no number is a label."""

    def __init__(self, is_key_explicit: bool = False) -> None:
        """`is_key_explicit` is whether `columns` names the key of the labels, so that a score is an error."""
        self._is_key_explicit = is_key_explicit
        self._has_scores = False
        self._has_label_ids = False

    def parse_label(self, value: Any) -> str | None:
        """Returns `value` as a normalized label, or None if it is missing or a score.

        Raises:
            UserError: If `value` is not a string or a number, or is a score where labels are expected.
        """
        if value is None:
            return None
        name = _parse_scalar_name(value, "emotion")
        if name is None or name[0].isalpha():
            return name
        if _SCORE.fullmatch(name):
            self._register_score(name)
            return None
        if _INTEGER.fullmatch(name):
            if self._has_scores:
                return None
            self._has_label_ids = True
        return name

    def _register_score(self, score: str) -> None:
        if self._is_key_explicit:
            raise UserError(f'"emotion" is the score {score}, not a label; convert the scores to classes')
        if self._has_label_ids:
            raise UserError(
                f'"emotion" is the score {score}, but earlier values were read as labels',
                hint="if the key holds scores, ignore it with `columns`=emotion=",
            )
        self._has_scores = True


def parse_speaker(value: Any) -> str | None:
    """Returns the normalized speaker in `value`: a name, an object with a role or a name, or a list of names."""
    if value is None:
        return None
    if isinstance(value, dict):
        value = next((value[key] for key in _SPEAKER_OBJECT_KEYS if value.get(key) is not None), value)
    if isinstance(value, list):
        return " & ".join(filter(None, (_parse_scalar_name(item, "speaker") for item in value))) or None
    return _parse_scalar_name(value, "speaker")


def parse_id(value: Any) -> str | None:
    """Returns an id as text, or None if `value` is missing or is not a string or a number."""
    return parse_name(value) if type(value) in (str, int, float) else None


def get_text_field(fields: dict[str, Any], field: str) -> str:
    """Returns `fields[field]`, and raises `UserError` if it is missing or not a string."""
    if field not in fields:
        raise UserError(f'"{field}" is missing')
    value = fields[field]
    if not isinstance(value, str):
        raise UserError(f'"{field}" must be a string, found {format_preview(value)}')
    return value


def get_optional_name(fields: dict[str, Any], field: str) -> str | None:
    """Returns `fields[field]`, a string or an integer such as a label or an id, as text, or None if absent or blank."""
    value = fields.get(field)
    if value is None:
        return None
    if type(value) is int or (type(value) is float and value.is_integer()):  # `isinstance` would accept a boolean
        return str(int(value))
    return get_text_field(fields, field).strip() or None


def format_preview(value: Any, max_length: int = _MAX_VALUE_PREVIEW_LENGTH) -> str:
    """Returns the first `max_length` characters of `value` in JSON, for an error message."""
    return json.dumps(value, ensure_ascii=False, default=str)[:max_length]


def format_keys(value: dict[str, Any]) -> str:
    """Returns the keys of the JSON object `value`, for an error message."""
    return format_preview(list(value), _MAX_KEYS_PREVIEW_LENGTH)


def _parse_scalar_name(value: Any, field: str) -> str | None:
    if type(value) not in (str, int, float):  # `isinstance` would accept a boolean
        raise UserError(f'"{field}" must be a string, found {format_preview(value)}')
    return _normalize_name(value)


@functools.lru_cache(_NAME_CACHE_SIZE)
def _normalize_name(value: str | float) -> str | None:
    return Turn.from_raw("", parse_name(value)).emotion  # labels and speakers are normalized alike
