"""Prints the statistics of a corpus as training would prepare it: columns, a sample, counts, labels and drops."""

import argparse
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, get_explicit_flags, parse_path
from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.drop_reasons import format_dropped_counts
from emojax.data.summary import format_summary_lines
from emojax.errors import UserError
from emojax.runs.settings import PRESETS, resolve_new_settings
from emojax.text.word_vectors import read_word_vectors


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("describe", __doc__)
    parser.add_argument(
        "--preset",
        choices=list(PRESETS),
        default="small",
        help="the preset that supplies the defaults of the data flags (default: small)",
    )
    parser.add_argument(
        "--vectors", type=parse_path, metavar="FILE", help="a file of word vectors whose vocabulary coverage to report"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    parser.add_config_flags("data", DataConfig)
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Prepares the corpus that `arguments` select, and prints its summary. It then fails if there is no example."""
    settings = resolve_new_settings({"preset": arguments.preset, **get_explicit_flags(arguments, DataConfig)})
    corpus = load_corpus(settings.extract_config(DataConfig))
    summary = dict(corpus.summary)
    if arguments.vectors and summary["examples"]:
        summary["vectors"] = read_word_vectors(arguments.vectors, corpus.vocabulary, settings.word_size).description

    if arguments.json:
        print(json.dumps(summary, ensure_ascii=False))
    else:
        print(_format_summary(summary))
    if not summary["examples"]:
        raise UserError(f"{settings.data} has no usable example; {_explain_missing_examples(summary)}")


def _format_summary(summary: Mapping[str, Any]) -> str:
    lines = list(format_summary_lines(summary, verbose=True))
    if "vectors" in summary:
        lines.append(f"Vectors: {summary['vectors']}")
    return build_parser().render_flags("\n".join(lines))


def _explain_missing_examples(summary: Mapping[str, Any]) -> str:
    split_summaries = summary["splits"]
    dialogue_count = sum(split_summary["dialogues"] for split_summary in split_summaries.values())
    if dialogue_count and not split_summaries["train"]["dialogues"]:
        return "none of its dialogues is in the train split"
    dropped_counts = Counter[str](summary["left_out"])
    for split_summary in split_summaries.values():
        dropped_counts.update(split_summary["left_out"])
    return f"read {summary['dialogues']:,} dialogues, and dropped {format_dropped_counts(dropped_counts)}"


if __name__ == "__main__":
    run_command(build_parser(), main)
