"""Chats with a trained model in the terminal or, with --web, on a web page that is served on localhost."""

import argparse

import emojax
from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser, build_config
from emojax.conversation.chat_service import AUTO_EMOTION, ChatService
from emojax.conversation.terminal import run_terminal_chat
from emojax.conversation.web import require_web_extra, serve_chat_page, validate_port
from emojax.inference.generation_config import GenerationConfig
from emojax.safety.guard import Guard, GuardConfig


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("chat", __doc__)
    parser.add_run_flags()
    parser.add_argument(
        "--emotion",
        metavar="NAME",
        default=AUTO_EMOTION,
        help="the initial target emotion (default: %(default)s, which selects one for each reply)",
    )
    parser.add_argument("--web", action="store_true", help="serve a web page and an HTTP endpoint")
    parser.add_argument("--port", type=int, default=7860, metavar="N", help="the server's port (default: %(default)s)")
    parser.add_config_flags("search", GenerationConfig)
    parser.add_config_flags("guard", GuardConfig)
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Loads the model, compiles its searches, and runs the chat until the user ends it."""
    config = build_config(arguments, GenerationConfig)
    guard_config = build_config(arguments, GuardConfig)
    validate_port(arguments.port)
    if arguments.web:
        require_web_extra()  # reports a missing dependency before the slow loading and compilation

    responder = emojax.load(arguments.workdir, precision=arguments.precision, model=arguments.model)
    emotion = None if arguments.emotion == AUTO_EMOTION else responder.resolve_emotion(arguments.emotion)
    guard = Guard(guard_config, responder)
    responder.warmup(**vars(guard.restrict_config(config)))
    service = ChatService(responder, config, guard)
    if arguments.web:
        serve_chat_page(service, emotion, arguments.port)
    else:
        run_terminal_chat(service, emotion)


if __name__ == "__main__":
    run_command(build_parser(), main)
