"""Trains and evaluates E-SCBA and its baselines on one corpus's usable replies, and writes that paper's Tables 2 and 3.

Without --score-vectors, word vectors are trained on the corpus's training split.
"""

import argparse
import functools
import logging
import math
from typing import Any

from paper import ppmi_vectors
from paper.e_scba_page import TABLE_METRICS, write_page
from paper.reported_results import E_SCBA
from paper.runner import ExperimentParser, run_models

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, get_explicit_flags, parse_path
from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.data_source import resolve_data_source
from emojax.data.splits import read_splits
from emojax.errors import UserError
from emojax.inference.request_encoding import Request
from emojax.inference.responder import Responder
from emojax.runs.settings import Settings, resolve_new_settings
from emojax.text.tokenizer import detokenize

log = logging.getLogger("emojax")

POST_LENGTHS = range(7, 21)
"""The token counts of the posts in the paper's Table 3."""


def build_parser() -> ExperimentParser:
    """Returns the parser of this script's flags."""
    parser = ExperimentParser("keyword_models.py", __doc__, [*E_SCBA.reported_values, "e_scba@1", "e_scba@2"])
    help_text = "a corpus of another domain, whose turns are the posts of Table 3 (default: no Table 3)"
    parser.add_argument("--posts", dest="posts_source", metavar="PATH", help=help_text)
    return parser


def generate_sample_rows(responder: Responder, posts_source: str | None) -> list[list[str]]:
    """Returns the rows of Table 3, in which `responder` replies to one post of `posts_source` in each emotion.

    The posts are evenly spaced. There are no rows without `posts_source`, or unless the model has both keywords.
    """
    if not posts_source or len(responder.keyword_types) < 2:
        return []
    data_config = DataConfig(data=posts_source)
    splits = read_splits(resolve_data_source(data_config), data_config).dialogues.values()
    turns = (turn for dialogues in splits for dialogue in dialogues for turn in dialogue.turns)
    posts = [turn.tokens for turn in turns if len(turn.tokens) in POST_LENGTHS]
    selected_posts = posts[:: math.ceil(len(posts) / len(responder.emotions))]
    requests = [Request([post], emotion) for post, emotion in zip(selected_posts, responder.emotions, strict=False)]
    replies = responder.respond_all(requests, style="paper")
    return [
        [detokenize(post), reply.emotion, reply.text, *reply.keyword_fields.values()]
        for post, reply in zip(selected_posts, replies, strict=True)
    ]


def build_page_entries(responder: Responder, posts_source: str | None, vectors_description: str) -> dict[str, Any]:
    """Returns the entries of a result file that only this experiment's page needs.

    Args:
        responder: The trained model.
        posts_source: The corpus of Table 3's posts, if any.
        vectors_description: The phrase that describes the word vectors on the page.
    """
    summary = load_corpus(responder.model.run.settings.extract_config(DataConfig)).summary
    return {
        "usable_share": summary["usable_share"],
        "training": summary["splits"]["train"]["examples"],
        "samples": generate_sample_rows(responder, posts_source),
        "vectors": vectors_description,
    }


def parse_train_settings(train_flags: list[str]) -> Settings:
    """Returns the settings of a new run with `train_flags`. An invalid flag raises `UserError`."""
    parser = CommandParser("train", None)
    parser.add_config_flags("settings", Settings)
    try:
        return resolve_new_settings(get_explicit_flags(parser.parse_args(train_flags), Settings))
    except UserError as error:
        raise UserError(parser.render_error(error)) from None


def main(arguments: argparse.Namespace) -> None:
    """Completes the runs that `arguments` name, and writes their page."""
    settings = parse_train_settings(arguments.train_flags)
    if arguments.vectors:
        vectors_description = f"`{parse_path(arguments.vectors).name}`"
    else:
        vectors_description = ppmi_vectors.DESCRIPTION
        vectors_path = arguments.runs_directory / arguments.name / "vectors.txt"
        arguments.vectors = str(vectors_path)
        if arguments.models and not vectors_path.exists():
            log.info("Training word vectors")
            data_config = settings.extract_config(DataConfig)
            splits = read_splits(resolve_data_source(data_config), data_config)
            ppmi_vectors.write_ppmi_vectors(splits.dialogues["train"], vectors_path)

    results_directory = run_models(
        arguments,
        ["--keywords", *arguments.train_flags],
        target_emotion="nothing",
        paired_metrics=TABLE_METRICS,
        build_extra_entries=functools.partial(
            build_page_entries, posts_source=arguments.posts_source, vectors_description=vectors_description
        ),
    )
    write_page(results_directory, arguments.pages_directory / f"{arguments.name}.md")


if __name__ == "__main__":
    run_command(build_parser(), main)
