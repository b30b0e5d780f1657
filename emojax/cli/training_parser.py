"""The parser of the `train` command, whose flags depend on the model that `--model` names."""

import argparse
from collections.abc import Sequence
from typing import Any

from emojax.cli.parser import CommandParser
from emojax.errors import UserError
from emojax.models.table import find_model, is_custom_model
from emojax.runs.settings import Settings, get_setting_fields


class TrainingParser(CommandParser):
    """A parser that also has a flag for each field of a custom model's config.

    Those flags are parsed after the hosts are connected, because the import of a model can initialize JAX's backend,
    which prevents connecting.
    """

    _pending_model_name: str | None = None
    """The custom model whose flags have not been added yet."""

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parses the flags `args`. With a custom model, it leaves unknown flags to `parse_deferred_flags`."""
        model_parser = CommandParser("train", None, add_help=False)
        model_parser.add_argument("--model", default=Settings.model)
        model_name = model_parser.parse_known_args(args)[0].model
        if not is_custom_model(model_name):
            return super().parse_intermixed_args(args, namespace)
        self._pending_model_name = model_name
        return self.parse_known_intermixed_args(args, namespace)[0]

    def parse_deferred_flags(self, flags: Sequence[str], arguments: argparse.Namespace) -> argparse.Namespace:
        """Imports any custom model, and returns all `flags` parsed, with those of its config."""
        self._add_custom_flags()
        return super().parse_intermixed_args(flags)

    def format_help(self) -> str:
        self._add_custom_flags()
        return super().format_help()

    def _add_custom_flags(self) -> None:
        model_name = self._pending_model_name
        self._pending_model_name = None
        if model_name is None or (config_class := find_model(model_name).config) is None:
            return
        get_setting_fields(model_name)  # validates `config_class`
        try:
            self.add_config_flags(model_name, config_class)
        except argparse.ArgumentError as error:
            raise UserError(f"the config of `model`={model_name}: {error.message}; rename that field") from None


def get_setting_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the built-in and custom settings that the user gave as flags to a `TrainingParser`."""
    fields = get_setting_fields(getattr(arguments, "model", Settings.model))
    return {name: value for name, value in vars(arguments).items() if name in fields}
