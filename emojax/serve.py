"""Serves a trained model over HTTP, with the chat completions API of OpenAI."""

import argparse
import contextlib

import emojax
from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, build_config
from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.safety.guard import Guard, GuardConfig
from emojax.serving.config import ServerConfig, read_api_key

DEFAULT_BATCH_SIZE = 16
"""On a CPU, a larger batch gains little, makes its requests wait longer, and is one more shape to compile."""


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("serve", __doc__)
    parser.add_run_flags()
    parser.add_config_flags("server", ServerConfig)
    parser.set_defaults(batch_size=DEFAULT_BATCH_SIZE)
    parser.add_config_flags("search", GenerationConfig)
    parser.add_config_flags("guard", GuardConfig)
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Loads the model, and serves it until the process receives SIGTERM or SIGINT."""
    server_config = build_config(arguments, ServerConfig)
    generation_config = build_config(arguments, GenerationConfig)
    guard_config = build_config(arguments, GuardConfig)
    api_key = read_api_key(server_config.host)
    try:
        from emojax.serving.completion_service import CompletionService
        from emojax.serving.server import serve_until_signal
    except ModuleNotFoundError as error:
        raise UserError(f"the server requires {error.name}; install it with pip install -e '.[serve]'") from None

    responder = emojax.load(arguments.workdir, precision=arguments.precision, model=arguments.model)
    guard = Guard(guard_config, responder)
    service = CompletionService(responder, generation_config, guard, server_config.worker_count)
    with contextlib.closing(service):
        serve_until_signal(service, server_config, api_key)


if __name__ == "__main__":
    run_command(build_parser(), main)
