"""Generates the synthetic dialogues that every implementation in a speed comparison runs on.

    python tools/pytorch_baseline/workload.py OUTPUT_DIRECTORY [--dialogues N] [--seed N]

The lengths follow the MED corpus: 3 to 6 context turns of 5 to 30 words, which gives about 97 context tokens, and 24
reply tokens including EOS. Words follow a Zipf distribution over 60,000 types, so some are outside the 40,000-word
vocabulary, and a fifth of the reply words repeat a context word. The text is meaningless: use it only for timing.

The script writes dialogues.jsonl and lexicon.txt for emojax, and source.txt, target.txt and vocab.txt for OpenNMT-py.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

WORD_TYPE_COUNT = 60_000
VOCAB_SIZE = 40_000
EMOTION_WORD_COUNT = 4_289
EMOTIONS = ("anger", "disgust", "happy", "like", "other")
FIRST_WORD_ID = 4
"""Lower ids are the special tokens of the PyTorch baseline."""

ZIPF_EXPONENT = 1.05
TURN_LENGTH_MEAN = 24
TURN_LENGTH_STD = 8
MIN_TURN_LENGTH = 5
MAX_TURN_LENGTH = 30
TURN_COUNTS = (3, 4, 5, 6)
TURN_COUNT_PROBABILITIES = (0.33, 0.3, 0.2, 0.17)
COPY_PROBABILITY = 0.2


class SyntheticDialogue(NamedTuple):
    """One example, as word ids without special tokens."""

    turns: list[np.ndarray]  # the context, oldest turn first
    reply: np.ndarray
    emotion_index: int  # into EMOTIONS

    def to_json(self) -> dict[str, str | list[str]]:
        """Returns the record of this dialogue in emojax's JSON Lines format."""
        return {
            "context": [format_words(turn) for turn in self.turns],
            "response": format_words(self.reply),
            "emotion": EMOTIONS[self.emotion_index],
        }


def generate_dialogues(dialogue_count: int, seed: int = 0) -> list[SyntheticDialogue]:
    """Returns `dialogue_count` random dialogues, which depend only on `seed`."""
    rng = np.random.default_rng(seed)
    cumulative_weights = np.cumsum(1 / np.arange(1, WORD_TYPE_COUNT + 1) ** ZIPF_EXPONENT)

    def sample_turn() -> np.ndarray:
        length = int(np.clip(rng.normal(TURN_LENGTH_MEAN, TURN_LENGTH_STD), MIN_TURN_LENGTH, MAX_TURN_LENGTH))
        return FIRST_WORD_ID + np.searchsorted(cumulative_weights, rng.random(length) * cumulative_weights[-1])

    dialogues = []
    for _ in range(dialogue_count):
        turn_count = rng.choice(TURN_COUNTS, p=TURN_COUNT_PROBABILITIES)
        turns = [sample_turn() for _ in range(turn_count)]
        reply = sample_turn()
        copied_ids = rng.choice(np.concatenate(turns), len(reply))
        reply = np.where(rng.random(len(reply)) < COPY_PROBABILITY, copied_ids, reply)
        dialogues.append(SyntheticDialogue(turns, reply, int(rng.integers(len(EMOTIONS)))))
    return dialogues


def format_words(word_ids: np.ndarray) -> str:
    """Returns `word_ids` as text, in which the word with id 7 is "w7"."""
    return " ".join([f"w{word_id}" for word_id in word_ids.tolist()])


def write_files(output_directory: Path, dialogues: Sequence[SyntheticDialogue]) -> None:
    """Writes `dialogues` to `output_directory`, in the formats of emojax and of OpenNMT-py."""
    lines_by_file_name = {
        "dialogues.jsonl": (json.dumps(dialogue.to_json()) for dialogue in dialogues),
        "source.txt": (format_words(np.concatenate(dialogue.turns)) for dialogue in dialogues),
        "target.txt": (format_words(dialogue.reply) for dialogue in dialogues),
        "vocab.txt": (f"w{word_id}\t{WORD_TYPE_COUNT - word_id}" for word_id in range(FIRST_WORD_ID, VOCAB_SIZE)),
        "lexicon.txt": (f"w{word_id}" for word_id in range(VOCAB_SIZE - EMOTION_WORD_COUNT, VOCAB_SIZE)),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for file_name, lines in lines_by_file_name.items():
        (output_directory / file_name).write_text("\n".join(lines) + "\n")


def main() -> None:
    """Writes the workload that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, help="the directory for the files")
    parser.add_argument("--dialogues", dest="dialogue_count", type=int, default=30_000, help="the number of dialogues")
    parser.add_argument("--seed", type=int, default=0, help="the random seed")
    arguments = parser.parse_args()
    write_files(arguments.output_directory, generate_dialogues(arguments.dialogue_count, arguments.seed))


if __name__ == "__main__":
    main()
