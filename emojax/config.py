"""The base class of the config dataclasses, whose fields hold their own help text and valid range.

Each field is thereby a command-line flag, a validated keyword argument, and a key of a saved file.
"""

import copy
import dataclasses
import difflib
import functools
import json
import logging
import math
import os
import re
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from emojax.errors import UserError, quote_value

INT32_MAX = 2**31 - 1
INTERNAL_FIELD = {"is_internal": True}
"""The metadata of a field that is neither a flag nor a key of a file."""

ConfigFields = Mapping[str, dataclasses.Field[Any]]
"""The fields of a config class, by name."""

log = logging.getLogger(__name__)

_PLAIN_FIELD_METADATA = {"help": "", "minimum": -math.inf, "maximum": math.inf, "choices": ()}
"""The metadata of a field that is declared without `define_field`."""
_LIST_ITEM = re.compile(
    r"""(?:
        (?<!\d)\d{1,3}(?:,\d{3})*,0\d\d(?:,\d{3})*(?!\d)  # 1,000: a group that begins with 0 is no number by itself
      | (?<!\w);-?(?:[()]|[DPpOo/|](?![\w/]))             # an emoticon
      | [^,;\n\r\t\uff0c\u3001]                           # anything but a separator
    )+""",
    re.VERBOSE,
)
_DIGIT_GROUPS = re.compile(r"(?<!\d)\d{1,3}(?:,\d{3})+(?!\d)")


class RepeatedValues(tuple[str, ...]):
    """The values of a repeatable field that has several. Messages show them separated by plus signs."""

    def __str__(self) -> str:
        return " + ".join(self)


def define_field(
    default: Any, help_text: str, *, minimum: float = 0, maximum: float = INT32_MAX, choices: Sequence[str] = ()
) -> Any:
    """Declares a field of a `BaseConfig` subclass.

    Args:
        default: The value if none is given.
        help_text: The field's description in `--help`.
        minimum: The smallest valid number.
        maximum: The largest valid number.
        choices: The valid strings. If empty, any string is valid.

    Returns:
        A `dataclasses.Field`.
    """
    metadata = {"help": help_text, "minimum": minimum, "maximum": maximum, "choices": tuple(choices)}
    return dataclasses.field(default=default, metadata=metadata)


def get_config_fields(config_class: type) -> ConfigFields:
    """Returns the fields of a `BaseConfig` that a user can set, with evaluated annotations and complete metadata."""
    return _build_config_fields(config_class)  # mypy does not accept a dataclass's type as a cache key


@functools.cache
def _build_config_fields(config_class: type) -> ConfigFields:
    field_types = typing.get_type_hints(config_class)
    fields = {}
    for declared_field in dataclasses.fields(config_class):
        if declared_field.metadata != INTERNAL_FIELD:
            field = copy.copy(declared_field)
            field.type = field_types[field.name]
            field.metadata = types.MappingProxyType(_PLAIN_FIELD_METADATA | dict(field.metadata))
            fields[field.name] = field
    return fields


def validate_setting_name(name: str, valid_names: Collection[str]) -> None:
    """Raises `UserError`, with the closest match if there is one, unless `name` is in `valid_names`."""
    if name not in valid_names:
        close_matches = difflib.get_close_matches(name, valid_names, n=1)
        suggestion = f"; did you mean {close_matches[0]}?" if close_matches else ""
        raise UserError(f"unknown setting {json.dumps(name)}{suggestion}")


def parse_field_text(field: dataclasses.Field[Any], text: str) -> Any:
    """Returns the string or number that `text` spells for `field`, and raises `ValueError` if it spells none."""
    if text.lower() == "none" and is_optional_field(field):
        return None
    value_type = get_value_type(field)
    if value_type is str:
        return os.path.expanduser(text)  # noqa: PTH111 - `Path` would also normalize text that is not a path
    return value_type(text)


def normalize_field_value(field: dataclasses.Field[Any], value: Any) -> Any:
    """Returns `value` in the form that `BaseConfig` stores, and raises `UserError` if it is invalid for `field`."""
    if is_list_field(field):
        return _parse_list_value(field.name, value)
    if is_repeatable_field(field) and isinstance(value, list | tuple) and value:
        for item in value:
            _validate_value(field, item, is_item=True)
        return RepeatedValues(value) if len(value) > 1 else value[0]
    _validate_value(field, value)
    return value


