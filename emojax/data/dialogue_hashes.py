"""Hashes dialogues while they are stored, so that they can be compared without being read again."""

import array
import dataclasses
import hashlib
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Int

from emojax.data.dialogue import Dialogue

MIN_SUFFIX_TURNS = 2
MAX_SUFFIX_TURNS = 3
"""The bounds on the number of final turns whose hash orders the conversations."""
NO_SOURCE = -1
"""The source key of a dialogue without a conversation id. Python's `hash` never returns this value."""

_HASH_BASE = 0x9E3779B97F4A7C15
"""The base of the polynomial hash of a span of turns. It is odd, so it has an inverse modulo 2**64."""


def hash_texts(texts: Sequence[str]) -> int:
    """Returns a 64-bit hash of `texts` that is the same in every process. Stored runs depend on its value."""
    return int.from_bytes(hashlib.sha256("\n".join(texts).encode()).digest()[:8])


@dataclasses.dataclass(frozen=True)
class TurnSequences:
    """The turns of some dialogues, concatenated, with constant-time hashes of any span of them.

    A span is given by the position of its first turn and the position after its last turn.

    Attributes:
        starts: The position of each dialogue's first turn.
        ends: The position after each dialogue's last turn.
        dialogue_indices: The dialogue of each position.
        turn_ids: For each position, an id below the number of positions that equal turns share.
    """

    starts: Int[np.ndarray, " D"]
    ends: Int[np.ndarray, " D"]
    dialogue_indices: Int[np.ndarray, " T"]
    turn_ids: Int[np.ndarray, " T"]
    _cumulative_hashes: Int[np.ndarray, " T+1"]
    _inverse_powers: Int[np.ndarray, " T"]
    _cumulative_token_counts: Int[np.ndarray, " T+1"]

    @classmethod
    def from_turns(
        cls,
        turn_counts: Int[np.ndarray, " D"],
        turn_hashes: Int[np.ndarray, " T"],
        token_counts: Int[np.ndarray, " T"],
    ) -> Self:
        """Returns the sequences of dialogues with `turn_counts` turns, given each turn's hash and number of tokens."""
        ends = np.cumsum(turn_counts)
        powers = np.cumprod(np.full(len(turn_hashes), _HASH_BASE, np.uint64))
        return cls(
            ends - turn_counts,
            ends,
            np.repeat(np.arange(len(ends)), turn_counts),
            np.unique(turn_hashes, return_inverse=True)[1],
            np.cumulative_sum(turn_hashes.view(np.uint64) * powers, include_initial=True),
            np.cumprod(np.full(len(turn_hashes), pow(_HASH_BASE, -1, 2**64), np.uint64)),
            np.cumulative_sum(token_counts, include_initial=True),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def hash_spans(self, starts: Int[np.ndarray, " S"], ends: Int[np.ndarray, " S"]) -> Int[np.ndarray, " S"]:
        """Returns a hash of the turns of each span, which is comparable only within this process."""
        return (self._cumulative_hashes[ends] - self._cumulative_hashes[starts]) * self._inverse_powers[starts]

    def count_tokens(self, starts: Int[np.ndarray, " S"], ends: Int[np.ndarray, " S"]) -> Int[np.ndarray, " S"]:
        """Returns the number of tokens in each span."""
        return self._cumulative_token_counts[ends] - self._cumulative_token_counts[starts]


class DialogueHashes:
    """The hashes of an append-only list of tokenized dialogues. No dialogue can be appended after an array is read."""

    def __init__(self) -> None:
        self._turn_hashes = array.array("q")
        self._space_counts = array.array("i")  # by turn
        self._turn_counts = array.array("q")
        self._pair_flags = array.array("b")
        self._source_keys = array.array("q")
        self._text_hashes = array.array("Q")
        self._long_suffix_hashes = array.array("Q")
        self._short_suffix_hashes = array.array("Q")  # complete only if no dialogue has more than MAX_SUFFIX_TURNS
        self._max_turn_count = 0

    def __len__(self) -> int:
        return len(self._turn_counts)

    def append_dialogue(self, dialogue: Dialogue, source_scope: Hashable = None) -> None:
        """Hashes the tokenized `dialogue`, whose `source_id` is comparable only within an equal `source_scope`."""
        texts = [turn.text for turn in dialogue.turns]
        turn_count = len(texts)
        self._turn_hashes.extend(map(hash, texts))
        self._space_counts.extend([text.count(" ") for text in texts])
        self._turn_counts.append(turn_count)
        self._pair_flags.append(dialogue.first_reply_index == turn_count - 1)
        self._source_keys.append(hash((source_scope, dialogue.source_id)) if dialogue.source_id else NO_SOURCE)

        text_hash = hash_texts(texts)
        self._text_hashes.append(text_hash)
        self._long_suffix_hashes.append(
            hash_texts(texts[-MAX_SUFFIX_TURNS:]) if turn_count > MAX_SUFFIX_TURNS else text_hash
        )
        self._max_turn_count = max(self._max_turn_count, turn_count)
        if self._max_turn_count <= MAX_SUFFIX_TURNS:
            self._short_suffix_hashes.append(
                hash_texts(texts[-MIN_SUFFIX_TURNS:]) if turn_count > MIN_SUFFIX_TURNS else text_hash
            )

    @property
    def suffix_length(self) -> int:
        """The number of final turns that `suffix_hashes` covers."""
        return MAX_SUFFIX_TURNS if self._max_turn_count > MAX_SUFFIX_TURNS else MIN_SUFFIX_TURNS

    @property
    def suffix_hashes(self) -> Int[np.ndarray, " N"]:
        """The `hash_texts` of each dialogue's last `suffix_length` turns."""
        is_long = self.suffix_length == MAX_SUFFIX_TURNS
        return np.asarray(self._long_suffix_hashes if is_long else self._short_suffix_hashes)

    @property
    def text_hashes(self) -> Int[np.ndarray, " N"]:
        """The `hash_texts` of all turns of each dialogue."""
        return np.asarray(self._text_hashes)

    @property
    def source_keys(self) -> Int[np.ndarray, " N"]:
        """A hash of each dialogue's `source_id` and its scope, or `NO_SOURCE`. Comparable only within this process."""
        return np.asarray(self._source_keys)

    @property
    def pair_mask(self) -> np.ndarray:
        """Whether each dialogue is a context-response pair: only its last turn can be a reply."""
        return np.asarray(self._pair_flags).astype(bool)

    def select_turn_sequences(self, dialogue_mask: np.ndarray) -> TurnSequences:
        """Returns the turns of the dialogues for which `dialogue_mask` is true."""
        turn_counts = np.asarray(self._turn_counts)
        turn_mask = np.repeat(dialogue_mask, turn_counts)
        token_counts = np.asarray(self._space_counts)[turn_mask] + 1
        return TurnSequences.from_turns(
            turn_counts[dialogue_mask], np.asarray(self._turn_hashes)[turn_mask], token_counts
        )
