"""Trains for many steps, and prints the cost of checkpoints and the resident memory over time. It requires Linux."""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from bench.measurements import read_memory_mib, read_metric_records

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, get_explicit_flags, parse_path
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.settings import Settings
from emojax.training.run_setup import train

DEFAULT_SETTINGS = {"steps": 10_000, "patience": 10**6}
"""A `patience` this large disables early stopping."""
SAMPLE_INTERVAL_SECONDS = 5
DECILE_COUNT = 10


class MemorySample(NamedTuple):
    """The resident memory of this process, and the latest step that training had logged at that time."""

    step: int
    resident_mib: int


def build_parser() -> CommandParser:
    """Returns the parser of this script's flags."""
    parser = CommandParser("train", __doc__)
    parser.prog = "python tools/measure_long_run.py"
    help_text = "a new run directory to keep (default: a temporary one)"
    parser.add_argument("--workdir", type=parse_path, metavar="DIR", help=help_text)
    parser.add_config_flags("settings", Settings)
    return parser


@contextlib.contextmanager
def record_write_durations() -> Iterator[list[float]]:
    """Yields a list that receives the seconds of each background checkpoint write."""
    durations = []
    write_checkpoint = CheckpointStore._write_checkpoint

    def write_and_record(*arguments: Any) -> None:
        start_time = time.perf_counter()
        write_checkpoint(*arguments)
        durations.append(time.perf_counter() - start_time)

    with mock.patch.object(CheckpointStore, "_write_checkpoint", write_and_record):
        yield durations


@contextlib.contextmanager
def record_memory_samples(run_directory: Path) -> Iterator[list[MemorySample]]:
    """Yields a list that receives periodic samples while this process trains in `run_directory`."""
    samples = []
    stop_event = threading.Event()

    def sample_until_stopped() -> None:
        while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            if records := read_metric_records(run_directory):
                samples.append(MemorySample(records[-1]["step"], read_memory_mib(os.getpid(), "VmRSS")))

    thread = threading.Thread(target=sample_until_stopped, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def print_checkpoint_cost(records: Sequence[Mapping[str, Any]], write_durations: Sequence[float]) -> None:
    """Prints the blocking time in the metric `records`, and the `write_durations`, relative to the training time."""
    training_seconds = sum(
        (record["tokens"] - previous["tokens"]) / record["tokens_per_second"]
        for previous, record in itertools.pairwise(records)
    )
    blocked_seconds = sum(record.get("save_seconds", 0) for record in records)
    print(f"{len(write_durations)} saves in {training_seconds:.0f} s of training steps")
    print(f"The loop was blocked for {blocked_seconds / training_seconds:.2%} of that time")
    print(f"Background writes ran for {sum(write_durations) / training_seconds:.2%} of that time")


def print_memory_by_decile(samples: Sequence[MemorySample], step_count: int) -> None:
    """Prints the median of `samples` in each tenth of `step_count` steps."""
    deciles = itertools.groupby(samples, lambda sample: (sample.step - 1) * DECILE_COUNT // step_count)
    medians = [statistics.median_low(sample.resident_mib for sample in decile) for _, decile in deciles]
    print("Median MiB in each tenth of the steps:", *medians)


def main(arguments: argparse.Namespace) -> None:
    """Trains with the settings in `arguments`, and prints the measurements."""
    overrides = DEFAULT_SETTINGS | get_explicit_flags(arguments, Settings)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = arguments.workdir or Path(temporary_directory)
        with record_write_durations() as write_durations, record_memory_samples(run_directory) as memory_samples:
            train(run_directory, overrides)
        records = read_metric_records(run_directory)
    print_checkpoint_cost(records, write_durations)
    print_memory_by_decile(memory_samples, overrides["steps"])


if __name__ == "__main__":
    run_command(build_parser(), main)