def parse_key_value_pairs(field_name: str, text: str | None) -> dict[str, str]:
    """Parses a value of the form `a=b,c=d`.

    Args:
        field_name: The field that holds `text`, for the error message.
        text: The pairs, separated by commas.

    Returns:
        The values by their lowercase keys.
    """
    pairs = {}
    for item in filter(str.strip, (text or "").split(",")):
        key, separator, value = item.partition("=")
        if not key.strip() or not separator:
            raise UserError(f"`{field_name}` requires comma-separated pairs, as in a=b,c=d, not {text!r}")
        pairs[key.strip().lower()] = value.strip()
    return pairs


def get_value_type(field: dataclasses.Field[Any]) -> Any:
    """Returns the type of `field` without its `| None`, or the item type of a list field."""
    return (typing.get_args(field.type) or (field.type,))[0]


def is_optional_field(field: dataclasses.Field[Any]) -> bool:
    """Returns whether `field` accepts None."""
    return type(None) in typing.get_args(field.type)


def is_list_field(field: dataclasses.Field[Any]) -> bool:
    """Returns whether `field` has the type `tuple[str, ...]`."""
    return typing.get_origin(field.type) is tuple


def is_repeatable_field(field: dataclasses.Field[Any]) -> bool:
    """Returns whether `field` has the type `str | tuple[str, ...]`: one string, which is never split, or several."""
    return tuple[str, ...] in typing.get_args(field.type)


def split_list(text: str) -> list[str]:
    """Returns the items of `text`, which is a JSON array of strings, or else separated by commas or line breaks."""
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        items = None
    if isinstance(items, list):
        return [str(item) for item in items]
    items = _LIST_ITEM.findall(text)
    for number in _DIGIT_GROUPS.findall(text):
        if ",0" not in number:
            log.warning('Warning: %s is read as several items; for one number, write ["%s"]', number, number)
    return items


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseConfig:
    """A frozen group of `define_field` fields. A value of the wrong type or out of range raises `UserError`.

    A list field accepts a collection of strings, or one string of comma-separated items, and stores a tuple. A
    repeatable field accepts a string or a list of them, and stores a string unless there are several. A field with a
    plain default has no help text and no range.
    """

    def __post_init__(self) -> None:
        for name, field in get_config_fields(type(self)).items():
            object.__setattr__(self, name, normalize_field_value(field, getattr(self, name)))

    def to_json(self) -> dict[str, Any]:
        """Returns the fields as they are saved in files, in which a list field is one string for `split_list`."""
        return {name: _serialize_value(getattr(self, name)) for name in get_config_fields(type(self))}


def _serialize_value(value: Any) -> Any:
    if isinstance(value, RepeatedValues):
        return list(value)
    if not isinstance(value, tuple):
        return value
    text = ",".join(value)
    return text if tuple(_LIST_ITEM.findall(text)) == value else json.dumps(value, ensure_ascii=False)


def _parse_list_value(field_name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        items = split_list(value)
    elif isinstance(value, list | tuple):
        items = [str(item) for item in value]
    elif isinstance(value, set | frozenset):
        items = sorted(str(item) for item in value)
    else:
        raise UserError(f"`{field_name}` must be a string or a list of strings, not {quote_value(value)}")
    return tuple(item.strip() for item in items if item.strip())


def _validate_value(field: dataclasses.Field[Any], value: Any, is_item: bool = False) -> None:
    if value is None and is_optional_field(field) and not is_item:
        return
    value_type = get_value_type(field)
    accepted_types = (int, float) if value_type is float else (value_type,)
    if type(value) not in accepted_types:
        raise UserError(f"`{field.name}` must be of type {value_type.__name__}, not {quote_value(value)}")

    choices = field.metadata["choices"]
    if choices and value not in choices:
        raise UserError(f"`{field.name}` must be one of {', '.join(choices)}, not {quote_value(value)}")

    minimum = field.metadata["minimum"]
    maximum = field.metadata["maximum"]
    if value_type in (int, float) and not minimum <= value <= maximum:
        is_maximum_relevant = maximum != INT32_MAX or value > INT32_MAX or math.isnan(value)
        bounds = f"from {minimum} to {maximum}" if is_maximum_relevant else f"at least {minimum}"
        raise UserError(f"`{field.name}` must be {bounds}, not {value}")
