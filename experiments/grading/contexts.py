"""The benchmark's contexts, in a JSON Lines file that python -m emojax.generate reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emojax.data.readers.json_documents import read_json_lines
from emojax.errors import UserError
from emojax.evaluation.held_out_data import HeldOutData
from emojax.io.input_files import InputFile
from emojax.text.tokenizer import detokenize


class BenchmarkItem(NamedTuple):
    """One line of a contexts file.

    Attributes:
        context: The text of the last turns before the reply.
        emotion: The requested emotion.
        reference: The reply in the data.
        dialogue_index: The index of the dialogue, which is the unit of bootstrap resampling.
    """

    context: list[str]
    emotion: str
    reference: str
    dialogue_index: int


def sample_items(
    data: HeldOutData, *, item_count: int, ask: str, emotions: Sequence[str], turn_count: int, seed: int
) -> list[BenchmarkItem]:
    """Samples examples uniformly without replacement. With the same seed, a smaller sample is a prefix of a larger one.

    Args:
        data: The split to sample from.
        item_count: The number of items.
        ask: "each" to cycle through `emotions`, or "reference" to request each reference's emotion.
        emotions: The emotions that may be requested.
        turn_count: The number of final turns of each context to keep.
        seed: The random seed of the sample.

    Returns:
        The items, in random order.

    Raises:
        UserError: If the run lacks one of `emotions`, or if the split has too few examples.
    """
    for emotion in emotions:
        if emotion not in data.emotions:
            raise UserError(f"`emotions` has the unknown emotion {emotion!r}; choose from {', '.join(data.emotions)}")
    rng = np.random.RandomState(seed)  # unlike `Generator`, its stream is the same in every NumPy version
    example_indices = rng.permutation(len(data.examples))
    if ask == "reference":
        emotion_ids = [data.emotions.index(emotion) for emotion in emotions]
        example_indices = example_indices[np.isin(data.examples.emotion[example_indices], emotion_ids)]
    if len(example_indices) < item_count:
        raise UserError(f"`item_count`={item_count} exceeds the split's {len(example_indices):,} eligible examples")

    items = []
    for item_index, example_index in enumerate(example_indices[:item_count].tolist()):
        example = data.build_example(example_index)
        context = [detokenize(turn) for turn in example.context[-turn_count:]]
        emotion = example.reference_emotion if ask == "reference" else emotions[item_index % len(emotions)]
        items.append(BenchmarkItem(context, emotion, detokenize(example.reference), example.dialogue_index))
    return items


def read_items(path: Path) -> list[BenchmarkItem]:
    """Reads the contexts file at `path`. Raises `UserError` if it is empty, or if a line has other keys."""
    items = []
    for location, record in read_json_lines(InputFile.from_path(path)):
        if not isinstance(record, dict) or record.keys() != set(BenchmarkItem._fields):
            raise UserError(f"{location}: expected an object with the keys {', '.join(BenchmarkItem._fields)}")
        items.append(BenchmarkItem(**record))
    if not items:
        raise UserError(f"{path} is empty")
    return items
