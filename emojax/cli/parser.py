"""The flag parser of the commands, which derives flags from config dataclasses."""

import argparse
import dataclasses
import re
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any, NoReturn

from emojax.config import (
    BaseConfig,
    get_config_fields,
    get_value_type,
    is_list_field,
    is_repeatable_field,
    parse_field_text,
    split_list,
)
from emojax.errors import UserError
from emojax.io.paths import is_gcs_path, parse_run_path
from emojax.runtime.distributed import DistributedConfig
from emojax.runtime.precision import PRECISIONS

_PARAMETER_NAME = re.compile(r"`(\w+)`")
_METAVARS = {int: "N", float: "X", str: "NAME"}


class CommandParser(argparse.ArgumentParser):
    """The parser of `python -m emojax.COMMAND`. An invalid flag raises `UserError`.

    A flag's `dest` is the name of the library parameter that receives it. `render_flags` relies on that.
    """

    def __init__(self, command: str, description: str | None, add_help: bool = True) -> None:
        program = f"python -m emojax.{command}"
        super().__init__(program, "%(prog)s [flags]", description, add_help=add_help, allow_abbrev=False)
        self.is_distributed = False

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (--help lists the flags)")

    def add_run_flags(self, has_precision: bool = True) -> None:
        """Adds flags for the arguments of `emojax.load`, with `--precision` only if `has_precision`."""
        self.add_argument("--workdir", type=parse_run_path, required=True, metavar="DIR", help="the run directory")
        self.add_argument("--model", metavar="NAME", help="the package.module:NAME of the run's model, if it is custom")
        if has_precision:
            help_text = "the dtype of matrix multiplications (default: float32)"
            self.add_argument("--precision", choices=PRECISIONS, default="float32", help=help_text)

    def add_distributed_flags(self) -> None:
        """Adds the flags of a multi-host job. `invoke_command` connects the hosts that they name."""
        self.add_config_flags("multi-host jobs", DistributedConfig)
        self.is_distributed = True

    def add_config_flags(
        self,
        title: str,
        config_class: type[BaseConfig],
        field_names: Container[str] | None = None,
        required: Container[str] = (),
    ) -> None:
        """Adds one flag for each field of a config. A flag that the user omits is absent from the parsed result.

        To give a field another default in one command, call `set_defaults` first.

        Args:
            title: The heading of the flags in `--help`.
            config_class: The dataclass whose fields become flags.
            field_names: The fields to add. Default: all.
            required: The fields whose flags must be given.
        """
        group = self.add_argument_group(title)
        for field in get_config_fields(config_class).values():
            if field_names is not None and field.name not in field_names:
                continue
            help_text = field.metadata["help"]
            command_default = self.get_default(field.name)
            default = field.default if command_default is None else command_default
            if field.name not in required and default not in (None, "", ()):
                help_text += f" (default: {default})"
            group.add_argument(
                "--" + field.name.replace("_", "-"),
                default=argparse.SUPPRESS if command_default is None else command_default,
                required=field.name in required,
                help=help_text.strip().replace("%", "%%"),  # argparse expands % in help text
                **_build_value_options(field),
            )

    def parse_deferred_flags(self, flags: Sequence[str], arguments: argparse.Namespace) -> argparse.Namespace:
        """Returns `arguments` with any of `flags` that a subclass can parse only after the hosts are connected."""
        return arguments

    def format_help(self) -> str:
        for action in self._actions:
            action.help = action.help and self.render_flags(action.help)
        return super().format_help()

    def render_flags(self, text: str) -> str:
        """Returns `text` with each parameter name in backticks replaced by its flag, if this command has one."""
        flags = self._get_flags()
        return _PARAMETER_NAME.sub(lambda match: flags.get(match[1], match[0]), text)

    def render_error(self, error: UserError) -> str:
        """Returns the message of `error` in terms of flags, with its hint if this command has the flags it names."""
        is_hint_applicable = set(_PARAMETER_NAME.findall(error.hint)) <= self._get_flags().keys()
        return self.render_flags(str(error) if is_hint_applicable else error.message)

    def _get_flags(self) -> dict[str, str]:
        return {action.dest: action.option_strings[0] for action in self._actions if action.option_strings}


class _RepeatAction(argparse.Action):
    """Stores the value of a flag, or a tuple of its values if it is repeated or has several."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        previous = getattr(namespace, self.dest, self.default)
        if previous is not self.default:
            values = [*previous, *values] if isinstance(previous, tuple) else [previous, *values]
        setattr(namespace, self.dest, values[0] if len(values) == 1 else tuple(values))


def get_explicit_flags(arguments: argparse.Namespace, config_class: type[BaseConfig]) -> dict[str, Any]:
    """Returns the values in `arguments` of those fields of `config_class` that the user gave as flags."""
    return {name: value for name, value in vars(arguments).items() if name in get_config_fields(config_class)}


def build_config[Config: BaseConfig](arguments: argparse.Namespace, config_class: type[Config]) -> Config:
    """Returns a `config_class` with the values in `arguments`, and with defaults for the other fields."""
    return config_class(**get_explicit_flags(arguments, config_class))


def parse_path(text: str) -> Path:
    """Returns the local path `text` with `~` expanded, which shells do not do in `--flag=~/file`."""
    if is_gcs_path(text):
        raise argparse.ArgumentTypeError(f"must be a local path, not {text}")
    return Path(text).expanduser()


def _build_value_options(field: dataclasses.Field[Any]) -> dict[str, Any]:
    """Returns the arguments of `add_argument` that say how the flag of `field` takes its value."""
    value_type = get_value_type(field)
    if value_type is bool:
        return {"action": argparse.BooleanOptionalAction}
    metavar = "|".join(field.metadata["choices"]) or _METAVARS[value_type]
    if is_list_field(field):
        return {"type": split_list, "metavar": metavar, "action": "extend"}
    options = {"type": _make_value_parser(field), "metavar": metavar}
    if is_repeatable_field(field):
        return options | {"action": _RepeatAction, "nargs": "+"}
    return options


def _make_value_parser(field: dataclasses.Field[Any]) -> Callable[[str], Any]:
    def parse_value(text: str) -> Any:
        return parse_field_text(field, text)

    parse_value.__name__ = get_value_type(field).__name__  # argparse puts it in "invalid int value"
    return parse_value
