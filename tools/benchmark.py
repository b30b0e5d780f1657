"""Times emojax, in rounds that alternate with those of the PyTorch baseline.

    python tools/benchmark.py train|loop|score|search [flags] [flags of emojax.train]

Any model, preset, batch size and data can be timed. The baseline needs torch, and runs only where it performs the same
computation: training and search of me_vrpg at the paper's sizes, on the synthetic workload. Each round of each
implementation runs in a separate process.
"""

import argparse
import dataclasses
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.case import BenchmarkCase, write_workload
from bench.cli import parse_setting_overrides, run_script
from bench.measurements import Measurements, compute_median_rate, format_summary
from bench.runner import build_baseline_command, build_worker_command, run_benchmark

from emojax.runtime.precision import PRECISIONS

BASELINE_LABEL = "PyTorch baseline"
BASELINE_SETTINGS = {"model": "me_vrpg", "preset": "paper"}
"""The settings that the baseline implements, which are also this script's defaults."""
COMPARABLE_SETTINGS = {"batch_size", "buckets", "seed", "sampled_softmax"}
"""The settings that may be changed in a comparison with the baseline."""
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_ARENA_MAX": "1"}
"""Makes glibc reuse freed memory, in both implementations."""

DEFAULT_BATCH_COUNTS = {"train": 40, "loop": 3000}
MIN_SEARCH_BATCH_COUNT = 4
MIN_SEARCH_EXAMPLE_COUNT = 32


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of this script's own flags."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument(
        "job",
        choices=["train", "loop", "score", "search"],
        help="the computation to time; loop is training with a no-op as its step",
    )
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="bfloat16", help="the dtype of both implementations' multiplications"
    )
    parser.add_argument("--rounds", dest="round_count", type=int, default=3, help="the number of rounds")
    parser.add_argument(
        "--batches", dest="batch_count", type=int, help="the batches timed in each round (default: depends on the job)"
    )
    parser.add_argument(
        "--dialogues", dest="dialogue_count", type=int, default=30_000, help="the size of the synthetic workload"
    )
    parser.add_argument(
        "--devices", dest="device_count", type=int, help="the CPU devices or GPUs to use (default: all that JAX finds)"
    )
    parser.add_argument("--as-installed", action="store_true", help="set no allocator environment variables")
    parser.add_argument("--bare-step", action="store_true", help="also time the compiled step without the loop")
    parser.add_argument(
        "--peer-python",
        dest="baseline_python",
        default=sys.executable,
        help="the PyTorch baseline's Python interpreter, or none to skip the baseline",
    )
    parser.add_argument(
        "--peer-flags",
        dest="baseline_flags",
        default="",
        help="the PyTorch baseline's flags, such as '--device=cuda --compile --graphs'",
    )
    return parser


def build_process_environment(arguments: argparse.Namespace) -> dict[str, str]:
    """Returns the environment variables that `arguments` set for the timed processes."""
    environment = {} if arguments.as_installed else dict(ALLOCATOR_ENVIRONMENT)
    if arguments.device_count:
        environment["JAX_NUM_CPU_DEVICES"] = str(arguments.device_count)
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(arguments.device_count)))
    return environment


def should_run_baseline(arguments: argparse.Namespace, overrides: Mapping[str, Any]) -> bool:
    """Returns whether `arguments` enable the baseline, and it implements their job and the settings in `overrides`."""
    other_settings = {name: value for name, value in overrides.items() if name not in COMPARABLE_SETTINGS}
    is_implemented = other_settings == BASELINE_SETTINGS and arguments.job in ("train", "search")
    return is_implemented and arguments.baseline_python != "none"


def build_case(arguments: argparse.Namespace, overrides: dict[str, Any], directory: Path) -> BenchmarkCase:
    """Returns the case of `arguments` and `overrides`. Unless they name data, it writes a workload in `directory`."""
    seed = overrides.get("seed", 0)
    if "data" not in overrides:
        overrides = write_workload(directory, overrides["preset"], arguments.dialogue_count, seed) | overrides
    case = BenchmarkCase(
        job=arguments.job,
        overrides=overrides,
        precision=arguments.precision,
        batch_count=arguments.batch_count,
        seed=seed,
        run_directory=str(directory / "run"),
        should_time_bare_step=arguments.bare_step,
    )
    if case.batch_count:
        return case
    search_batch_count = max(MIN_SEARCH_BATCH_COUNT, MIN_SEARCH_EXAMPLE_COUNT // case.settings.batch_size)
    return dataclasses.replace(case, batch_count=DEFAULT_BATCH_COUNTS.get(case.job, search_batch_count))


def main() -> None:
    """Times the job that the command line describes, and prints one line for each implementation."""
    arguments, train_flags = build_parser().parse_known_args()
    overrides = BASELINE_SETTINGS | parse_setting_overrides(train_flags)
    environment = build_process_environment(arguments)

    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["EMOJAX_CACHE"] = f"{temporary_directory}/cache"
        case = build_case(arguments, overrides, Path(temporary_directory))
        commands = {}
        if should_run_baseline(arguments, overrides):
            case.assert_matches_baseline()
            baseline_flags = arguments.baseline_flags.split()
            commands[BASELINE_LABEL] = build_baseline_command(arguments.baseline_python, case, baseline_flags)
        commands["emojax"] = build_worker_command(case)

        rounds_by_label: dict[str, list[Measurements]] = {label: [] for label in commands}
        for _ in range(arguments.round_count):
            for label, command in commands.items():
                rounds_by_label[label].append(run_benchmark(command, environment))

    for label, rounds in rounds_by_label.items():
        print(format_summary(label, arguments.job, rounds))
    if BASELINE_LABEL in rounds_by_label:
        ratio = compute_median_rate(rounds_by_label["emojax"]) / compute_median_rate(rounds_by_label[BASELINE_LABEL])
        print(f"emojax / {BASELINE_LABEL}: {ratio:.2f}")


if __name__ == "__main__":
    run_script(main)
