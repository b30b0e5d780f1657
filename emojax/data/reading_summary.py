"""The part of a corpus summary that shows how the data was read: its columns, and one sample dialogue."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import regex

from emojax.data.dialogue import Turn
from emojax.data.dialogue_store import DialogueDataset
from emojax.data.examples import Examples
from emojax.data.splits import CorpusSplits

MAX_LISTED_COLUMNS = 20
MAX_SAMPLE_TURNS = 6
MAX_DISPLAYED_LENGTH = 120
"""The limit on the characters of a text, a speaker, a label or a column name."""

_CONTROL_CHARACTER = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]")


def summarize_reading(splits: CorpusSplits, train_examples: Examples) -> dict[str, Any]:
    """Returns the summary's keys `used_columns`, `ignored_columns` and `sample_dialogue`.

    Args:
        splits: The corpus's labeled dialogues.
        train_examples: The examples of its training split.
    """
    return {
        "used_columns": {escape_control_characters(name): field for name, field in splits.used_columns.items()},
        "ignored_columns": list(map(escape_control_characters, splits.ignored_columns)),
        "sample_dialogue": _summarize_sample_dialogue(splits.dialogues["train"], train_examples),
    }


def format_column_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yields the columns of `summary` that were used and those that were ignored, if the format has columns."""
    if used_columns := summary["used_columns"]:
        yield f"Columns: {_format_list([f'{_truncate_text(name)} as {field}' for name, field in used_columns.items()])}"
    if ignored_columns := summary["ignored_columns"]:
        yield f"Ignored columns: {_format_list([_truncate_text(name) for name in ignored_columns])}"


def format_sample_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yields a heading and one line for each turn of the sample dialogue of `summary`, if it has one."""
    sample = summary["sample_dialogue"]
    if sample is None:
        return
    turns = sample["turns"]
    turn_range = f"turns {turns[0]['number']} to {turns[-1]['number']} of {sample['turn_count']}"
    yield f"Sample dialogue (tokenized; {turn_range}; * marks a reply that is learned):"
    for turn in turns:
        marker = "*" if turn["is_learned"] else " "
        speaker = f"{turn['speaker']}: " if turn["speaker"] else ""
        label = f" [{turn['emotion']}]" if turn["emotion"] else ""
        yield f"  {marker} {speaker}{turn['text']}{label}"


def escape_control_characters(text: str) -> str:
    """Returns `text` with each character that could control a terminal replaced by its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _summarize_sample_dialogue(dialogues: DialogueDataset, examples: Examples) -> dict[str, Any] | None:
    """Returns the turns around the first example's reply, or the start of the first dialogue if there is no example."""
    if not len(dialogues):
        return None
    dialogue_index = int(examples.dialogue_index[0]) if len(examples) else 0
    learned_indices = examples.turn_index[examples.dialogue_index == dialogue_index].tolist()
    turns = dialogues[dialogue_index].turns
    start = max(0, min(learned_indices, default=0) + 1 - MAX_SAMPLE_TURNS)
    return {
        "turn_count": len(turns),
        "turns": [
            _summarize_turn(turn, index + 1, index in learned_indices)
            for index, turn in enumerate(turns[start : start + MAX_SAMPLE_TURNS], start)
        ],
    }


def _summarize_turn(turn: Turn, turn_number: int, is_learned: bool) -> dict[str, Any]:
    values = {"speaker": turn.speaker, "text": turn.text, "emotion": turn.emotion}
    shown_values = {key: value and escape_control_characters(_truncate_text(value)) for key, value in values.items()}
    return {"number": turn_number, **shown_values, "is_learned": is_learned}


def _truncate_text(text: str) -> str:
    return text if len(text) <= MAX_DISPLAYED_LENGTH else f"{text[:MAX_DISPLAYED_LENGTH]}..."


def _format_list(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_LISTED_COLUMNS
    listed_items = ", ".join(items[:MAX_LISTED_COLUMNS])
    return f"{listed_items} and {omitted_count:,} more" if omitted_count > 0 else listed_items
