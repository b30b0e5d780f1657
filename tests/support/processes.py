"""Starts commands as subprocesses, and inspects the run directories that they are writing."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

HOST_FAILURE_TIMEOUT_SECONDS = 120
"""The time within which the other hosts must exit after one has died."""
POLL_INTERVAL_SECONDS = 0.005

_LOOPBACK_ADDRESS = "127.0.0.1"


class ProcessResult(NamedTuple):
    """The exit status and the output of a process."""

    status: int
    stdout: str
    stderr: str


@contextlib.contextmanager
def start_processes(
    command: str, flags: Sequence[str], hosts: int, **environment: str
) -> Iterator[list[subprocess.Popen]]:
    """Starts `python -m emojax.COMMAND` once for each host, connected over loopback, and kills them all on exit.

    Args:
        command: The command's name, such as "train".
        flags: The flags that all hosts share.
        hosts: The number of processes.
        **environment: Additional environment variables.

    Yields:
        The processes in the order of their host indices, each with temporary files as `stdout` and `stderr`.
    """
    coordinator = f"{_LOOPBACK_ADDRESS}:{_find_free_port()}"
    with contextlib.ExitStack() as resources:
        processes = []
        for host_index in range(hosts):
            arguments = [sys.executable, "-m", f"emojax.{command}", *flags]
            if hosts > 1:
                arguments += [f"--coordinator={coordinator}", f"--hosts={hosts}", f"--host-index={host_index}"]
            processes.append(resources.enter_context(_start_process(arguments, environment)))
        yield processes


def run_module_on_hosts(
    module: str, flags: Sequence[str], environments: Sequence[dict[str, str]]
) -> list[ProcessResult]:
    """Runs `python -m MODULE` to its end on loopback hosts, one for each item of additional `environments`."""
    arguments = [sys.executable, "-m", module, *flags]
    arguments += [f"--coordinator={_LOOPBACK_ADDRESS}:{_find_free_port()}", f"--hosts={len(environments)}"]
    with contextlib.ExitStack() as resources:
        processes = [
            resources.enter_context(_start_process([*arguments, f"--host-index={host_index}"], environment))
            for host_index, environment in enumerate(environments)
        ]
        return [wait_for_exit(process, HOST_FAILURE_TIMEOUT_SECONDS) for process in processes]


def wait_for_exit(process: subprocess.Popen, seconds: float = 900) -> ProcessResult:
    """Returns the result of a `process` from `start_processes`, waiting for it with a timeout of `seconds`."""
    status = process.wait(seconds)
    process.stdout.seek(0)
    process.stderr.seek(0)
    return ProcessResult(status, process.stdout.read(), process.stderr.read())


def wait_until(condition: Callable[[], object], process: subprocess.Popen) -> None:
    """Polls until `condition()` is true, and raises `AssertionError` if `process` exits before that."""
    while not condition():
        assert process.poll() is None, f"the process exited early:\n{wait_for_exit(process).stderr}"
        time.sleep(POLL_INTERVAL_SECONDS)


def train_to_completion(flags: Sequence[str], hosts: int) -> None:
    """Runs the `train` command with `flags` on `hosts` processes, and exits with the error output of any that fails."""
    with start_processes("train", flags, hosts) as processes:
        for result in map(wait_for_exit, processes):
            if result.status:
                sys.exit(f"training failed:\n{result.stderr}")


def read_metrics(run: Path) -> list[dict]:
    """Returns the complete records of metrics.jsonl in the run directory `run`, which may still be training."""
    metrics_path = run / "metrics.jsonl"
    if not metrics_path.exists():
        return []
    return [json.loads(line) for line in metrics_path.read_text().splitlines(keepends=True) if line.endswith("\n")]


def get_latest_checkpoint_step(run: Path) -> int:
    """Returns the step of the newest complete checkpoint in the run directory `run`, or 0."""
    return max((int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit()), default=0)


def _find_free_port() -> int:
    with socket.create_server((_LOOPBACK_ADDRESS, 0)) as server:
        _, port = server.getsockname()
    return port


@contextlib.contextmanager
def _start_process(arguments: Sequence[str], environment: dict[str, str]) -> Iterator[subprocess.Popen]:
    # Unlike pipes, files do not block a process whose output nobody is reading.
    with tempfile.TemporaryFile("w+") as stdout_file, tempfile.TemporaryFile("w+") as stderr_file:
        process = subprocess.Popen(arguments, stdout=stdout_file, stderr=stderr_file, env=os.environ | environment)
        process.stdout = stdout_file
        process.stderr = stderr_file
        try:
            yield process
        finally:
            process.kill()
            process.wait()
