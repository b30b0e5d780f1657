"""Builds and runs the commands that time emojax and the PyTorch baseline, each in a separate process."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.case import BenchmarkCase
from bench.measurements import Measurements

TOOLS_DIRECTORY = Path(__file__).resolve().parent.parent
MAX_ERROR_LENGTH = 2000

MIN_BASELINE_BATCH_COUNT = 2
MAX_BASELINE_BATCH_COUNT = 8
MAX_BASELINE_EXAMPLE_COUNT = 4096


class BenchmarkError(Exception):
    """A benchmark process ended without printing its measurements."""


def build_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns this process's environment with `overrides`, and with the tools and this clone on the Python path."""
    search_paths = [str(TOOLS_DIRECTORY), str(TOOLS_DIRECTORY.parent)]
    if inherited_path := os.environ.get("PYTHONPATH"):
        search_paths.append(inherited_path)
    return {**os.environ, **overrides, "PYTHONPATH": os.pathsep.join(search_paths)}


def run_benchmark(command: Sequence[str], environment: Mapping[str, str]) -> Measurements:
    """Runs `command` with the additional variables in `environment`, and returns the JSON on its last output line.

    Raises:
        BenchmarkError: If the command fails. The message is the end of its standard error.
    """
    process = subprocess.run(command, capture_output=True, text=True, env=build_environment(environment))
    if process.returncode:
        raise BenchmarkError(process.stderr[-MAX_ERROR_LENGTH:].strip() or f"exit status {process.returncode}")
    return json.loads(process.stdout.splitlines()[-1])


def build_worker_command(case: BenchmarkCase, module_name: str = "bench.worker") -> list[str]:
    """Returns the command that runs the module `module_name` on `case`."""
    return [sys.executable, "-m", module_name, json.dumps(vars(case))]


def build_baseline_command(python_path: str, case: BenchmarkCase, flags: Sequence[str]) -> list[str]:
    """Returns the command that times the PyTorch baseline. Its time excludes building the length-sorted batches.

    Args:
        python_path: An interpreter that has torch.
        case: A training or search job.
        flags: Additional flags of tools/benchmark_baseline.py.

    Returns:
        The program and its arguments.
    """
    batch_size = case.settings.batch_size
    batch_count = min(MAX_BASELINE_BATCH_COUNT, case.batch_count, MAX_BASELINE_EXAMPLE_COUNT // batch_size)
    batch_count = max(MIN_BASELINE_BATCH_COUNT, batch_count)
    job = "train" if case.job == "train" else "decode"
    command = [python_path, str(TOOLS_DIRECTORY / "benchmark_baseline.py"), job, *flags]
    command += [f"--batch={batch_size}", f"--steps={batch_count}"]
    if case.precision != "float32":
        command.append("--bf16")
    return command
