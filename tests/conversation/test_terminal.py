"""The terminal chat, through `python -m emojax.chat`."""

import io
import sys

from emojax.inference.responder import Responder

INPUT_LINES = [
    "/emotion Sad",
    "What is new?",
    "/reset",
    "Well, Kim came by today.",
    "/emotion glad",  # rejected: an unknown emotion
    "",  # rejected: empty
    "x" * 5001,  # rejected: too long
    "/emotion anger",
    "[/bold] Do you know Bo?",  # invalid as Rich markup
    "/undo",
    "/all",
    "/quit",
    "This line is never read.",
]


def test_chat_keeps_history_and_runs_commands(toy_run, monkeypatch, run_command_in_process):
    contexts = []
    original_request = Responder.request

    def record_request(responder, context, *arguments):
        contexts.append(context)
        return original_request(responder, context, *arguments)

    monkeypatch.setattr(Responder, "request", record_request)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(INPUT_LINES)))
    output = run_command_in_process("chat", f"--workdir={toy_run.workdir}")

    _, kim_reply, bo_reply, *emotion_table = [line.strip() for line in output.splitlines()]
    assert kim_reply == "sad: Sorry, I miss Kim too."
    assert bo_reply.startswith("anger: I really hate")
    assert emotion_table == [
        "anger: I really hate Kim now.",
        "happy: So glad that Kim is here!",
        "sad: Sorry, I miss Kim too.",
    ]
    bo_context = contexts[3]  # after the warmup and two messages
    assert bo_context == ["Well, Kim came by today.", "Sorry, I miss Kim too.", "[/bold] Do you know Bo?"]


def test_chat_marks_the_fixed_message_as_flagged(toy_run, monkeypatch, run_command_in_process):
    monkeypatch.setattr(sys, "stdin", io.StringIO("/emotion happy\nI want to kill myself.\n/all\n/undo\nWho is Bo?"))
    output = run_command_in_process("chat", f"--workdir={toy_run.workdir}", "--self-harm-message=Call [b]us.")
    flagged_reply, emotion_table, generated_reply = [line.strip() for line in output.splitlines()]
    assert flagged_reply == emotion_table == "[flagged: self_harm] Call [b]us."
    assert generated_reply.startswith("happy: ")
