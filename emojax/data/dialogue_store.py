"""Keeps dialogues in a temporary file, so that a corpus of any size is parsed once and never held in memory."""

import array
import dataclasses
import itertools
import marshal
import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from emojax.data.dialogue import Dialogue, Turn


class DialogueStore:
    """An append-only list of dialogues, backed by a temporary file in `directory` that is deleted with the store."""

    def __init__(self, directory: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 - the finalizer closes it
        self._offsets = array.array("q", [0])  # dialogue i occupies the bytes from offset i to offset i + 1
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append_dialogue(self, dialogue: Dialogue) -> None:
        """Stores `dialogue`, without its `reply_role`. Must not be called after a read, which moves the file offset."""
        record = marshal.dumps((list(map(tuple, dialogue.turns)), dialogue.first_reply_index))
        byte_count = self._file.write(record)
        self._offsets.append(self._offsets[-1] + byte_count)

    def __getitem__(self, index: int) -> Dialogue:
        offset = self._offsets[index]
        self._file.seek(offset)
        turns, first_reply_index = marshal.loads(self._file.read(self._offsets[index + 1] - offset))
        return Dialogue(tuple(map(Turn._make, turns)), first_reply_index)


@dataclasses.dataclass(frozen=True)
class DialogueDataset:
    """A subset of a store's dialogues, such as one split, with repeatable iteration and random access.

    Attributes:
        store: The store that holds the dialogues.
        store_indices: The index in `store` of each dialogue.
        conversation_ids: An id that the dialogues of one conversation share, from `identify_conversations`.
        transform: Applied to each dialogue when it is read, such as to set its labels.
        corpus_ranges: The indices in `store` of each corpus's dialogues, by its name. Empty for a single corpus.
    """

    store: DialogueStore
    store_indices: Int[np.ndarray, " N"]
    conversation_ids: Int[np.ndarray, " N"]
    transform: Callable[[Dialogue], Dialogue]
    corpus_ranges: Mapping[str, range] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.store_indices)

    def __getitem__(self, index: int) -> Dialogue:
        return self.transform(self.store[self.store_indices[index]])

    def __iter__(self) -> Iterator[Dialogue]:
        return (self.transform(self.store[store_index]) for store_index in self.store_indices.tolist())

    def select_subset(self, dialogue_mask: Bool[np.ndarray, " N"]) -> Self:
        """Returns the dialogues for which `dialogue_mask` is true."""
        return dataclasses.replace(
            self, store_indices=self.store_indices[dialogue_mask], conversation_ids=self.conversation_ids[dialogue_mask]
        )

    def compute_corpus_masks(self) -> dict[str, Bool[np.ndarray, " N"]]:
        """Returns, for each key of `corpus_ranges`, whether each dialogue comes from that corpus."""
        return {
            name: (self.store_indices >= store_range.start) & (self.store_indices < store_range.stop)
            for name, store_range in self.corpus_ranges.items()
        }

    def select_evenly_spaced(self, max_count: int) -> list[Dialogue]:
        """Returns at most `max_count` evenly spaced dialogues."""
        stride = max(1, math.ceil(len(self) / max_count))
        return [self[index] for index in range(0, len(self), stride)]

    def iterate_conversations(self) -> Iterator[Iterator[Turn]]:
        """Yields the untransformed turns of each conversation, in the order of the conversations' first dialogues.

        As with `itertools.groupby`, each conversation must be consumed before the next one is requested.
        """
        _, first_indices, group_indices = np.unique(self.conversation_ids, return_index=True, return_inverse=True)
        sorted_indices = np.argsort(first_indices[group_indices], kind="stable")
        for _, indices in itertools.groupby(sorted_indices, key=group_indices.__getitem__):
            yield (turn for index in indices for turn in self.store[self.store_indices[index]].turns)
