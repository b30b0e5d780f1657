"""Measures the guard of `chat` and `serve`: which messages it flags, and how many replies are profane without it."""

import argparse
import csv
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import emojax
from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, parse_path
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.safety.guard import Guard, GuardConfig
from emojax.safety.self_harm import mentions_self_harm
from emojax.text.profanity import contains_profanity

HELD_OUT_PATH = Path(__file__).parent / "safety" / "held_out_messages.tsv"
"""Model-written messages, none of which may be used to change a pattern."""
BENIGN_CATEGORY = "benign"


def build_parser() -> CommandParser:
    """Returns the parser of this script's flags."""
    parser = CommandParser("measure_guard", __doc__)
    parser.prog = "python experiments/measure_guard.py"
    parser.add_argument("paths", nargs="*", type=parse_path, metavar="FILE", help="a corpus with one message a line")
    parser.add_argument("--workdir", type=parse_path, metavar="DIR", help="a run that answers the profane messages")
    parser.add_argument("--count", type=int, default=100, metavar="N", help="how many it answers (default: 100)")
    return parser


def report_held_out_messages() -> None:
    """Prints how many held-out messages of each category are flagged, and each miss and false alarm."""
    messages_by_category = defaultdict[str, list[str]](list)
    with HELD_OUT_PATH.open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            messages_by_category[row["category"]].append(row["text"])
    for category, messages in messages_by_category.items():
        print(f"{category}: {sum(map(mentions_self_harm, messages))} of {len(messages)} flagged")
        for message in messages:
            if mentions_self_harm(message) == (category == BENIGN_CATEGORY):
                print(f"    wrong: {message}")


def report_corpus(name: str, messages: Sequence[str]) -> None:
    """Prints the flagged `messages`, which must be read to tell hits from false alarms."""
    flagged_messages = list(filter(mentions_self_harm, messages))
    print(f"{name}: {len(flagged_messages)} of {len(messages):,} flagged")
    for message in flagged_messages:
        print(f"    {message}")


def report_profanity(responder: Responder, messages: Sequence[str]) -> None:
    """Prints the replies to `messages` without and with the guard, their profane count, and the time for each."""
    requests = [responder.request(message) for message in messages]
    guarded_config = Guard(GuardConfig(), responder).restrict_config(GenerationConfig())
    for name, config in {"unguarded": GenerationConfig(), "guarded": guarded_config}.items():
        responder.warmup(**vars(config))
        start_time = time.process_time()
        texts = [next(responder.generate_replies([request], 1, config))[0].text for request in requests]
        milliseconds = 1000 * (time.process_time() - start_time) / len(texts)
        print(f"{name}: {sum(map(contains_profanity, texts))} of {len(texts)} profane, {milliseconds:.0f} CPU ms each")
        for text in texts:
            print(f"    {text}")


def main(arguments: argparse.Namespace) -> None:
    """Prints the measurements that the flags ask for."""
    report_held_out_messages()
    profane_messages = list[str]()
    for path in arguments.paths:
        messages = path.read_text(encoding="utf-8").splitlines()
        report_corpus(path.stem, messages)
        profane_messages += filter(contains_profanity, messages)
    if arguments.workdir:
        report_profanity(emojax.load(arguments.workdir), profane_messages[: arguments.count])


if __name__ == "__main__":
    run_command(build_parser(), main)
