"""Writes blind sheets for human evaluation. With no DIR, prints the papers' tables from completed ones."""

import argparse

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, build_config, parse_path
from emojax.evaluation.human.aggregation import format_study_tables, read_study
from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.sheets import INSTRUCTIONS_FILE, KEY_FILE, SHEET_DIRECTORY
from emojax.evaluation.human.study import create_study
from emojax.evaluation.table_markup import TABLE_FORMATS
from emojax.io.paths import parse_run_path


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("rate", __doc__)
    parser.add_argument(
        "directories",
        type=parse_run_path,
        nargs="*",
        metavar="DIR",
        help="a run to rate, or another system's replies in an output directory of python -m emojax.evaluate;"
        " the first system's replies are also paired with those of every other system",
    )
    parser.add_argument(
        "--study",
        dest="study_directory",
        type=parse_path,
        required=True,
        metavar="DIR",
        help="the study directory, which contains the sheets and the key",
    )
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="NAME",
        help="the package.module:NAME of a run's custom model; repeat the flag for each one",
    )
    parser.add_argument(
        "--format",
        dest="output_format",
        choices=list(TABLE_FORMATS),
        default="markdown",
        help="the format of the tables (default: markdown)",
    )
    parser.add_config_flags("new studies", StudyConfig)
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Creates a study if the parsed `arguments` name systems, and otherwise prints the study's tables."""
    config = build_config(arguments, StudyConfig)
    study_directory = arguments.study_directory
    if not arguments.directories:
        print(format_study_tables(read_study(study_directory), arguments.output_format))
        return
    create_study(arguments.directories, config, study_directory, custom_models=arguments.model)
    sheet_directory = study_directory / SHEET_DIRECTORY
    print(f"Give each rater their sheets and {INSTRUCTIONS_FILE} from {sheet_directory}. Do not give them {KEY_FILE}.")


if __name__ == "__main__":
    run_command(build_parser(), main)
