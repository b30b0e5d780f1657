"""Benchmarks reply quality by a language model's blind grades. The steps are contexts, sheets and report."""

import argparse
import json
import logging
import sys
from collections.abc import Callable

from grading.contexts import read_items, sample_items
from grading.grades import read_grades
from grading.report import build_report, format_report
from grading.sheets import GRADES_DIRECTORY, build_sheets, read_key, read_system_replies, write_study

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, parse_path
from emojax.errors import UserError
from emojax.evaluation.held_out_data import EvaluationConfig, load_held_out_data
from emojax.evaluation.score_files import write_json_lines
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.io.atomic_write import write_atomically
from emojax.runs.run_directory import RunDirectory

log = logging.getLogger("emojax.reply_quality")

PROGRAM = "python experiments/reply_quality.py"
REFERENCES_NAME = "references"


def add_contexts_flags(parser: CommandParser) -> None:
    """Adds the flags of `write_contexts` to `parser`."""
    _add_path_flag(parser, "--workdir", "workdir", "DIR", "the run that supplies the data and the labels")
    _add_path_flag(parser, "--output", "contexts_path", "FILE", "the JSON Lines file to create")
    parser.add_argument("--split", choices=["valid", "test"], default="valid", help="the split (default: valid)")
    parser.add_argument(
        "--ask",
        choices=["each", "reference"],
        default="each",
        help="the requested emotion: each emotion in turn, or the reference's (default: each)",
    )
    parser.add_argument("--emotions", metavar="NAME,...", help="the emotions to request (default: all of the run's)")
    _add_integer_flag(parser, "--count", "item_count", "the number of contexts", default=200, minimum=1)
    _add_integer_flag(parser, "--turns", "turn_count", "the maximum number of turns in a context", default=4, minimum=1)
    _add_integer_flag(parser, "--seed", "seed", "the random seed of the sample", default=0, minimum=0)


def write_contexts(arguments: argparse.Namespace) -> None:
    """Writes a seeded sample of a run's held-out contexts, as input for python -m emojax.generate."""
    if arguments.contexts_path.exists():
        raise UserError(f"`contexts_path`={arguments.contexts_path} already exists; remove it, or choose another path")
    data = load_held_out_data(RunDirectory.read(arguments.workdir), EvaluationConfig(split=arguments.split))
    items = sample_items(
        data,
        item_count=arguments.item_count,
        ask=arguments.ask,
        emotions=arguments.emotions.split(",") if arguments.emotions else data.emotions,
        turn_count=arguments.turn_count,
        seed=arguments.seed,
    )
    write_json_lines((item._asdict() for item in items), arguments.contexts_path)


def add_sheets_flags(parser: CommandParser) -> None:
    """Adds the flags of `write_sheets` to `parser`."""
    parser.add_argument("systems", nargs="+", metavar="NAME=FILE", help="a system, and its output of generate")
    _add_path_flag(parser, "--contexts", "contexts_path", "FILE", "the output of the contexts step")
    _add_path_flag(parser, "--study", "study_directory", "DIR", "the directory to create for the sheets and the key")
    parser.add_argument(
        "--references",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="grade the references as one more system (default: True)",
    )
    _add_integer_flag(parser, "--parts", "part_count", "the number of sheets", default=1, minimum=1)
    _add_integer_flag(parser, "--seed", "seed", "the random seed of the shuffling", default=0, minimum=0)


def write_sheets(arguments: argparse.Namespace) -> None:
    """Writes shuffled blind sheets of several systems' replies, and their key."""
    items = read_items(arguments.contexts_path)
    replies_by_system = {}
    for system in arguments.systems:
        name, _, path = system.partition("=")
        if not name or not path:
            raise UserError(f"expected NAME=FILE, found {system!r}")
        if name in replies_by_system or name == REFERENCES_NAME:
            raise UserError(f"the system name {name!r} is already in use")
        replies_by_system[name] = read_system_replies(parse_path(path), items)
    if arguments.references:
        replies_by_system[REFERENCES_NAME] = [item.reference for item in items]
    sheets, key = build_sheets(items, replies_by_system, arguments.part_count, arguments.seed)
    write_study(sheets, key, arguments.study_directory)
    grades_directory = arguments.study_directory / GRADES_DIRECTORY
    log.info(f"Wrote {len(key.reply_texts):,} distinct replies. Save the grades as .txt files in {grades_directory}")


def add_report_flags(parser: CommandParser) -> None:
    """Adds the flags of `write_report` to `parser`."""
    _add_path_flag(parser, "--study", "study_directory", "DIR", "the output of the sheets step, with the grades added")
    _add_path_flag(parser, "--output", "output_prefix", "PATH", "the report's path, without .md or .json")
    parser.add_argument("--grader", required=True, metavar="NAME", help="the language model that graded the sheets")
    parser.add_argument(
        "--judge", type=parse_path, metavar="DIR", help="an output of python -m emojax.judge, for emotion accuracy"
    )


def write_report(arguments: argparse.Namespace) -> None:
    """Validates the grades, writes the report as Markdown and JSON, and prints the Markdown."""
    key = read_key(arguments.study_directory)
    grades = read_grades(arguments.study_directory / GRADES_DIRECTORY, len(key.reply_texts))
    judge = None
    if arguments.judge:
        emotions = sorted(set(key.emotions))
        if len(emotions) < 2:
            raise UserError(f"`judge` chooses among the requested emotions, but the study has only {emotions[0]}")
        scorer = Scorer(ResourceConfig(judge=str(arguments.judge)))
        scorer.validate_emotions(emotions)
        judge = scorer.judge
    report = build_report(key, grades, arguments.grader, judge)
    markdown = format_report(report)
    write_atomically(parse_path(f"{arguments.output_prefix}.json"), (json.dumps(report, indent=1) + "\n").encode())
    write_atomically(parse_path(f"{arguments.output_prefix}.md"), markdown.encode())
    print(markdown, end="")


STEPS = {
    "contexts": (add_contexts_flags, write_contexts),
    "sheets": (add_sheets_flags, write_sheets),
    "report": (add_report_flags, write_report),
}


def build_step(step_name: str) -> tuple[CommandParser, Callable[[argparse.Namespace], None]]:
    """Returns the parser and the body of the step `step_name`."""
    add_flags, run_step = STEPS[step_name]
    parser = CommandParser("evaluate", run_step.__doc__)
    parser.prog = f"{PROGRAM} {step_name}"
    add_flags(parser)
    return parser, run_step


def _add_path_flag(parser: CommandParser, flag: str, dest: str, metavar: str, help_text: str) -> None:
    parser.add_argument(flag, dest=dest, type=parse_path, required=True, metavar=metavar, help=help_text)


def _add_integer_flag(parser: CommandParser, flag: str, dest: str, help_text: str, default: int, minimum: int) -> None:
    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected an integer of at least {minimum}, found {text!r}")
        return int(text)

    help_text += " (default: %(default)s)"
    parser.add_argument(flag, dest=dest, type=parse_integer, default=default, metavar="N", help=help_text)


def main() -> None:
    """Runs the step that the first argument names. `run_command` does not support argparse's subparsers."""
    parser = argparse.ArgumentParser(PROGRAM, description=__doc__)
    parser.add_argument("step", choices=STEPS, help="the step; STEP --help lists its flags")
    step_name = parser.parse_args(sys.argv[1:2]).step
    del sys.argv[1]
    run_command(*build_step(step_name))


if __name__ == "__main__":
    main()
