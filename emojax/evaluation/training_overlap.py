"""Finds the replies of another corpus that a run was trained on."""

import dataclasses
from collections.abc import Iterable, Iterator

from emojax.data.dialogue import Dialogue
from emojax.data.dialogue_store import DialogueDataset

MAX_WINDOW_LENGTH = 4
"""A reply counts as trained on if it and up to three turns before it occur consecutively in a training dialogue."""
_MIN_WINDOW_LENGTH = 2

_Window = tuple[str, ...]
"""The lowercase texts of consecutive turns."""


def exclude_trained_replies(
    dialogues: DialogueDataset, training_dialogues: Iterable[Dialogue]
) -> tuple[DialogueDataset, int]:
    """Marks the replies that occur in training as context only.

    Args:
        dialogues: The tokenized dialogues to evaluate on. Only their windows are held in memory.
        training_dialogues: The run's training split.

    Returns:
        `dialogues` without those replies as targets, and the number of replies that were excluded.
    """
    reply_windows = [window for dialogue in dialogues for _, window in _iterate_reply_windows(dialogue)]
    candidate_windows = set(reply_windows)
    trained_windows = set[_Window]()
    for dialogue in training_dialogues:
        trained_windows |= candidate_windows.intersection(_iterate_all_windows(dialogue))

    def exclude_replies(stored_dialogue: Dialogue) -> Dialogue:
        dialogue = dialogues.transform(stored_dialogue)
        turns = list(dialogue.turns)
        for turn_index, window in _iterate_reply_windows(dialogue):
            if window in trained_windows:
                turns[turn_index] = turns[turn_index]._replace(is_target=False)
        return dialogue._replace(turns=tuple(turns))

    excluded_count = sum(window in trained_windows for window in reply_windows)
    return dataclasses.replace(dialogues, transform=exclude_replies), excluded_count


def _iterate_reply_windows(dialogue: Dialogue) -> Iterator[tuple[int, _Window]]:
    """Yields the index of each reply, and the longest window that ends with it."""
    texts = _get_texts(dialogue)
    for turn_index in dialogue.reply_indices:
        yield turn_index, texts[: turn_index + 1][-MAX_WINDOW_LENGTH:]


def _iterate_all_windows(dialogue: Dialogue) -> Iterator[_Window]:
    texts = _get_texts(dialogue)
    for length in range(_MIN_WINDOW_LENGTH, MAX_WINDOW_LENGTH + 1):
        for start in range(len(texts) - length + 1):
            yield texts[start : start + length]


def _get_texts(dialogue: Dialogue) -> _Window:
    return tuple([turn.text.lower() for turn in dialogue.turns])
