"""Parameter names in the library's messages, and the flags that the commands print in their place."""

import argparse
import importlib
import re

import pytest

import emojax
from emojax.cli.parser import CommandParser, parse_path
from emojax.errors import UserError
from tests.support import toy

COMMANDS = ("train", "generate", "chat", "serve", "export", "evaluate", "compare", "judge", "rate", "describe", "label")


@pytest.fixture
def parser():
    parser = CommandParser("example", None)
    parser.add_argument("--n-best", dest="n")
    parser.add_argument("--beam-size")
    return parser


def test_render_error_replaces_only_the_parameters_that_have_flags(parser):
    error = UserError("`n`=9 exceeds `beam_size` times `draws`")
    assert parser.render_error(error) == "--n-best=9 exceeds --beam-size times `draws`"


@pytest.mark.parametrize(
    ("hint", "expected"),
    [("raise `beam_size`", "a.csv: invalid; raise --beam-size"), ("set `encoding`", "a.csv: invalid")],
)
def test_render_error_keeps_a_hint_only_if_the_command_has_its_flags(parser, hint, expected):
    assert parser.render_error(UserError("invalid", hint=hint).add_location("a.csv")) == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_help_mentions_only_flags_that_the_command_has(command):
    parser = importlib.import_module(f"emojax.{command}").build_parser()
    help_texts = " ".join(parser.render_flags(action.help or "") for action in parser._actions)
    assert not re.findall(r"`\w+`", help_texts)
    assert set(re.findall(r"--[a-z-]+", help_texts)) <= parser._option_string_actions.keys()


def test_an_error_names_the_parameter_in_python_and_the_flag_in_a_command(toy_run, tmp_path, run_command_in_process):
    with pytest.raises(UserError, match=r"^`n` must be"):
        emojax.load(toy_run.workdir).nbest("Hi", n=0)
    input_path = toy.write_json_lines(tmp_path / "in.jsonl", [{"context": "Hi"}])
    with pytest.raises(UserError, match=r"^--n-best must be"):
        run_command_in_process("generate", f"--workdir={toy_run.workdir}", f"--input={input_path}", "--n-best=0")


@pytest.mark.parametrize(("command", "expected"), [("generate", "best"), ("evaluate", "paper")])
def test_help_shows_the_default_style_of_each_command(command, expected):
    parser = importlib.import_module(f"emojax.{command}").build_parser()
    assert re.findall(r"\(default: (\w+)\)", parser._option_string_actions["--style"].help) == [expected]


def test_parse_path_rejects_a_bucket_url_instead_of_naming_a_local_directory():
    with pytest.raises(argparse.ArgumentTypeError, match="must be a local path, not gs://bucket/judge"):
        parse_path("gs://bucket/judge")
