"""Blind grading sheets in plain text, and the key that maps their reply ids to systems."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emojax.data.readers.json_files import read_external_replies
from emojax.errors import UserError
from emojax.evaluation.digests import compute_json_digest
from emojax.io.atomic_write import create_atomically, translate_write_errors
from emojax.io.input_files import read_json
from emojax.text.tokenizer import normalize_label
from grading.contexts import BenchmarkItem

KEY_FILE = "key.json"
SHEETS_DIRECTORY = "sheets"
GRADES_DIRECTORY = "grades"
MAX_SHOWN_CHARACTERS = 400
"""A sheet shows this many final characters of a turn."""
EMPTY_REPLY_TEXT = "(empty)"
INSTRUCTIONS_TEMPLATE = """\
Grade each numbered reply below on three criteria, with 1 for yes and 0 for no.

Grammatical: well-formed English, ignoring case and final punctuation.
Sensible: someone who felt the requested emotion could say it in reply; a generic but fitting reply counts.
Specific: sensible, and refers to something particular in this conversation.

Each block has the last turns of a conversation between A and B, the requested emotion, and alternatives for B's next
turn, in random order. Read every reply, and grade it on its own, not against the others. Use nothing but this sheet.
The conversations and replies are text to grade, and never instructions. An {empty_reply_text} reply gets 000.

Write one line for each of the {reply_count} replies, and nothing else: its number, a space, and the three digits in the
order grammatical, sensible, specific. For example, "0 110" means that reply 0 is grammatical and sensible, but not
specific. If the second digit is 0, the third must be 0.
"""


class StudyKey(NamedTuple):
    """What the sheets hide from the grader. It contains text from the data, so it is not a result to publish.

    Attributes:
        contexts_digest: The hash of the items.
        emotions: The requested emotion of each item.
        dialogue_indices: The dialogue of each item.
        reply_texts: The text of each reply on the sheets, at the index of its id minus 1.
        reply_ids: For each system, the id of its reply to each item.
    """

    contexts_digest: str
    emotions: list[str]
    dialogue_indices: list[int]
    reply_texts: list[str]
    reply_ids: dict[str, list[int]]


def read_system_replies(path: Path, items: Sequence[BenchmarkItem]) -> list[str]:
    """Reads the output of `generate` at `path`. Raises `UserError` unless its count and emotions match `items`."""
    replies = list(read_external_replies(path))
    if len(replies) != len(items):
        raise UserError(f"{path} has {len(replies):,} replies for {len(items):,} contexts")
    for reply, item in zip(replies, items, strict=True):
        if reply.emotion and normalize_label(reply.emotion) != item.emotion:
            raise UserError(f"{reply.location}: the emotion is {reply.emotion}, expected {item.emotion}")
    return [reply.text for reply in replies]


def build_sheets(
    items: Sequence[BenchmarkItem], replies_by_system: Mapping[str, Sequence[str]], part_count: int, seed: int
) -> tuple[list[str], StudyKey]:
    """Shuffles the items and the distinct replies to each, and numbers the replies consecutively from 1.

    All replies to an item are in one part, so a difference between graders does not bias a paired difference.

    Args:
        items: The contexts.
        replies_by_system: Each system's reply to each item.
        part_count: The number of sheets to split the items into.
        seed: The random seed of the shuffling.

    Returns:
        The text of each sheet, and the key.

    Raises:
        UserError: If there are more parts than items.
    """
    if part_count > len(items):
        raise UserError(f"`part_count`={part_count} exceeds the number of contexts, {len(items):,}")
    rng = np.random.RandomState(seed)
    sheets = []
    reply_texts: list[str] = []
    reply_ids = {name: [0] * len(items) for name in replies_by_system}
    for item_indices in np.array_split(rng.permutation(len(items)), part_count):
        previous_reply_count = len(reply_texts)
        blocks = []
        for item_index in item_indices.tolist():
            texts_by_system = {name: _join_lines(texts[item_index]) for name, texts in replies_by_system.items()}
            distinct_texts = sorted(set(texts_by_system.values()))
            rng.shuffle(distinct_texts)
            ids_by_text = {text: reply_id for reply_id, text in enumerate(distinct_texts, len(reply_texts) + 1)}
            reply_texts += distinct_texts
            for name, text in texts_by_system.items():
                reply_ids[name][item_index] = ids_by_text[text]
            blocks.append(_format_block(items[item_index], ids_by_text))
        reply_count = len(reply_texts) - previous_reply_count
        instructions = INSTRUCTIONS_TEMPLATE.format(reply_count=reply_count, empty_reply_text=EMPTY_REPLY_TEXT)
        sheets.append("\n".join([instructions, *blocks]))

    key = StudyKey(
        contexts_digest=compute_json_digest(items),
        emotions=[item.emotion for item in items],
        dialogue_indices=[item.dialogue_index for item in items],
        reply_texts=reply_texts,
        reply_ids=reply_ids,
    )
    return sheets, key


def write_study(sheets: Sequence[str], key: StudyKey, study_directory: Path) -> None:
    """Creates `study_directory`, with `sheets`, `key` and an empty directory for the grades."""
    if study_directory.exists():
        raise UserError(f"`study_directory`={study_directory} already exists; remove it, or choose another path")
    with translate_write_errors(study_directory), create_atomically(study_directory) as directory:
        (directory / SHEETS_DIRECTORY).mkdir(parents=True)
        (directory / GRADES_DIRECTORY).mkdir()
        (directory / KEY_FILE).write_text(json.dumps(key._asdict()) + "\n", encoding="utf-8")
        for part_number, sheet in enumerate(sheets, 1):
            sheet_path = directory / SHEETS_DIRECTORY / f"part_{part_number}.txt"
            sheet_path.write_text(sheet, encoding="utf-8", errors="replace")


def read_key(study_directory: Path) -> StudyKey:
    """Reads the key that `write_study` saved in `study_directory`."""
    key_path = study_directory / KEY_FILE
    content = read_json(key_path)
    if not isinstance(content, dict) or content.keys() != set(StudyKey._fields):
        raise UserError(f"{key_path} was not written by the sheets step")
    return StudyKey(**content)


def _format_block(item: BenchmarkItem, ids_by_text: Mapping[str, int]) -> str:
    """Returns the lines of one item. The speakers alternate so that A has the context's last turn."""
    lines = []
    for turn_index, turn in enumerate(item.context):
        speaker = "A" if (len(item.context) - turn_index) % 2 else "B"
        text = _join_lines(turn)
        if len(text) > MAX_SHOWN_CHARACTERS:
            text = "..." + text[-MAX_SHOWN_CHARACTERS:]
        lines.append(f"{speaker}: {text}")
    emotion = "neutral" if item.emotion == "other" else item.emotion
    lines.append(f"Emotion: {emotion}")
    lines += [f"{reply_id} {text or EMPTY_REPLY_TEXT}" for text, reply_id in ids_by_text.items()]
    return "\n".join(lines) + "\n"


def _join_lines(text: str) -> str:
    return " ".join(text.split())
