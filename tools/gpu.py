"""Checks emojax on one GPU against the CPU, times it and the PyTorch baseline, and sweeps its backend settings.

The script needs Linux and torch, and no network. It ends within 8 minutes, and reports any trial that has not finished
by then. The exit status is 1 if the check fails, or if any measurement of emojax with default settings is missing.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bench import agreement, trial_report
from bench.backbone.worker import LIBRARIES, BackboneCase
from bench.case import BenchmarkCase, write_workload
from bench.measurements import format_summary
from bench.runner import BenchmarkError, build_baseline_command, build_worker_command
from bench.sweep import SMALL_BATCH_SIZE, VARIANTS
from bench.trial_report import BACKBONE_GROUP, BASELINE_GROUP, CHECK_GROUP, DEFAULT_VARIANT, EMOJAX_GROUP, SWEEP_GROUP
from bench.trials import Trial, run_trials

GRAPH_BASELINE_MODES = {"compiled graphs": ["--compile", "--graphs"], "graphs": ["--graphs"]}
"""The flags of the baseline's fastest modes, which run before the sweep."""
FALLBACK_BASELINE_MODES = {"eager": [], "compiled": ["--compile"]}
"""These modes cannot be faster. They run last, and matter only if capturing a CUDA graph fails."""
BASELINE_PASS_COUNTS = {"cuda": 3, "cpu": 1}

BUCKET_COUNT = 3
SEARCH_BATCH_COUNT = 32
MIN_TRAIN_BATCH_COUNT = 20
TIMED_EXAMPLE_COUNT = 9000

BACKBONE_JOBS = (("train", 16), ("train", 256), ("search", 1), ("search", 32))
"""The job and the batch size of each comparison with transformers."""
BACKBONE_BATCH_COUNT = 10

BASE_MEMORY_GIB = 2.5
BACKBONE_GIB_PER_EXAMPLE = 0.06
EMOJAX_GIB_PER_EXAMPLE = 0.007
BASELINE_GIB_PER_EXAMPLE = 0.02
"""The baseline keeps several copies of the logits of all tokens."""
CPU_MEMORY_GIB = 16
MIB_PER_GIB = 1024

MIN_PROCESS_COUNT = 2
PROCESSES_PER_CORE = 0.75


