"""Writes a JAX profiler trace of a few training steps."""

import logging
from pathlib import Path
from typing import Self

import jax

from emojax.ops.array_types import PyTree
from emojax.runs.run_directory import TENSORBOARD_DIRECTORY

log = logging.getLogger(__name__)

WARMUP_STEP_COUNT = 1
"""The number of untraced steps at the start of an invocation. The first step also allocates memory."""
TRACED_STEP_COUNT = 10


class Profiler:
    """A context manager that traces the `TRACED_STEP_COUNT` steps after the warmup, or as many as run before exit."""

    def __init__(self, run_path: Path, enabled: bool) -> None:
        """Prepares to write a trace into the run directory `run_path`. Unless `enabled`, it does nothing."""
        self._log_directory = run_path / TENSORBOARD_DIRECTORY
        self._enabled = enabled
        self._step_count = 0
        self._is_tracing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_tracing:
            self._stop_trace()

    def record_step(self, step_output: PyTree) -> None:
        """Counts a dispatched step. Before it starts or stops the trace, it waits for `step_output`."""
        if not self._enabled:
            return
        self._step_count += 1
        if self._step_count == WARMUP_STEP_COUNT:
            jax.block_until_ready(step_output)
            jax.profiler.start_trace(self._log_directory)
            self._is_tracing = True
        elif self._step_count == WARMUP_STEP_COUNT + TRACED_STEP_COUNT:
            jax.block_until_ready(step_output)
            self._stop_trace()

    def _stop_trace(self) -> None:
        self._is_tracing = False
        jax.profiler.stop_trace()
        log.info("Wrote a profiler trace under %s", self._log_directory / "plugins" / "profile")
