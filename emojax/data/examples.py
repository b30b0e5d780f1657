"""Encodes dialogues as arrays of token ids, and builds padded batches from them.

With a vocabulary of V words, a word outside it has one of two kinds of id:

- An interned id, from V upward, identifies the word throughout a split. `Examples` stores these.
- An extended id, V + i, names the first context position i that holds the word. A `Batch` has these, so that a model
  can copy the word.
"""

import array
import dataclasses
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from emojax.data.config import DataConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.dialogue_store import DialogueDataset
from emojax.data.labeling.keyword_labels import label_reply_by_keyword
from emojax.text.tokenizer import normalize_token
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS, TURN, UNKNOWN, Vocabulary

NO_EXAMPLE = -1
"""The example index of a batch row that is only padding."""


class BatchShape(NamedTuple):
    """The padded lengths of a batch."""

    context_length: int  # M
    reply_length: int  # T, including the EOS token


class Batch(NamedTuple):
    """Padded examples in extended ids: an unknown word that first occurs at context position i has the id V + i."""

    context: Int[np.ndarray, "B M"]  # with TURN between turns
    reply: Int[np.ndarray, "B T"]  # ends with END; an unknown word that the context lacks is UNKNOWN
    emotion: Int[np.ndarray, " B"]  # the id of the reply's label
    number: Int[np.ndarray, " B"]  # the example's index in its split, or NO_EXAMPLE


