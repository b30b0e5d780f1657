"""The warnings about emotions with few training examples."""

import dataclasses
import io
import sys

import pytest

from emojax.conversation.chat_service import ChatService
from emojax.conversation.terminal import run_terminal_chat
from emojax.conversation.views import render_page
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.safety.guard import Guard, GuardConfig
from tests.support import toy
from tests.support.runs import load_model


@pytest.fixture
def model(toy_run):
    """The toy model, as if it had 3 examples of sad."""
    model = load_model(toy_run.workdir)
    metadata = dataclasses.replace(model.run.data, emotions={"anger": 200, "happy": 20, "sad": 3})
    return dataclasses.replace(model, run=dataclasses.replace(model.run, data=metadata))


def test_responder_lists_rare_emotions_and_logs_a_warning(model, caplog):
    assert Responder(model).rare_emotions == {"sad": 3}
    assert caplog.text.rstrip().endswith("fewer than 20 training examples: sad (3)")


def test_terminal_chat_warns_when_a_rare_emotion_is_selected(model, monkeypatch, capsys):
    responder = Responder(model)
    service = ChatService(responder, GenerationConfig(), Guard(GuardConfig(), responder))
    capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.StringIO("/emotion happy\n/emotion sad\n"))
    run_terminal_chat(service, None)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("sad (3)")


def test_page_warning_escapes_the_label():
    assert "&lt;b&gt; (3)" in render_page(["<b>"], {"<b>": 3}, initial_emotion=None)


def test_corpus_summary_warns_about_a_rare_emotion(tmp_path, run_command_in_process):
    rare_records = [{"context": f"Boo {index}", "response": "Help!", "emotion": "fear"} for index in range(3)]
    path = toy.write_json_lines(tmp_path / "a.jsonl", [*toy.generate_records(200, 0), *rare_records])
    output = run_command_in_process("describe", f"--data={path}")
    assert "fewer than 20 training examples: fear (3). Add examples, or merge" in output
