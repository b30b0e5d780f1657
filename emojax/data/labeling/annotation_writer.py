"""Writes annotated turns as files that can be read back as data, and in which a spreadsheet finds no formulas."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from emojax.data.labeling.annotation import AnnotatedTurn
from emojax.errors import UserError
from emojax.io.atomic_write import create_atomically, translate_write_errors
from emojax.io.table_writer import write_csv, write_workbook

# The keys are the column names and JSON keys of the output, so they must not change. The values are the fields of
# `AnnotatedTurn`. JSON Lines has one dialogue per line, and needs no position columns.
_POSITION_COLUMNS = {"dialogue": "dialogue_number", "turn": "turn_number"}
_CONTENT_COLUMNS = {
    "speaker": "speaker",
    "text": "text",
    "emotion": "emotion",
    "confidence": "confidence",
    "labelled_by": "label_source",
}
_SOURCE_ID_COLUMN = "source_id"
"""The conversation's id in the input. It cannot replace the dialogue number, which must be unique."""
_WEIGHT_COLUMN = "weight"
"""0 for a turn that is only context, as in OpenAI's fine-tuning format."""


def validate_annotation_path(output_path: Path) -> None:
    """Raises `UserError` if `output_path` has an unsupported suffix or already exists."""
    if output_path.suffix.lower() not in _WRITERS:
        raise UserError(f"`output_path` must end in one of {', '.join(_WRITERS)}, not {output_path}")
    if output_path.exists():
        raise UserError(f"{output_path} exists, and may hold your edits; remove it, or choose another `output_path`")


def write_annotations(splits: Mapping[str | None, Sequence[AnnotatedTurn]], output_path: Path) -> Path:
    """Writes an annotated corpus, without overwriting any file.

    Args:
        splits: The result of `annotate_corpus`.
        output_path: The file to write, whose suffix selects the format. A corpus with splits is instead written to a
            directory with this path minus its suffix, as one file per split.

    Returns:
        The file or the directory, which is a valid value of the `data` setting.

    Raises:
        UserError: If a file exists or cannot be written.
    """
    split_paths: dict[str | None, Path]
    if list(splits) == [None]:
        data_path = output_path
        split_paths = {None: output_path}
    else:
        data_path = output_path.with_suffix("")
        split_paths = {split: data_path / f"{split or 'other'}{output_path.suffix}" for split in splits}

    for path in split_paths.values():
        validate_annotation_path(path)
    for split, path in split_paths.items():
        _write_split_atomically(splits[split], path)
    return data_path


def _write_split_atomically(turns: Sequence[AnnotatedTurn], path: Path) -> None:
    write_turns = _WRITERS[path.suffix.lower()]
    with translate_write_errors(path), create_atomically(path) as temporary_path:
        write_turns(turns, temporary_path)


def _write_json_lines(turns: Sequence[AnnotatedTurn], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for (_, source_id), dialogue_turns in itertools.groupby(
            turns, key=lambda turn: (turn.dialogue_number, turn.source_id)
        ):
            record: dict[str, Any] = {_SOURCE_ID_COLUMN: source_id} if source_id else {}
            record["turns"] = [_turn_to_json(turn) for turn in dialogue_turns]
            print(json.dumps(record, ensure_ascii=False), file=file)


def _turn_to_json(turn: AnnotatedTurn) -> dict[str, Any]:
    values = {key: getattr(turn, field_name) for key, field_name in _CONTENT_COLUMNS.items()}
    if not turn.is_target:
        values[_WEIGHT_COLUMN] = 0
    return {key: value for key, value in values.items() if value is not None}


def _build_table(turns: Sequence[AnnotatedTurn]) -> list[list[Any]]:
    """Returns a header row, and one row for each turn. The source id and the weight are omitted if no turn has one."""
    values_by_column = {
        column: [getattr(turn, field_name) for turn in turns]
        for column, field_name in (_POSITION_COLUMNS | _CONTENT_COLUMNS).items()
    }
    if any(turn.source_id for turn in turns):
        values_by_column[_SOURCE_ID_COLUMN] = [turn.source_id for turn in turns]
    if not all(turn.is_target for turn in turns):
        values_by_column[_WEIGHT_COLUMN] = [int(turn.is_target) for turn in turns]
    return [list(values_by_column), *map(list, zip(*values_by_column.values(), strict=True))]


_WRITERS: dict[str, Callable[[Sequence[AnnotatedTurn], Path], None]] = {
    ".jsonl": _write_json_lines,
    ".csv": lambda turns, path: write_csv(_build_table(turns), path),
    ".xlsx": lambda turns, path: write_workbook(_build_table(turns), path),
}
