"""The JSON and text output of `python -m emojax.describe`."""

import json

import pytest

from emojax.errors import UserError
from tests.support import toy

PAIRS = [("Ann likes tea", "Ann loves cake", "Joy"), ("Bob likes tea", "so sad", "grief"), ("hi", "x " * 31, "joy")]


@pytest.fixture
def data_flag(tmp_path):
    for split in ("train", "valid", "test"):
        records = [
            {"context": f"{split} {context}", "response": response, "emotion": emotion}
            for context, response, emotion in PAIRS
        ]
        toy.write_json_lines(tmp_path / f"{split}.jsonl", [*records, {"context": "", "response": "a"}])
    return f"--data={tmp_path}"


def test_describe_json_counts_dialogues_examples_and_reply_words(data_flag, run_command_in_process):
    summary = json.loads(run_command_in_process("describe", data_flag, "--json", "--label-map=joy=happy,*=other"))
    assert summary["dialogues"] == 12
    assert summary["examples"] == 6
    assert summary["emotions"] == {"happy": 3, "other": 3}
    train_summary = summary["splits"]["train"]
    assert train_summary["left_out"] == {"reply_too_long": 1}
    assert train_summary["reply_words"] == {"copyable": 0.2, "only_copyable": 0.2, "emotional": 0, "unsayable": 0.8}
    # Only "train", "likes" and "tea" occur in two dialogues.
    assert train_summary["unknown_rate"] == pytest.approx(39 / 46)


def test_describe_text_reports_dropped_data_and_the_unknown_rate(data_flag, run_command_in_process):
    text = run_command_in_process("describe", data_flag)
    assert "dropped 3 dialogues with no context or no reply" in text
    assert "--max-reply-length" in text
    assert "84.8% of the training text is unknown" in text


def test_describe_prints_sample_dialogue_as_text_and_json(data_flag, run_command_in_process):
    assert "    train Ann likes tea\n  * Ann loves cake [joy]\n" in run_command_in_process("describe", data_flag)
    summary = json.loads(run_command_in_process("describe", data_flag, "--json"))
    assert [turn["is_learned"] for turn in summary["sample_dialogue"]["turns"]] == [False, True]


@pytest.mark.parametrize("format_flags", [[], ["--json"]])
@pytest.mark.parametrize(
    ("flag", "cause"), [("--min-turns=3", "9 dialogues .*--min-turns"), ("--max-reply-length=1", "--max-reply-length")]
)
def test_describe_fails_with_cause_when_nothing_is_usable(data_flag, run_command_in_process, format_flags, flag, cause):
    with pytest.raises(UserError, match=f"has no usable example; read 12 dialogues, and dropped .*{cause}"):
        run_command_in_process("describe", data_flag, flag, *format_flags)
