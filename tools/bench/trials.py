"""Runs benchmark processes that compile concurrently, and times them one at a time. It requires Linux.

A trial compiles and warms up, calls `wait_for_exclusive_access`, runs its timed section, and prints its measurements as
one line of JSON. The other trials are suspended during the timed section.
"""

import contextlib
import dataclasses
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bench.runner import BenchmarkError, build_environment

READY_LINE = b"ready\n"
DRAIN_SECONDS = 0.2
"""The time that the GPU gets to finish the kernels that the suspended trials have queued."""
TIMED_SECTION_TIMEOUT_SECONDS = 60
MAX_ERROR_BYTES = 600

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1


@dataclasses.dataclass(frozen=True)
class Trial:
    """One benchmark process. Only the last three attributes affect how it runs.

    Attributes:
        group: The kind of trial, for selecting and reporting results.
        job: The computation that it times.
        batch_size: The number of examples in a batch.
        variant: A description of its settings.
        command: The program and its arguments.
        environment: Additional environment variables.
        memory_gib: An estimate of its peak device memory.
    """

    group: str
    job: str
    batch_size: int
    variant: str
    command: Sequence[str]
    environment: Mapping[str, str]
    memory_gib: float


TrialResult = dict[str, Any] | BenchmarkError


def wait_for_exclusive_access() -> None:
    """Reports that the calling trial is ready to be timed, and returns when all other trials are suspended."""
    # The descriptors are used directly, because a worker redirects `sys.stdout`.
    os.write(_STDOUT_DESCRIPTOR, READY_LINE)
    os.read(_STDIN_DESCRIPTOR, 1)


class _TrialProcess:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self._error_file = tempfile.TemporaryFile()  # noqa: SIM115 - `kill_process` closes it
        self._process = subprocess.Popen(
            trial.command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._error_file,
            env=build_environment(trial.environment),
            process_group=0,  # so that signals also reach its compiler processes
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input_pipe = self._process.stdin
        self.output_pipe = self._process.stdout

    def parse_result(self, line: bytes) -> TrialResult | None:
        """Returns the measurements in `line`, an error if `line` is the end of the output, and otherwise None."""
        if line:
            return json.loads(line) if line.startswith(b"{") else None
        exit_status = self._process.wait()
        self._error_file.seek(0)
        message = self._error_file.read()[-MAX_ERROR_BYTES:].decode(errors="replace").strip()
        return BenchmarkError(f"exit status {exit_status}: {message}")

    def run_timed_section(self, deadline: float) -> TrialResult:
        """Lets the process return from `wait_for_exclusive_access`, and waits for its result until `deadline`."""
        self._input_pipe.write(b"\n")
        while _wait_for_output([self], deadline):
            result = self.parse_result(self.output_pipe.readline())
            if result is not None:
                return result
        return BenchmarkError("the timed section timed out")

    def send_signal(self, signal_number: int) -> None:
        """Sends `signal_number` to the process and its children, if they still exist."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal_number)

    def kill_process(self) -> None:
        """Kills the process and its children, and closes its files."""
        with self._process, self._error_file:
            self.send_signal(signal.SIGKILL)


def run_trials(
    trials: Iterable[Trial], max_process_count: int, memory_gib: float, deadline: float
) -> Iterator[tuple[Trial, TrialResult]]:
    """Starts `trials` in order, as far as the process limit and the device's memory allow.

    Args:
        trials: The trials, the most important first.
        max_process_count: The maximum number of concurrent trials.
        memory_gib: The device's memory. A trial that is estimated to need more runs alone.
        deadline: The `time.monotonic()` at which all remaining trials are canceled.

    Yields:
        Each trial with its measurements or its error, in order of completion.
    """
    queued_trials = list(trials)
    processes: list[_TrialProcess] = []
    try:
        while (queued_trials or processes) and time.monotonic() < deadline:
            for trial in list(queued_trials):
                required_gib = sum(process.trial.memory_gib for process in processes) + trial.memory_gib
                if not processes or (len(processes) < max_process_count and required_gib <= memory_gib):
                    queued_trials.remove(trial)
                    processes.append(_TrialProcess(trial))

            process = _wait_for_output(processes, deadline)
            if process is None:
                continue
            line = process.output_pipe.readline()
            result = _time_alone(process, processes, deadline) if line == READY_LINE else process.parse_result(line)
            if result is not None:
                processes.remove(process)
                process.kill_process()
                yield process.trial, result
    finally:
        for process in processes:
            process.kill_process()
    for trial in [process.trial for process in processes] + queued_trials:
        yield trial, BenchmarkError("deadline exceeded")


def _wait_for_output(processes: Sequence[_TrialProcess], deadline: float) -> _TrialProcess | None:
    """Returns the first of `processes` that has output or has ended, or None if `deadline` passes first."""
    processes_by_pipe = {process.output_pipe: process for process in processes}
    readable_pipes, _, _ = select.select(list(processes_by_pipe), [], [], max(0, deadline - time.monotonic()))
    return processes_by_pipe[readable_pipes[0]] if readable_pipes else None


def _time_alone(process: _TrialProcess, processes: Sequence[_TrialProcess], deadline: float) -> TrialResult:
    """Runs the timed section of `process` while the rest of `processes` are suspended."""
    other_processes = [other for other in processes if other is not process]
    for other in other_processes:
        other.send_signal(signal.SIGSTOP)
    time.sleep(DRAIN_SECONDS)
    result = process.run_timed_section(min(deadline, time.monotonic() + TIMED_SECTION_TIMEOUT_SECONDS))
    for other in other_processes:
        other.send_signal(signal.SIGCONT)
    return result
