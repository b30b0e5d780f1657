"""The record of a corpus that has been read and divided into splits."""

from collections import Counter
from typing import NamedTuple

from emojax.data.dialogue_store import DialogueDataset

HELD_OUT_SPLITS = ("valid", "test")


class CorpusSplits(NamedTuple):
    """The tokenized dialogues of a corpus, by split.

    Attributes:
        dialogues: The dialogues of each of `SPLITS`.
        shard_dialogue_counts: The dialogues read from each shard before filtering. None for a skipped shard.
        dropped_counts: The dropped messages, turns and dialogues, by reason code.
        overlap_counts: The dialogues of each held-out split that occur verbatim in training, or that were cut from a
            training conversation, dropped or not.
        reply_role: The speaker whose turns are replies, or None for every speaker.
        used_columns: The field that each column or key was read as, by its name in the data.
        ignored_columns: The names of the columns and keys that were not read.
        corpus_reply_roles: The `reply_role` of each corpus, by its name. Empty for a single corpus.
    """

    dialogues: dict[str, DialogueDataset]
    shard_dialogue_counts: dict[str, int | None]
    dropped_counts: Counter[str]
    overlap_counts: dict[str, int]
    reply_role: str | None
    used_columns: dict[str, str]
    ignored_columns: list[str]
    corpus_reply_roles: dict[str, str | None]
