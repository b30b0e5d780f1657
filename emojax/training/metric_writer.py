"""Sends each training record to the metric files, the tracker and the progress bar, on the primary host only."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from emojax.runs.run_directory import RunDirectory
from emojax.runtime.distributed import is_primary_host
from emojax.tracking.tracker import Tracker, open_tracker, read_identifiers
from emojax.training.metric_files import MetricFiles, open_metric_files, read_metric_lines, select_scalars
from emojax.training.progress_bar import ProgressBar


class MetricWriter:
    """The destination of the training loop's records. `open_metric_writer` creates it."""

    def __init__(self, progress_bar: ProgressBar, files: MetricFiles | None, tracker: Tracker | None) -> None:
        """Writes to these destinations. On all but the primary host, `files` and `tracker` are None."""
        self._progress_bar = progress_bar
        self._files = files
        self._tracker = tracker

    def set_status(self, status: str) -> None:
        """Shows `status` in the progress bar, until the next record."""
        self._progress_bar.set_status(status)

    def write(self, record: Mapping[str, Any]) -> None:
        """Writes and displays `record`, a line of metrics.jsonl."""
        if self._files is not None:
            self._files.append_record(record)
            self._progress_bar.show_record(record)
        if self._tracker is not None:
            self._tracker.log_metrics(select_scalars(record), record["step"])

    def flush_files(self) -> None:
        """Updates the run directory with all records written so far."""
        if self._files is not None:
            self._files.flush()


@contextlib.contextmanager
def open_metric_writer(
    run: RunDirectory, start_step: int, step_count: int, tracker: Tracker | None
) -> Iterator[MetricWriter]:
    """Opens a run's metric files, and displays its progress bar.

    Args:
        run: The run.
        start_step: The step that training resumes after, or 0. Saved records of later steps are discarded.
        step_count: The last step of the run.
        tracker: From `open_training_tracker`.

    Yields:
        The writer.
    """
    files_context = (
        open_metric_files(run.path, run.settings, start_step) if is_primary_host() else contextlib.nullcontext()
    )
    with ProgressBar(start_step, step_count, enabled=is_primary_host()) as progress_bar, files_context as files:
        yield MetricWriter(progress_bar, files, tracker)


@contextlib.contextmanager
def open_training_tracker(run: RunDirectory, start_step: int) -> Iterator[Tracker | None]:
    """Resumes the tracker run of `run`, or creates one that receives the records up to `start_step`.

    Args:
        run: The run, whose settings name the tracker.
        start_step: The step that training resumes after. From step 0, the tracker run is always new.

    Yields:
        The tracker, or None if the settings name none or this is not the primary host.
    """
    if run.settings.tracker is None or not is_primary_host():
        yield None
        return
    identifiers = read_identifiers(run) if start_step else {}
    with open_tracker(run, identifiers) as tracker:
        if not identifiers:
            for record in map(json.loads, read_metric_lines(run.path, start_step)):
                tracker.log_metrics(select_scalars(record), record["step"])
        yield tracker
