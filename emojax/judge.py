"""Fine-tunes a BERT-family emotion classifier for python -m emojax.evaluate --judge, and prints its test accuracy."""

import argparse
import json

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, build_config, parse_path
from emojax.data.config import DataConfig
from emojax.data.readers.goemotions import download_goemotions
from emojax.evaluation.judges.fine_tuning import FineTuningConfig, load_labeled_texts, train_judge

DATA_FIELD_NAMES = ("data", "downloads", "encoding", "columns", "label_map")


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("judge", __doc__)
    parser.add_argument(
        "--output",
        dest="output_directory",
        type=parse_path,
        required=True,
        metavar="DIR",
        help="the directory to create for the judge",
    )
    parser.set_defaults(data="")
    data_title = "data (labeled dialogues or the GoEmotions directory; by default, GoEmotions is downloaded)"
    parser.add_config_flags(data_title, DataConfig, DATA_FIELD_NAMES)
    parser.add_config_flags("fine-tuning", FineTuningConfig)
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Trains the judge that the parsed `arguments` specify, and prints its metadata."""
    config = build_config(arguments, FineTuningConfig)
    arguments.data = arguments.data or str(download_goemotions())
    texts_by_split = load_labeled_texts(build_config(arguments, DataConfig))
    metadata = train_judge(texts_by_split, config, arguments.output_directory)
    print(json.dumps(metadata, indent=1))


if __name__ == "__main__":
    run_command(build_parser(), main)
