"""Reads files of settings in JSON and YAML.

YAML infers a type from each value's spelling, which makes `1e-3` a string, `no` a boolean and `010` the number 8. So
this module takes only the text of each value from the parser, and converts it to the type of its setting.
"""

import dataclasses
from pathlib import Path
from typing import Any

import yaml

from emojax.config import ConfigFields, get_value_type, parse_field_text
from emojax.errors import UserError
from emojax.io.input_files import InputFile, add_error_location, read_json

YAML_SUFFIXES = (".yaml", ".yml")

_PAIR_SETTINGS = ("columns", "where", "label_map")
"""The settings of the form a=b,c=d, which a YAML file may write as a mapping."""
_NULL_TAG = "tag:yaml.org,2002:null"


def read_config_file(path: Path, fields: ConfigFields) -> dict[str, Any]:
    """Reads a user's file of settings, which may omit any setting, and may write hyphens for underscores.

    Args:
        path: A YAML file if it has one of `YAML_SUFFIXES`, and otherwise a JSON file.
        fields: The settings, whose types the YAML values are converted to.

    Returns:
        The values by name. Neither is validated: a value that has no field or cannot be converted remains text.

    Raises:
        UserError: If the file is unreadable, is not one mapping, or is YAML and repeats a name.
    """
    if path.suffix.lower() not in YAML_SUFFIXES:
        return read_json_settings(path)
    values = {}
    for key_node, value_node in _read_yaml_entries(path):
        with add_error_location(f"{path}, line {key_node.start_mark.line + 1}"):
            name = _normalize_name(_get_scalar_text(key_node))
            if name in values:
                raise UserError(f"{name} is set more than once")
            values[name] = _convert_node(value_node, fields[name]) if name in fields else value_node.value
    return values


def read_json_settings(path: Path) -> dict[str, Any]:
    """Returns the values in the JSON file `path` by name, without validating them."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must contain one JSON object of settings")
    return {_normalize_name(key): value for key, value in content.items()}


def _normalize_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _read_yaml_entries(path: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    """Returns the key and value nodes of the file's mapping. No object is constructed, so no tag can run code."""
    with InputFile.from_path(path).open_text() as file:
        try:
            root_node = yaml.compose(file.read(), yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            location = f"{path}, line {mark.line + 1}" if mark else path
            reason = ", ".join(filter(None, (error.context, error.problem)))
            raise UserError(f"{location}: not valid YAML ({reason})") from None
        except yaml.YAMLError as error:
            raise UserError(f"{path}: not valid YAML ({str(error).splitlines()[0]})") from None
    if not isinstance(root_node, yaml.MappingNode):
        raise UserError(f"{path} must contain one YAML mapping of settings, as in batch_size: 32")
    return root_node.value


def _convert_node(node: yaml.Node, field: dataclasses.Field[Any]) -> Any:
    _validate_tag(node)
    if node.tag == _NULL_TAG:
        return None
    if isinstance(node, yaml.SequenceNode):
        return [_convert_text(_get_scalar_text(item_node), field) for item_node in node.value]
    if isinstance(node, yaml.MappingNode) and field.name in _PAIR_SETTINGS:
        return _join_pairs(node)
    return _convert_text(_get_scalar_text(node), field)


def _convert_text(text: str, field: dataclasses.Field[Any]) -> Any:
    """Returns `text` as a value of `field`, or unchanged if it is invalid, for validation to report."""
    value_type = get_value_type(field)
    if value_type is bool:
        return yaml.SafeLoader.bool_values.get(text.lower(), text)
    try:
        return parse_field_text(field, text)
    except ValueError:
        return _convert_integral_float(text) if value_type is int else text


def _convert_integral_float(text: str) -> int | str:
    """Returns the integer that `text` spells as a float, such as 1e4, or else `text`."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else text


def _join_pairs(node: yaml.MappingNode) -> str:
    """Returns a mapping in the form a=b,c=d. A null value becomes an empty one."""
    pairs = {}
    for key_node, value_node in node.value:
        key = _get_scalar_text(key_node)
        if key in pairs:
            raise UserError(f"{key} is set more than once")
        pairs[key] = "" if value_node.tag == _NULL_TAG else _get_scalar_text(value_node)
    return ",".join(f"{key}={value}" for key, value in pairs.items())


def _get_scalar_text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise UserError("expected a single value; settings are not nested, so write each as name: value")
    _validate_tag(node)
    return node.value.strip()  # a block scalar ends with a line break


def _validate_tag(node: yaml.Node) -> None:
    if node.tag not in yaml.SafeLoader.yaml_constructors:
        raise UserError(f"the YAML tag {node.tag} is not supported")
