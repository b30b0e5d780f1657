"""Validates the config dataclass in which a custom model declares its own settings."""

import dataclasses
import inspect
from collections.abc import Container
from typing import Any

from emojax.config import BaseConfig, ConfigFields, get_config_fields
from emojax.errors import UserError
from emojax.io.input_files import add_error_location
from emojax.models.table import find_model

_SCALAR_TYPES = (bool, int, float, str)
_SUPPORTED_TYPES = (*_SCALAR_TYPES, *(scalar_type | None for scalar_type in _SCALAR_TYPES), tuple[str, ...])


def get_custom_fields(model_name: str, reserved_names: Container[str]) -> ConfigFields:
    """Imports a model, and returns the fields of its config, which are empty if it has none.

    Args:
        model_name: A built-in model's name, or `package.module:NAME`.
        reserved_names: The names that no field may have.

    Raises:
        UserError: If a field cannot be a flag and a key of settings.json.
    """
    config_class = find_model(model_name).config
    if config_class is None:
        return {}
    with add_error_location(f"the config of `model`={model_name}"):
        _validate_config_class(config_class)
        fields = get_config_fields(config_class)
        for field in fields.values():
            _validate_field(field, reserved_names)
    return fields


def _validate_config_class(config_class: object) -> None:
    if not (isinstance(config_class, type) and issubclass(config_class, BaseConfig)):
        raise UserError(f"expected a subclass of emojax.config.BaseConfig, not {config_class!r}")
    # An undecorated subclass inherits the fields of its base, and ignores its own annotations.
    if not inspect.get_annotations(config_class).keys() <= config_class.__dataclass_fields__.keys():
        raise UserError(f"decorate {config_class.__name__} with @dataclasses.dataclass(frozen=True, kw_only=True)")


def _validate_field(field: dataclasses.Field[Any], reserved_names: Container[str]) -> None:
    if field.name in reserved_names:
        raise UserError(f"the field {field.name} has the name of a built-in setting; rename it")
    if field.name != field.name.lower():
        raise UserError(f"the field {field.name} must have a lowercase name, because settings files ignore case")
    if field.default is dataclasses.MISSING:
        raise UserError(f"the field {field.name} requires a default value")
    if field.type not in _SUPPORTED_TYPES:
        raise UserError(
            f"the field {field.name} has the type {field.type};"
            " use bool, int, float or str, optionally with | None, or tuple[str, ...]"
        )
