"""Trains and evaluates models on one corpus, and writes the ME-VRPG paper's tables and plots for it."""

import argparse

from paper.case_study import generate_case_study
from paper.me_vrpg_page import write_page
from paper.reported_results import ME_VRPG
from paper.runner import ExperimentParser, run_models

from emojax.cli.entry_point import run_command
from emojax.evaluation.metric_definitions import DEFAULT_METRICS


def build_parser() -> ExperimentParser:
    """Returns the parser of this script's flags."""
    parser = ExperimentParser("compare_models.py", __doc__, [*ME_VRPG.reported_values, "me_vrpg@1", "me_vrpg@2"])
    parser.add_argument(
        "--entities",
        default="dslim/bert-base-NER",
        metavar="NAME",
        help="the named-entity recognizer, or empty for none (default: %(default)s)",
    )
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Completes the runs that `arguments` name, and writes their page."""
    results_directory = run_models(
        arguments,
        arguments.train_flags,
        target_emotion="reference",
        paired_metrics=DEFAULT_METRICS,
        build_extra_entries=generate_case_study,
    )
    write_page(results_directory, arguments.pages_directory / f"{arguments.name}.md")


if __name__ == "__main__":
    run_command(build_parser(), main)
