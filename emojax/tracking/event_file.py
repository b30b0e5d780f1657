"""Writes scalars and hyperparameters to a TensorBoard event file."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class EventFile:
    """A local event file that is written synchronously.

    tensorboardX's `SummaryWriter` queues events for a thread, and its `flush` does not wait for the queue. tensorboardX
    is imported on first use, because it imports PyTorch if that is installed, which takes seconds and hundreds of MiB.
    """

    def __init__(self, directory: Path) -> None:
        """Creates a new file in `directory`, which is created if necessary."""
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2

        directory.mkdir(exist_ok=True)
        # The name has the time in whole seconds, so the suffix distinguishes and orders invocations within a second.
        self._writer = EventsWriter(str(directory / "events"), filename_suffix=f".{time.time_ns()}")
        self._event_class = event_pb2.Event

    def start_session(self, first_step: int) -> None:
        """Supersedes the points that earlier files of the directory have from `first_step` on."""
        self._write_event(first_step, session_log={"status": "START"})

    def add_hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Appends the JSON `values` as a row of the HParams dashboard, which omits those that are None."""
        from tensorboardX.summary import hparams

        scalars = {name: json.dumps(value) if isinstance(value, list) else value for name, value in values.items()}
        # Without an experiment summary, the dashboard derives its columns from all runs, and not from only one.
        _, session_summary, _ = hparams(scalars, metric_dict={})
        self._write_event(0, summary=session_summary)

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        """Appends a point at `step` to the series of each name in `values`."""
        points = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write_event(step, summary={"value": points})

    def flush(self) -> None:
        """Writes all events to the file."""
        self._writer.flush()

    def close(self) -> None:
        """Flushes and closes the file."""
        self._writer.close()

    def _write_event(self, step: int, **fields: Any) -> None:
        self._writer.write_event(self._event_class(wall_time=time.time(), step=step, **fields))
