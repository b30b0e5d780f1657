"""Generates a reply to each line of a JSON Lines file, and prints the replies as JSON Lines in the same order."""

import argparse
import json

import emojax
from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, build_config, parse_path
from emojax.data.readers.json_files import read_prompts
from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply import n_best_to_json
from emojax.inference.request_building import ReplyControls, build_prompt_requests


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("generate", __doc__)
    parser.add_run_flags()
    parser.add_argument(
        "--input",
        type=parse_path,
        required=True,
        metavar="FILE",
        help='the JSON Lines file, with lines such as {"context": ["Hi!"]}, or - for standard input',
    )
    parser.add_argument(
        "--emotion",
        metavar="NAME",
        help="the target emotion of every reply (default: each line's, or else selected automatically)",
    )
    parser.add_argument(
        "--emotion-keyword",
        metavar="WORD",
        help="the emotion keyword of every reply, for a model such as e_scba (default: each line's, or else predicted)",
    )
    parser.add_argument(
        "--topic-keyword",
        metavar="WORD",
        help="the topic keyword of every reply, for a model such as e_scba (default: each line's, or else predicted)",
    )
    parser.add_argument(
        "--trigger", metavar="WORD", help="a word that every reply must contain (default: each line's, if any)"
    )
    parser.add_argument(
        "--n-best", dest="n", type=int, metavar="N", help="also list up to N distinct replies (default: no list)"
    )
    parser.add_argument("--trace", action="store_true", help="add each token's log-probability, modes and attention")
    parser.add_config_flags("search", GenerationConfig)
    parser.add_distributed_flags()
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Validates every line of the input file, and then prints one line of JSON for each."""
    config = build_config(arguments, GenerationConfig)
    prompts = list(read_prompts(arguments.input))
    if not prompts:
        raise UserError(f"{arguments.input} is empty")

    responder = emojax.load(arguments.workdir, precision=arguments.precision, model=arguments.model, all_devices=True)
    overrides = ReplyControls(arguments.emotion, arguments.emotion_keyword, arguments.topic_keyword, arguments.trigger)
    requests = build_prompt_requests(responder.model, prompts, overrides, config.banned)
    has_n_best = arguments.n is not None
    for replies in responder.generate_replies(requests, arguments.n if has_n_best else 1, config):
        record = n_best_to_json(replies, arguments.trace) if has_n_best else replies[0].as_json(arguments.trace)
        print(json.dumps(record, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    run_command(build_parser(), main)
