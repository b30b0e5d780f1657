"""Trains a model, then prints its reply to one context in every emotion. Run the same command again to resume.

The defaults shown are those of --preset=small. With a custom --model, --help also lists its own flags.
"""

import argparse

import emojax
from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, parse_path
from emojax.cli.training_parser import TrainingParser, get_setting_flags
from emojax.data.config import DataConfig
from emojax.inference.request_encoding import Request
from emojax.io.paths import parse_run_path
from emojax.models.config import NetworkConfig
from emojax.runs.settings import TrainingConfig
from emojax.runtime.distributed import is_primary_host
from emojax.text.tokenizer import detokenize
from emojax.training.dry_run import describe_run
from emojax.training.profiler import TRACED_STEP_COUNT
from emojax.training.run_setup import TrainingResult, train
from emojax.training.settings_resolution import merge_config_file


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = TrainingParser("train", __doc__)
    parser.add_argument("--workdir", type=parse_run_path, metavar="DIR", help="the run directory (default: runs/MODEL)")
    parser.add_argument(
        "--config", type=parse_path, metavar="FILE", help="a YAML or JSON file of settings; flags override it"
    )
    parser.add_argument(
        "--stop-after", type=int, metavar="N", help="pause after this many more steps (default: train to the end)"
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help=f"write a profiler trace of the {TRACED_STEP_COUNT} steps after the first",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="print the parameter count, steps, tokens, compiled shapes and device memory, and exit without training",
    )
    parser.add_config_flags("training", TrainingConfig)
    parser.add_config_flags("data", DataConfig)
    parser.add_config_flags("network", NetworkConfig)
    parser.add_distributed_flags()
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Trains the run that `arguments` describe, and prints sample replies unless the run is paused."""
    overrides = merge_config_file(arguments.config, get_setting_flags(arguments))
    if arguments.dry_run:
        print(describe_run(arguments.workdir, overrides))
        return
    result = train(arguments.workdir, overrides, arguments.stop_after, arguments.profile)
    if result.is_finished and is_primary_host():
        _print_sample_replies(result)


def _print_sample_replies(result: TrainingResult) -> None:
    responder = emojax.load(result.run.path, model=result.run.settings.model)
    print("\n".join(f"> {detokenize(turn)}" for turn in result.sample_context))
    requests = [Request(result.sample_context, emotion) for emotion in responder.emotions]
    label_width = max(len(emotion) for emotion in responder.emotions)
    for reply in responder.respond_all(requests):
        print(f"{reply.emotion:>{label_width}}: {reply.text}")


if __name__ == "__main__":
    run_command(build_parser(), main)
