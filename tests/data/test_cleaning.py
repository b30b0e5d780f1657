"""Joining one speaker's consecutive messages."""

import json

from emojax.data.cleaning import join_messages
from emojax.data.readers.chitchat import get_chitchat_path, read_chitchat


def test_join_messages_adds_period_of_the_script_only_before_another_message():
    assert join_messages(["hi ", "you there?", "你好", "bye"]) == "hi. you there? 你好。 bye"


def test_read_chitchat_joins_consecutive_messages_of_each_speaker(tmp_path):
    messages = [
        [{"text": "hi", "sender": "a"}, {"text": "you there?", "sender": "a"}],
        [{"text": "yes", "sender": "b"}],
    ]
    path = tmp_path / "dataset.json"
    path.write_text(json.dumps({"id": {"messages": messages}}))
    (dialogue,) = read_chitchat(path)
    assert [turn.text for turn in dialogue.turns] == ["hi. you there?", "yes"]


def test_read_chitchat_yields_turns_from_installed_corpus():
    assert len(next(read_chitchat(get_chitchat_path())).turns) > 0
