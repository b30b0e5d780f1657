"""Shows training progress on standard error: a progress bar in a terminal, and a log line for each validation."""

import logging
from collections.abc import Mapping
from typing import Any, Self

from rich import progress
from rich.console import Console

log = logging.getLogger(__name__)


class ProgressBar:
    """A context manager that displays the bar, and erases it on exit."""

    def __init__(self, start_step: int, step_count: int, enabled: bool) -> None:
        """Creates a bar at `start_step` of `step_count`. It is visible only if `enabled`, and in a terminal."""
        self._step_count = step_count
        console = Console(stderr=True)
        self._display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[summary]}"),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not (enabled and console.is_interactive),
        )
        self._task_id = self._display.add_task("starting", total=step_count, completed=start_step, summary="")

    def __enter__(self) -> Self:
        self._display.__enter__()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._display.__exit__(*exception_info)

    def set_status(self, status: str) -> None:
        """Shows `status` in place of the phase's name, until the next record."""
        self._display.update(self._task_id, description=status)

    def show_record(self, record: Mapping[str, Any]) -> None:
        """Advances the bar to `record`, a line of metrics.jsonl, and logs it if it has a validation loss."""
        summary = _format_summary(record)
        self._display.update(self._task_id, description=record["phase"], completed=record["step"], summary=summary)
        if "valid_loss" in record:
            position = f"{record['step']:,}/{self._step_count:,}"
            log.info("Step %s, %s: %s  validation loss %.3f", position, record["phase"], summary, record["valid_loss"])


def _format_summary(record: Mapping[str, Any]) -> str:
    losses = "skipped" if record["loss"] is None else f"loss {record['loss']:.2f}  KL {record['kl']:.2f}"
    return f"{losses}  {record['tokens_per_second']:,.0f} tokens/s"
