"""Flag parsing and error reporting for the scripts that also accept the flags of `emojax.train`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from bench.runner import BenchmarkError
from emojax.cli.parser import CommandParser, get_explicit_flags
from emojax.errors import UserError
from emojax.runs.settings import Settings


def parse_setting_overrides(flags: Sequence[str]) -> dict[str, Any]:
    """Returns the fields of `Settings` that `flags` set."""
    return get_explicit_flags(_build_settings_parser().parse_args(flags), Settings)


def run_script(main: Callable[[], None]) -> None:
    """Calls `main`. An invalid flag or a failed benchmark ends the process with a message and no traceback."""
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
    except UserError as error:
        sys.exit(_build_settings_parser().render_error(error))


def _build_settings_parser() -> CommandParser:
    parser = CommandParser("train", None)
    parser.add_config_flags("settings", Settings)
    return parser
