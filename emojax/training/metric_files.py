"""Writes training records to metrics.jsonl and to TensorBoard event files."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from emojax.io.atomic_write import translate_write_errors, write_atomically
from emojax.io.locking import check_lock_not_lost
from emojax.io.paths import is_gcs_path
from emojax.io.storage import path_exists, read_with_retries
from emojax.runs.run_directory import METRICS_FILE, TENSORBOARD_DIRECTORY
from emojax.runs.settings import Settings
from emojax.tracking.event_file import EventFile

_NON_SCALAR_KEYS = ("step", "phase")


def select_scalars(record: Mapping[str, Any]) -> dict[str, float]:
    """Returns the numbers of `record`, a line of metrics.jsonl, except its step."""
    return {name: value for name, value in record.items() if name not in _NON_SCALAR_KEYS and value is not None}


class MetricFiles:
    """The open metric files of a run. `open_metric_files` creates it.

    Files that cannot be appended to in the run directory are written to a local staging directory, and `flush` copies
    them. That applies to every file of a GCS run, and to event files, which must end at a checkpoint's step.
    """

    def __init__(self, run_path: Path, staging_directory: Path, metrics_path: Path, event_writer: EventFile) -> None:
        self._run_path = run_path
        self._staging_directory = staging_directory
        self._metrics_path = metrics_path
        self._event_writer = event_writer

    def append_record(self, record: Mapping[str, Any]) -> None:
        """Appends `record` to metrics.jsonl, and each of its numbers to the event file."""
        with translate_write_errors(self._metrics_path), self._metrics_path.open("a") as file:
            print(json.dumps(record), file=file)
        self._event_writer.add_scalars(select_scalars(record), record["step"])

    def flush(self) -> None:
        """Copies the staged files to the run directory."""
        check_lock_not_lost(self._run_path)
        self._event_writer.flush()
        for staged_path in filter(Path.is_file, self._staging_directory.rglob("*")):
            relative_path = staged_path.relative_to(self._staging_directory).as_posix()
            write_atomically(self._run_path / relative_path, staged_path.read_bytes())


@contextlib.contextmanager
def open_metric_files(run_path: Path, settings: Settings, start_step: int) -> Iterator[MetricFiles]:
    """Opens the metric files of a run for appending.

    Args:
        run_path: The run directory.
        settings: The run's settings, for TensorBoard's HParams dashboard.
        start_step: The step that training resumes after. Later records, left by an interrupted run, are discarded.

    Yields:
        The open files.
    """
    with tempfile.TemporaryDirectory(prefix="emojax-") as directory_name:
        staging_directory = Path(directory_name)
        metrics_path = (staging_directory if is_gcs_path(run_path) else run_path) / METRICS_FILE
        write_atomically(metrics_path, b"".join(read_metric_lines(run_path, start_step)))
        with contextlib.closing(EventFile(staging_directory / TENSORBOARD_DIRECTORY)) as event_writer:
            event_writer.start_session(start_step + 1)
            event_writer.add_hyperparameters(settings.to_json())
            yield MetricFiles(run_path, staging_directory, metrics_path, event_writer)


def read_metric_lines(run_path: Path, last_step: int) -> list[bytes]:
    """Returns the intact lines of metrics.jsonl in `run_path` whose step is at most `last_step`."""
    metrics_path = run_path / METRICS_FILE
    if not path_exists(metrics_path):
        return []
    lines = read_with_retries(metrics_path, metrics_path.read_bytes).splitlines(keepends=True)
    return [line for line in lines if _is_record_through_step(line, last_step)]


def _is_record_through_step(line: bytes, last_step: int) -> bool:
    try:
        return line.endswith(b"\n") and json.loads(line)["step"] <= last_step
    except (KeyError, TypeError, ValueError):  # a host's crash can leave partial records or zeros in the file
        return False
