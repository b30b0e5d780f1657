"""Times every model's training and search, and prints a Markdown table.

    python tools/throughput.py [--rounds=2] [--models A B] [flags of emojax.train, such as --data]

Each round runs all models, so that a temporary slowdown of the machine affects them equally. Percentages are relative
to me_vrpg, or to the first model if me_vrpg is not timed. For the keyword models, pass
`--keywords --models seq2seq e_scba ...`.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Mapping

from bench.case import BenchmarkCase
from bench.cli import parse_setting_overrides, run_script
from bench.measurements import Measurements, compute_median_rate
from bench.runner import build_worker_command, run_benchmark

from emojax.evaluation.table_markup import render_markdown
from emojax.models.table import MODELS

TRAIN_BATCH_COUNT = 100
SEARCH_BATCH_COUNT = 4


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of this script's own flags."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--rounds", dest="round_count", type=int, default=2, help="the number of training rounds")
    parser.add_argument(
        "--models",
        nargs="+",
        default=[name for name, model in MODELS.items() if "keywords" not in model.switches],
        help="the models to time (default: all but the keyword models)",
    )
    return parser


def measure_rates(cases: Mapping[str, BenchmarkCase], round_count: int) -> dict[str, float]:
    """Returns each model's median rate over `round_count` interleaved rounds of `cases`."""
    rounds_by_model: dict[str, list[Measurements]] = {model: [] for model in cases}
    for _ in range(round_count):
        for model, case in cases.items():
            rounds_by_model[model].append(run_benchmark(build_worker_command(case), {}))
    return {model: compute_median_rate(rounds) for model, rounds in rounds_by_model.items()}


def format_rate_table(train_rates: Mapping[str, float], search_rates: Mapping[str, float]) -> str:
    """Returns each model's `train_rates` and `search_rates` in Markdown, with percentages of the reference model's."""
    reference_model = "me_vrpg" if "me_vrpg" in train_rates else next(iter(train_rates))
    ratio_title = f"Relative to {reference_model}"
    rows = [["Model", "Training, tokens per second", ratio_title, "Search, replies per second", ratio_title]]
    for model in train_rates:
        row = [model]
        for rates in (train_rates, search_rates):
            row += [f"{rates[model]:,.0f}", f"{rates[model] / rates[reference_model]:.0%}"]
        rows.append(row)
    return render_markdown(rows)


def main() -> None:
    """Times the models that the command line names."""
    arguments, train_flags = build_parser().parse_known_args()
    overrides = parse_setting_overrides(train_flags)
    with tempfile.TemporaryDirectory() as temporary_directory:
        train_cases = {
            model: BenchmarkCase(
                job="train",
                overrides=overrides | {"model": model},
                precision="auto",
                batch_count=TRAIN_BATCH_COUNT,
                seed=0,
                run_directory=f"{temporary_directory}/{model}",
            )
            for model in arguments.models
        }
        search_cases = {
            model: dataclasses.replace(case, job="search", precision="float32", batch_count=SEARCH_BATCH_COUNT)
            for model, case in train_cases.items()
        }
        train_rates = measure_rates(train_cases, arguments.round_count)
        search_rates = measure_rates(search_cases, round_count=1)
    print(format_rate_table(train_rates, search_rates))


if __name__ == "__main__":
    run_script(main)
