"""Adds a run's evaluation scores to its TensorBoard directory and to its run in a tracker."""

import contextlib
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

from emojax.errors import UserError
from emojax.io.atomic_write import write_atomically
from emojax.runs.run_directory import TENSORBOARD_DIRECTORY, RunDirectory
from emojax.tracking.event_file import EventFile
from emojax.tracking.tracker import open_tracker, read_identifiers

log = logging.getLogger(__name__)

SCORES_DIRECTORY = "scores"
"""Inside the TensorBoard directory. A newer file beside the training's own would stop TensorBoard from reading that."""


def log_scores(run: RunDirectory, scores: Mapping[str, float], step: int) -> None:
    """Logs the scores of a run that is not an export. A failure only logs a warning.

    Args:
        run: The run. Its tracker receives the scores only if training has logged to it.
        scores: The values by name.
        step: The step of the evaluated checkpoint.
    """
    if run.exported:
        return
    try:
        _write_event_file(run.path / TENSORBOARD_DIRECTORY / SCORES_DIRECTORY, scores, step)
        if identifiers := read_identifiers(run):
            with open_tracker(run, identifiers) as tracker:
                tracker.log_metrics(scores, step)
    except UserError as error:
        log.warning("Warning: the scores are saved, but not logged: %s", error.message)


def _write_event_file(directory: Path, scores: Mapping[str, float], step: int) -> None:
    """Writes the file locally and then copies it, because `directory` may be in GCS."""
    with tempfile.TemporaryDirectory(prefix="emojax-") as directory_name:
        staging_directory = Path(directory_name)
        with contextlib.closing(EventFile(staging_directory)) as event_file:
            event_file.add_scalars(scores, step)
        (staged_path,) = staging_directory.iterdir()
        write_atomically(directory / staged_path.name, staged_path.read_bytes())
