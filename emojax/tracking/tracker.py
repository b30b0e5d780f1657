"""The interface of the experiment trackers, and the link from a run directory to its run in a tracker."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from emojax.errors import UserError
from emojax.io.input_files import read_json
from emojax.io.storage import path_exists, read_with_retries
from emojax.runs.checkpoint_format import summarize_error
from emojax.runs.run_directory import RunDirectory
from emojax.runs.run_files import translate_content_errors, write_json

log = logging.getLogger(__name__)

TRACKER_FILE = "trackers.json"
"""Holds the `Tracker.identifiers` of a run, by the tracker's name."""

_CLIENT_ENVIRONMENTS = {
    "wandb": {"WANDB_ERROR_REPORTING": "false"},
    "mlflow": {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"},
}
"""For each tracker, the defaults of those options of its client that only environment variables can set."""


class Tracker(Protocol):
    """An open run in an experiment tracker. The module `NAME_tracker` has the `TRACKER_CLASS` of each tracker.

    Attributes:
        identifiers: What the client needs to resume this run.
    """

    identifiers: dict[str, str]

    def __init__(self, run_name: str, identifiers: Mapping[str, str]) -> None:
        """Resumes the run with `identifiers`, or creates one that is called `run_name` if they are empty."""

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """Records the JSON `settings`, some of which may differ from those of an earlier call."""

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        """Queues `values` for upload. `step` may be lower than in an earlier call."""

    def close(self, has_failed: bool) -> None:
        """Waits for the queued values, and marks the run as finished or failed."""


def import_tracker_class(name: str) -> type[Tracker]:
    """Imports the tracker `name`, and raises `UserError` if its client is not installed."""
    try:
        with _set_default_environment(_CLIENT_ENVIRONMENTS[name]):
            return importlib.import_module(f"emojax.tracking.{name}_tracker").TRACKER_CLASS
    except ModuleNotFoundError as error:
        raise UserError(f"`tracker`={name} requires {error.name}; install it with pip install -e '.[{name}]'") from None


def read_identifiers(run: RunDirectory) -> dict[str, str]:
    """Returns the identifiers of `run` in the tracker that its settings name, which are empty if it has none yet."""
    content = _read_tracker_file(run)
    with translate_content_errors(run.path / TRACKER_FILE, "delete it to start a new run in the tracker"):
        return dict(content.get(run.settings.tracker, {}))


@contextlib.contextmanager
def open_tracker(run: RunDirectory, identifiers: Mapping[str, str]) -> Iterator[Tracker]:
    """Opens a run in the tracker that the settings of `run` name, and logs those settings.

    Args:
        run: The run, whose `TRACKER_FILE` receives the identifiers of a new tracker run.
        identifiers: From `read_identifiers`, or empty for a new tracker run.

    Yields:
        The tracker. If it fails to close, that is only a warning, because the run directory has all the values.

    Raises:
        UserError: If the client is not installed, or cannot open the run.
    """
    name = run.settings.tracker
    assert name is not None, "the run has no tracker"
    tracker_class = import_tracker_class(name)
    with _set_default_environment(_CLIENT_ENVIRONMENTS[name]):
        with _translate_client_errors(run, is_resumed=bool(identifiers)):
            tracker = tracker_class(run.path.name, identifiers)
        has_failed = True
        try:
            if not identifiers:
                write_json(run.path / TRACKER_FILE, _read_tracker_file(run) | {name: tracker.identifiers})
            with _translate_client_errors(run, is_resumed=False):
                tracker.log_settings(run.settings.to_json())
            yield tracker
            has_failed = False
        finally:
            _close_tracker(tracker, name, has_failed)


def _read_tracker_file(run: RunDirectory) -> Any:
    file_path = run.path / TRACKER_FILE
    return read_with_retries(file_path, lambda: read_json(file_path)) if path_exists(file_path) else {}


def _close_tracker(tracker: Tracker, name: str, has_failed: bool) -> None:
    try:
        tracker.close(has_failed)
    except Exception as error:
        log.warning("Warning: %s may not have received all values: %s", name, summarize_error(error))


@contextlib.contextmanager
def _translate_client_errors(run: RunDirectory, is_resumed: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the clients also raise the exceptions of their HTTP and database libraries
        message = f"cannot log to {run.settings.tracker}: {summarize_error(error)}"
        if is_resumed:
            message += f". To start a new run in it, delete {run.path / TRACKER_FILE}"
        raise UserError(message, hint="set `tracker`=none to train without it") from None


@contextlib.contextmanager
def _set_default_environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """Sets those environment variables of `defaults` that are unset, until the block ends."""
    missing_values = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(missing_values)
    try:
        yield
    finally:
        for name in missing_values:
            os.environ.pop(name, None)
