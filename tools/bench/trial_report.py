"""Prints and saves the results of the trials of tools/gpu.py."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.agreement import TOLERANCES
from bench.measurements import Measurements
from bench.sweep import SMALL_BATCH_SIZE
from bench.trials import Trial

# The values of `Trial.group`, as `--sides` and the output file spell them.
CHECK_GROUP = "check"
EMOJAX_GROUP = "emojax"
BASELINE_GROUP = "peer"
SWEEP_GROUP = "sweep"
BACKBONE_GROUP = "backbone"

DEFAULT_VARIANT = "defaults"

TrialResults = Sequence[tuple[Trial, Measurements]]


def format_trial_name(trial: Trial) -> str:
    """Returns the group, job, batch size and variant of `trial` as one phrase."""
    group_name = "PyTorch baseline" if trial.group == BASELINE_GROUP else trial.group
    return f"{group_name}, {trial.job}, batch {trial.batch_size} {trial.variant}".strip()


def check_agreement(errors: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Prints the `errors` from `bench.agreement`, and returns the names of those that exceed their tolerance."""
    failures = []
    for precision, tolerances in TOLERANCES.items():
        error_list = ", ".join(f"{name} {error:.1e}" for name, error in errors[precision].items())
        print(f"Errors of {precision} relative to the CPU's float32: {error_list}", flush=True)
        for name, tolerance in tolerances.items():
            error = errors[precision][name]
            if math.isnan(error) or error > tolerance:
                failures.append(f"{name} in {precision}")
    return failures


def print_ratios(results: TrialResults) -> None:
    """Prints emojax's rates in `results` relative to the baseline's fastest mode, and to its own bare step."""
    for trial, measurements in results:
        if trial.group != EMOJAX_GROUP:
            continue
        ratio = measurements["rate"] / _find_best_rate(results, BASELINE_GROUP, trial.job, trial.batch_size)
        print(f"emojax / PyTorch baseline, {trial.job}, batch {trial.batch_size}: {ratio:.2f}")
        if "bare_step_rate" in measurements:
            ratio = measurements["rate"] / measurements["bare_step_rate"]
            print(f"loop / bare step, batch {trial.batch_size}: {ratio:.2f}")

    # The sweep's search, like the baseline's, excludes tokenization and detokenization.
    search_rates = _group_rates(results, SWEEP_GROUP).get(("search", SMALL_BATCH_SIZE), {})
    if DEFAULT_VARIANT in search_rates:
        ratio = search_rates[DEFAULT_VARIANT] / _find_best_rate(results, BASELINE_GROUP, "search", SMALL_BATCH_SIZE)
        print(f"emojax / PyTorch baseline, search, both from token ids to token ids: {ratio:.2f}")

    ratio = _find_best_rate(results, EMOJAX_GROUP, "train") / _find_best_rate(results, BASELINE_GROUP, "train")
    print(f"emojax / PyTorch baseline, train, each at its best batch size: {ratio:.2f}")


def print_backbone_ratios(results: TrialResults) -> None:
    """Prints the rates of emojax's backbone in `results` relative to those of transformers."""
    for (job, batch_size), rates in _group_rates(results, BACKBONE_GROUP).items():
        ratio = rates.get("emojax", math.nan) / rates.get("transformers", math.nan)
        print(f"emojax / transformers, {job}, batch {batch_size}: {ratio:.2f}")


def print_sweep_ranking(results: TrialResults) -> None:
    """Prints the sweep's variants in `results`, fastest first, with their rates relative to the defaults."""
    for (job, batch_size), rates in _group_rates(results, SWEEP_GROUP).items():
        print(f"Settings for {job} at batch {batch_size}:")
        default_rate = rates.get(DEFAULT_VARIANT, math.nan)
        for variant, rate in sorted(rates.items(), key=lambda item: item[1], reverse=True):
            print(f"  {rate / default_rate:.2f}  {variant}")


def write_results(results: TrialResults, output_path: Path) -> None:
    """Writes one line of JSON for each of `results` to `output_path`."""
    with output_path.open("w") as output_file:
        for trial, measurements in results:
            record = {"side": trial.group, "job": trial.job, "batch_size": trial.batch_size, "variant": trial.variant}
            print(json.dumps(record | measurements), file=output_file)


def _find_best_rate(results: TrialResults, group: str, job: str, batch_size: int | None = None) -> float:
    """Returns the highest rate of the matching trials, or NaN if none ran. A `batch_size` of None matches any."""
    rates = [
        measurements["rate"]
        for trial, measurements in results
        if trial.group == group and trial.job == job and batch_size in (None, trial.batch_size)
    ]
    return max(rates, default=math.nan)


def _group_rates(results: TrialResults, group: str) -> dict[tuple[str, int], dict[str, float]]:
    """Returns the rate of each variant of the trials of `group`, by job and batch size."""
    rates: dict[tuple[str, int], dict[str, float]] = {}
    for trial, measurements in results:
        if trial.group == group:
            rates.setdefault((trial.job, trial.batch_size), {})[trial.variant] = measurements["rate"]
    return rates
