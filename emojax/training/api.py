"""Training from Python, with the settings and the results of `python -m emojax.train`."""

import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emojax.errors import TrainingInterruptedError, UserError
from emojax.io.paths import parse_run_path
from emojax.runs.run_directory import RunDirectory
from emojax.runs.settings import PATH_SETTINGS
from emojax.runtime.distributed import wait_for_all_hosts
from emojax.training.loop import Callback
from emojax.training.run_setup import train
from emojax.training.settings_resolution import merge_config_file


def train_run(
    workdir: str | os.PathLike[str],
    settings: Mapping[str, Any],
    callback: Callback | None,
    config: str | os.PathLike[str] | None,
    stop_after: int | None,
    profile: bool,
) -> RunDirectory:
    """Trains with the arguments of `emojax.fit`, and returns the run once every host can read its last checkpoint."""
    if not isinstance(workdir, str | os.PathLike):
        raise UserError(f"`workdir` must be the path of a directory, not {workdir!r}")
    if callback is not None and not callable(callback):
        raise UserError(f"`callback` must be a function of one metrics record, not {callback!r}")
    values = {name: _convert_value(name, value) for name, value in settings.items()}
    overrides = merge_config_file(None if config is None else Path(config).expanduser(), values)
    try:
        result = train(parse_run_path(workdir), overrides, stop_after, profile, callback)
    except TrainingInterruptedError as error:
        interruption = error
    else:
        wait_for_all_hosts()
        return result.run
    wait_for_all_hosts()
    # Training has only deferred the signal. The caller's handler now receives it, and by default does not return.
    signal.raise_signal(interruption.signal_number)
    raise interruption


def _convert_value(name: str, value: Any) -> Any:
    """Returns `value` as a flag would supply it: a path as a string with `~` expanded, and no NumPy scalar."""
    if isinstance(value, list | tuple):
        return [_convert_value(name, item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike) or (name in PATH_SETTINGS and isinstance(value, str)):
        return os.path.expanduser(value)  # noqa: PTH111 - `Path` would also normalize text that is not a path
    return value
