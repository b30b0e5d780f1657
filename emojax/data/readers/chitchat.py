"""The default corpus, ChitChat (Myers, Etchart and Fulda, 2020), which its authors publish as a Python package."""

import importlib.resources
import json
from collections.abc import Iterator
from pathlib import Path

from emojax.data.cleaning import join_messages
from emojax.data.dialogue import Dialogue, Turn


def get_chitchat_path() -> Path:
    """Returns the path of the corpus file in the installed `chitchat_dataset` package."""
    return Path(str(importlib.resources.files("chitchat_dataset"))) / "dataset.json"


def read_chitchat(path: Path) -> Iterator[Dialogue]:
    """Yields the dialogues of the corpus file at `path`. One sender's consecutive messages form one turn."""
    for conversation in json.loads(path.read_bytes()).values():
        turns = []
        for message_group in conversation["messages"]:
            text = join_messages([message["text"] for message in message_group], ".")
            turns.append(Turn.from_raw(text, speaker=message_group[0]["sender"]))
        yield Dialogue(tuple(turns))