def parse_arguments() -> argparse.Namespace:
    """Returns the parsed command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="the device; cpu is only for testing this script"
    )
    parser.add_argument(
        "--batch-sizes", type=int, nargs="+", default=[30, 1024, 2048], help="the batch sizes of training"
    )
    parser.add_argument(
        "--batches",
        dest="batch_count",
        type=int,
        help="the batches timed in each of emojax's trials (default: depends on the batch size)",
    )
    parser.add_argument(
        "--sides",
        dest="groups",
        nargs="+",
        choices=[CHECK_GROUP, EMOJAX_GROUP, BASELINE_GROUP, SWEEP_GROUP, BACKBONE_GROUP],
        default=[CHECK_GROUP, EMOJAX_GROUP, BASELINE_GROUP, SWEEP_GROUP],
        help=f"the groups of trials to run: {BASELINE_GROUP} is the PyTorch baseline, and {BACKBONE_GROUP} times T5 in"
        f" emojax and in transformers (default: all but {BACKBONE_GROUP})",
    )
    parser.add_argument(
        "--dialogues", dest="dialogue_count", type=int, default=60_000, help="the size of the synthetic workload"
    )
    parser.add_argument(
        "--seconds",
        dest="timeout_seconds",
        type=float,
        default=460,
        help="the time after which all trials are canceled",
    )
    parser.add_argument(
        "--peer-python",
        dest="baseline_python",
        default=sys.executable,
        help="the PyTorch baseline's Python interpreter",
    )
    parser.add_argument("--output", dest="output_path", type=Path, help="a JSON Lines file for all measurements")
    return parser.parse_args()


def build_cases(arguments: argparse.Namespace, directory: Path) -> list[BenchmarkCase]:
    """Writes the workload in `directory`, and returns one search and a training job for each size in `arguments`."""
    overrides = write_workload(directory, "paper", arguments.dialogue_count, seed=0) | {"buckets": BUCKET_COUNT}

    def build_case(job: str, batch_size: int, default_batch_count: int) -> BenchmarkCase:
        return BenchmarkCase(
            job=job,
            overrides=overrides | {"batch_size": batch_size},
            precision="bfloat16",
            batch_count=arguments.batch_count or default_batch_count,
            seed=0,
            run_directory=str(directory / f"{job}_{batch_size}"),
            should_time_bare_step=True,
            is_trial=True,
        )

    search_case = build_case("search", SMALL_BATCH_SIZE, SEARCH_BATCH_COUNT)
    search_case.assert_matches_baseline()
    train_cases = [
        build_case("train", batch_size, max(MIN_TRAIN_BATCH_COUNT, TIMED_EXAMPLE_COUNT // batch_size))
        for batch_size in arguments.batch_sizes
    ]
    return [search_case, *train_cases]


def iterate_trials(
    arguments: argparse.Namespace, cases: Sequence[BenchmarkCase], environment: Mapping[str, str]
) -> Iterator[Trial]:
    """Yields the trials of all groups, the most important first.

    Args:
        arguments: The parsed command line.
        cases: The jobs that emojax and the baseline both run.
        environment: The environment variables of every trial.
    """

    def build_trial(group: str, job: str, batch_size: int, variant: str, command: list[str], **variables: str) -> Trial:
        gib_per_example = BASELINE_GIB_PER_EXAMPLE if group == BASELINE_GROUP else EMOJAX_GIB_PER_EXAMPLE
        memory_gib = BASE_MEMORY_GIB + batch_size * gib_per_example
        return Trial(group, job, batch_size, variant, command, {**environment, **variables}, memory_gib)

    def iterate_baseline_trials(modes: Mapping[str, Sequence[str]]) -> Iterator[Trial]:
        shared_flags = [f"--device={arguments.device}", f"--passes={BASELINE_PASS_COUNTS[arguments.device]}", "--wait"]
        for mode, mode_flags in modes.items():
            for case in cases:
                command = build_baseline_command(arguments.baseline_python, case, [*shared_flags, *mode_flags])
                yield build_trial(BASELINE_GROUP, case.job, case.settings.batch_size, mode, command)

    check_command = build_worker_command(cases[0], "bench.agreement")
    yield build_trial(CHECK_GROUP, "agreement", agreement.EXAMPLE_COUNT, "", check_command)
    for case in cases:
        yield build_trial(EMOJAX_GROUP, case.job, case.settings.batch_size, "", build_worker_command(case))
    if arguments.device == "cuda":
        yield from iterate_baseline_trials(GRAPH_BASELINE_MODES)
    for variant in VARIANTS:
        assignments = [f"{name}={shlex.quote(value)}" for name, value in variant.environment.items()]
        description = " ".join(assignments) or DEFAULT_VARIANT
        command = [sys.executable, "-m", "bench.programs", variant.job, str(variant.batch_size)]
        yield build_trial(SWEEP_GROUP, variant.job, variant.batch_size, description, command, **variant.environment)
    yield from iterate_baseline_trials(FALLBACK_BASELINE_MODES)


def iterate_backbone_trials(arguments: argparse.Namespace, environment: Mapping[str, str]) -> Iterator[Trial]:
    """Yields the trials of a T5 backbone in both libraries. The parameters are those of `iterate_trials`."""
    batch_count = arguments.batch_count or BACKBONE_BATCH_COUNT
    for job, batch_size in BACKBONE_JOBS:
        memory_gib = BASE_MEMORY_GIB + batch_size * BACKBONE_GIB_PER_EXAMPLE
        for library in LIBRARIES:
            case = BackboneCase(library, job, batch_size, batch_count, "bfloat16", arguments.device, is_trial=True)
            command = case.build_command(sys.executable if library == "emojax" else arguments.baseline_python)
            yield Trial(BACKBONE_GROUP, job, batch_size, library, command, environment, memory_gib)


def build_trial_environment(device: str, gpu_id: str, cache_directory: Path) -> dict[str, str]:
    """Returns the variables that make concurrent trials share `device`, the GPU `gpu_id` and `cache_directory`."""
    return {
        "JAX_PLATFORMS": "cpu" if device == "cpu" else "cuda,cpu",
        "JAX_COMPILATION_CACHE_DIR": str(cache_directory),  # it also holds the autotuning results
        "CUDA_VISIBLE_DEVICES": gpu_id,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }


def query_gpu_memory_gib(gpu_id: str) -> float:
    """Prints the name of the GPU `gpu_id`, and returns its free memory."""
    command = ["nvidia-smi", f"--id={gpu_id}", "--query-gpu=name,memory.free", "--format=csv,noheader,nounits"]
    gpu_name, memory_mib = subprocess.run(command, capture_output=True, text=True, check=True).stdout.rsplit(",", 1)
    print(gpu_name)
    return float(memory_mib) / MIB_PER_GIB


def run_and_print_trials(
    trials: Sequence[Trial], memory_gib: float, deadline: float
) -> tuple[trial_report.TrialResults, list[str]]:
    """Runs `trials` within `memory_gib` until `deadline`, and prints each result as it arrives.

    Returns:
        The measurements of the timed trials, and the names of the failures that determine the exit status.
    """
    process_count = max(MIN_PROCESS_COUNT, int((os.cpu_count() or 1) * PROCESSES_PER_CORE))
    results = []
    failures = []
    for trial, result in run_trials(trials, process_count, memory_gib, deadline):
        trial_name = trial_report.format_trial_name(trial)
        if isinstance(result, BenchmarkError):
            print(f"{trial_name}: {result}", flush=True)
            if trial.group in (CHECK_GROUP, EMOJAX_GROUP) or (trial.group, trial.variant) == (BACKBONE_GROUP, "emojax"):
                failures.append(trial_name)
        elif trial.group == CHECK_GROUP:
            failures += trial_report.check_agreement(result)
        else:
            print(format_summary(f"{trial_name}: ", trial.job, [result]), flush=True)
            results.append((trial, result))
    return results, failures


def main() -> None:
    """Runs the trials that the command line selects, and prints their results."""
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.timeout_seconds
    gpu_id = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    memory_gib = query_gpu_memory_gib(gpu_id) if arguments.device == "cuda" else CPU_MEMORY_GIB

    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["EMOJAX_CACHE"] = f"{temporary_directory}/cache"
        environment = build_trial_environment(arguments.device, gpu_id, Path(temporary_directory, "programs"))
        all_trials = list(iterate_backbone_trials(arguments, environment))
        if arguments.groups != [BACKBONE_GROUP]:  # only the other groups need the workload, which is slow to write
            all_trials += iterate_trials(arguments, build_cases(arguments, Path(temporary_directory)), environment)
        trials = [trial for trial in all_trials if trial.group in arguments.groups]
        results, failures = run_and_print_trials(trials, memory_gib, deadline)

    if EMOJAX_GROUP in arguments.groups:
        trial_report.print_ratios(results)
    trial_report.print_backbone_ratios(results)
    trial_report.print_sweep_ranking(results)
    if arguments.output_path:
        trial_report.write_results(results, arguments.output_path)
    if failures:
        sys.exit(f"failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
