"""Exports a run for inference: its best parameters, vocabulary, corpus statistics and settings."""

import argparse

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser
from emojax.io.paths import parse_run_path
from emojax.runs.export import export_model
from emojax.runs.loaded_model import LoadedModel


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("export", __doc__)
    parser.add_run_flags(has_precision=False)
    parser.add_argument(
        "--output",
        dest="output_directory",
        type=parse_run_path,
        required=True,
        metavar="DIR",
        help="the directory to create",
    )
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Exports the run that `arguments` name, and prints the output directory."""
    model = LoadedModel.load(arguments.workdir, "float32", arguments.model)
    export_model(model, arguments.output_directory)
    print(arguments.output_directory)


if __name__ == "__main__":
    run_command(build_parser(), main)
