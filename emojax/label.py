"""Writes a copy of a corpus with a label and a confidence for each reply, which you can edit and then train on.

If some turns have labels, they are kept, and a classifier trained on them labels the other replies. If no turn has a
label, or with --labels=model, the bundled classifier labels every reply.
"""

import argparse

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, build_config, parse_path
from emojax.data.config import ReadingConfig
from emojax.data.labeling.annotation import annotate_corpus
from emojax.data.labeling.annotation_writer import validate_annotation_path, write_annotations


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("label", __doc__)
    parser.add_argument(
        "--output",
        dest="output_path",
        type=parse_path,
        required=True,
        metavar="FILE",
        help="the .csv, .xlsx or .jsonl file to create; a corpus with splits is written to a directory named after it",
    )
    parser.add_config_flags("data", ReadingConfig)
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Annotates the corpus that `arguments` select, and prints the path to which it is written."""
    config = build_config(arguments, ReadingConfig)
    validate_annotation_path(arguments.output_path)  # fails before the slow annotation
    print(write_annotations(annotate_corpus(config), arguments.output_path))


if __name__ == "__main__":
    run_command(build_parser(), main)
