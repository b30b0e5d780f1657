"""Compares evaluated systems: prints their means over seeds, and paired bootstrap tests against the first system.

A run that has no saved scores is evaluated with the default options.
"""

import argparse

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser
from emojax.evaluation.comparison import COMPARISON_FORMATS, format_comparison, parse_metric_names
from emojax.evaluation.held_out_data import EVALUATION_SPLITS
from emojax.evaluation.metric_definitions import METRICS
from emojax.evaluation.score_files import collect_reports
from emojax.evaluation.systems import group_runs_by_system
from emojax.io.paths import parse_run_path


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("compare", __doc__)
    parser.add_argument(
        "paths",
        type=parse_run_path,
        nargs="+",
        metavar="PATH",
        help="a run directory, an output directory of python -m emojax.evaluate, or a file or directory of recorded"
        " results, such as experiments/results/topical_chat",
    )
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="NAME",
        help="the package.module:NAME of a custom model whose runs have no saved scores; repeat it for several",
    )
    parser.add_argument(
        "--split", choices=EVALUATION_SPLITS, default="test", help="the split to compare (default: test)"
    )
    parser.add_argument(
        "--scores",
        dest="metric_names",
        metavar="NAMES",
        help=f"the comma-separated metrics to show, of {', '.join(METRICS)} (default: the main ones, or all in JSON)",
    )
    parser.add_argument(
        "--format",
        dest="output_format",
        choices=COMPARISON_FORMATS,
        default="markdown",
        help="the output format (default: markdown)",
    )
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Prints the comparison of the paths in the parsed `arguments`."""
    metric_names = parse_metric_names(arguments.metric_names)
    reports = collect_reports(arguments.paths, arguments.split, arguments.model)
    print(format_comparison(group_runs_by_system(reports, metric_names), metric_names, arguments.output_format))


if __name__ == "__main__":
    run_command(build_parser(), main)