class TokenInterner(dict[str, int]):
    """Maps a token to its vocabulary id, or to an interned id that it assigns on the first lookup of the word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._interned_ids: dict[str, int] = {}

    def __missing__(self, token: str) -> int:
        token_id = self._vocabulary.ids.get(self._vocabulary.get_lookup_key(token))
        if token_id is None:
            next_id = len(self._vocabulary.ids) + len(self._interned_ids)
            token_id = self._interned_ids.setdefault(normalize_token(token), next_id)
        self[token] = token_id
        return token_id


def to_extended_ids(
    token_ids: Int[np.ndarray, "B N"], context_ids: Int[np.ndarray, "B M"], vocab_size: int
) -> Int[np.ndarray, "B N"]:
    """Converts interned ids to extended ids.

    Args:
        token_ids: Ids from a `TokenInterner`.
        context_ids: The context of each row, from the same `TokenInterner`.
        vocab_size: The size V of the vocabulary.

    Returns:
        A copy of `token_ids` in which an unknown word is V plus its first position in the row's context, or `UNKNOWN`
        if the context lacks it.
    """
    rows, columns = np.nonzero(token_ids >= vocab_size)
    match_mask = context_ids[rows] == token_ids[rows, columns, None]
    extended_ids = token_ids.copy()
    extended_ids[rows, columns] = np.where(match_mask.any(axis=1), vocab_size + match_mask.argmax(axis=1), UNKNOWN)
    return extended_ids


def join_turns(turns: Iterable[Sequence[str]], max_length: int) -> list[str]:
    """Returns the last `max_length` tokens of `turns`, with turn separators between them as in a training context."""
    tokens: list[str] = []
    for turn in turns:
        if tokens and turn:
            tokens.append(SPECIAL_TOKENS[TURN])
        tokens.extend(turn)
    return tokens[-max_length:]


@dataclasses.dataclass(frozen=True)
class Examples:
    """The examples of one split. Each turn is stored once, and a context and a reply are slices of `token_ids`.

    The order and the dtypes of the fields are part of the corpus fingerprint, so they must not change.

    Attributes:
        token_ids: The `TokenInterner` ids of all turns, with `TURN` after each turn.
        context_length: The length of the truncated context, which ends just before the `TURN` that precedes the reply.
        reply_start: The offset of the reply in `token_ids`.
        reply_length: The length of the reply, without an EOS token.
        emotion: The id of the reply's label.
        dialogue_index: The index of the reply's dialogue in its split.
        turn_index: The index of the reply in its dialogue.
    """

    token_ids: Int[np.ndarray, " tokens"]
    context_length: Int[np.ndarray, " N"]
    reply_start: Int[np.ndarray, " N"]
    reply_length: Int[np.ndarray, " N"]
    emotion: Int[np.ndarray, " N"]
    dialogue_index: Int[np.ndarray, " N"]
    turn_index: Int[np.ndarray, " N"]

    def __len__(self) -> int:
        return len(self.emotion)

    def compute_max_shape(self) -> BatchShape:
        """Returns the smallest shape that holds every example."""
        return BatchShape(int(self.context_length.max()), int(self.reply_length.max()) + 1)

    def select_evenly_spaced(self, max_count: int) -> Int[np.ndarray, " _"]:
        """Returns the indices of `max_count` evenly spaced examples, or of all examples if there are fewer."""
        example_count = min(max_count, len(self))
        return np.arange(example_count) * len(self) // example_count

    def get_context_turns(self, dialogues: DialogueDataset, example_index: int) -> list[list[str]]:
        """Returns the untruncated context of example `example_index`, from the `dialogues` that were encoded."""
        dialogue = dialogues[self.dialogue_index[example_index]]
        return [turn.tokens for turn in dialogue.turns[: self.turn_index[example_index]]]

    def get_known_token_ids(
        self, example_index: int, vocab_size: int, with_context: bool = False
    ) -> Int[np.ndarray, " _"]:
        """Returns the ids of a reply's tokens, without unknown words and special tokens.

        Args:
            example_index: The example whose reply to return.
            vocab_size: The size of the vocabulary.
            with_context: Whether the context's ids precede the reply's.
        """
        start = self.reply_start[example_index]
        end = start + self.reply_length[example_index]
        if with_context:
            start = start - self.context_length[example_index] - 1
        token_ids = self.token_ids[start:end]
        return token_ids[(token_ids >= len(SPECIAL_TOKENS)) & (token_ids < vocab_size)]

    def build_batch(self, example_indices: Int[np.ndarray, " B"], shape: BatchShape, vocab_size: int) -> Batch:
        """Gathers examples into a padded batch.

        Args:
            example_indices: The example of each row. `NO_EXAMPLE` gives a context and a reply of only `PAD`.
            shape: The padded lengths, which must hold every selected example.
            vocab_size: The size of the vocabulary.

        Returns:
            The batch, as int32 arrays.
        """
        row_mask = (example_indices != NO_EXAMPLE)[:, None]

        def gather_slices(starts: np.ndarray, lengths: np.ndarray, padded_length: int) -> np.ndarray:
            positions = np.arange(padded_length)
            token_mask = row_mask & (positions < lengths)
            return np.where(token_mask, self.token_ids.take(starts + positions, mode="clip"), PAD)

        reply_starts = self.reply_start[example_indices, None]
        context_lengths = self.context_length[example_indices, None]
        context = gather_slices(reply_starts - 1 - context_lengths, context_lengths, shape.context_length)
        # The slice includes the turn separator after the reply, which becomes its EOS token.
        reply = gather_slices(reply_starts, self.reply_length[example_indices, None] + 1, shape.reply_length)
        reply[reply == TURN] = END
        return Batch(
            context=to_extended_ids(context, context, vocab_size).astype(np.int32),
            reply=to_extended_ids(reply, context, vocab_size).astype(np.int32),
            emotion=self.emotion[example_indices].astype(np.int32),
            number=example_indices.astype(np.int32),
        )


_COLUMN_COUNT = len(dataclasses.fields(Examples)) - 1
"""The number of fields of `Examples` that have one value per example: all but `token_ids`."""


class EncodedSplit(NamedTuple):
    """The result of `encode_dialogues`."""

    examples: Examples
    emotions: list[str]  # the labels, in the order of their ids
    dropped_counts: Counter[str]  # the replies that became no example, by reason code

    def count_emotions(self) -> dict[str, int]:
        """Returns the number of examples of each label, in the order of the label ids."""
        counts = np.bincount(self.examples.emotion, minlength=len(self.emotions))
        return dict(zip(self.emotions, counts.tolist(), strict=True))


def encode_dialogues(
    dialogues: Iterable[Dialogue],
    vocabulary: Vocabulary,
    emotions: Sequence[str] | None,
    config: DataConfig,
    min_confidence: float = 0.0,
) -> EncodedSplit:
    """Encodes each usable reply of `dialogues` as an example.

    Args:
        dialogues: Tokenized and labeled dialogues.
        vocabulary: The vocabulary that assigns the token ids.
        emotions: The allowed labels, in the order of their ids. If None, all labels that occur, in sorted order.
        config: Supplies the length limits. With `config.keywords`, the vocabulary's dictionaries label the replies.
        min_confidence: Replies whose label has a lower confidence are dropped.

    Returns:
        The examples, their labels, and the counts of dropped replies.
    """
    dictionaries = vocabulary.dictionaries if config.keywords else None
    get_token_id = TokenInterner(vocabulary).__getitem__
    emotion_ids = {emotion: emotion_id for emotion_id, emotion in enumerate(emotions or ())}
    allowed_emotions = None if emotions is None else set(emotions)
    token_ids = array.array("i")
    example_rows = array.array("q")  # _COLUMN_COUNT values per example, in the field order of `Examples`
    dropped_counts = Counter[str]()

    for dialogue_index, dialogue in enumerate(dialogues):
        dialogue_start = len(token_ids)
        reply_indices = set(dialogue.reply_indices)
        for turn_index, turn in enumerate(dialogue.turns):
            turn_start = len(token_ids)
            turn_ids = list(map(get_token_id, vocabulary.split_corpus_tokens(turn.tokens)))
            token_ids.extend(turn_ids)
            token_ids.append(TURN)
            if turn_index not in reply_indices:
                continue

            drop_reason = "reply_too_long" if len(turn_ids) > config.max_reply_length else None
            if dictionaries and not drop_reason:
                turn, drop_reason = label_reply_by_keyword(turn, turn_ids, dictionaries)
            drop_reason = drop_reason or _find_label_drop_reason(turn, allowed_emotions, min_confidence)
            if drop_reason:
                dropped_counts[drop_reason] += 1
                continue

            context_length = min(turn_start - 1 - dialogue_start, config.max_context_length)
            emotion_id = emotion_ids.setdefault(str(turn.emotion), len(emotion_ids))
            example_rows.extend((context_length, turn_start, len(turn_ids), emotion_id, dialogue_index, turn_index))

    examples = Examples(np.asarray(token_ids), *np.asarray(example_rows).reshape(-1, _COLUMN_COUNT).T)
    # Without `emotions`, the ids above follow the order of first occurrence, and are renumbered in sorted order.
    labels = sorted(emotion_ids) if emotions is None else list(emotions)
    final_ids = np.array([labels.index(emotion) for emotion in emotion_ids], np.int64)
    examples = dataclasses.replace(examples, emotion=final_ids[examples.emotion])
    return EncodedSplit(examples, labels, dropped_counts)


def _find_label_drop_reason(reply: Turn, allowed_emotions: Container[str] | None, min_confidence: float) -> str | None:
    """Returns the reason code if the label of `reply` is unusable, and otherwise None."""
    if reply.confidence < min_confidence:
        return "low_confidence"
    if not reply.emotion:
        return "unlabeled_reply"
    if allowed_emotions is not None and reply.emotion not in allowed_emotions:
        return "untrained_label"
    return None
