"""Reading the records of a table in any layout: one message, one pair or one whole dialogue per row."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.cell_values import parse_label, parse_list, parse_text
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.records import parse_dialogues
from emojax.data.readers.row_annotations import (
    LocatedRecord,
    find_key_columns,
    parse_key,
    parse_split,
    select_records,
)
from emojax.data.readers.rows import has_message_columns, is_row_record, read_row_dialogues
from emojax.data.readers.visibility import VisibilityColumns
from emojax.errors import UserError

LAYOUT_HINT = (
    "name the columns, as in `columns`=context=NAME,response=NAME or `columns`=dialogue=NAME,text=NAME,speaker=NAME;"
    " if several columns together identify a dialogue, join them as in dialogue=Season+Scene"
)
"""The advice for a table whose layout is not recognized."""

_SAMPLE_ROW_COUNT = 100
"""The number of leading rows from which a column of lists is detected."""
_LIST_FIELDS_BY_ALIAS = {"labels": "emotion", "emotions": "emotion", "roles": "speaker", "speakers": "speaker"}
"""The plural names of the columns that parallel a list of turns."""
_NUMBERED_CONTEXT = re.compile(r"context\W(\d{1,9})", re.IGNORECASE)
"""Matches the name of a column such as context/0, as in DialoGPT's tutorials. A higher number is an older turn."""


def has_scalar_layout(names: Sequence[str], reader_context: ReaderContext) -> bool:
    """Returns whether `names` are the columns of a table with one message or one pair per row."""
    return _has_pair_columns(names, reader_context) or has_message_columns(names, reader_context)


def find_list_column(sample: Sequence[LocatedRecord], reader_context: ReaderContext) -> str | None:
    """Returns the column in which most records of `sample` have a list of turns, or None."""
    if not sample:
        return None
    fields = reader_context.match_fields(sample[0][1])
    for column in (fields[field] for field in ("turns", "text") if field in fields):
        list_count = sum(_is_turn_list(_parse_turn_list(record[column])) for _, record in sample)
        if 2 * list_count > len(sample):
            return column
    return None


def read_record_dialogues(
    located_records: Iterable[LocatedRecord], reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Reads the rows of one table.

    Args:
        located_records: The rows, which all have the same columns, each with its location for messages.
        reader_context: Matches the columns to fields, applies `where`, and counts dropped rows.

    Yields:
        The dialogues.

    Raises:
        UserError: If the layout is not recognized, or a row is invalid.
    """
    located_records = iter(located_records)
    sample = list(itertools.islice(located_records, _SAMPLE_ROW_COUNT))
    if not sample:
        return
    located_records = itertools.chain(sample, located_records)
    location, first_record = sample[0]
    names = list(first_record)
    is_message_table = has_message_columns(names, reader_context)
    is_pair_table = not is_message_table and _has_pair_columns(names, reader_context)
    list_column = None if is_pair_table else find_list_column(sample, reader_context)

    if is_pair_table or list_column:
        yield from _read_dialogue_rows(select_records(located_records, reader_context), list_column, reader_context)
    elif is_row_record(first_record, reader_context):
        yield from read_row_dialogues(located_records, reader_context)
    else:
        raise UserError(
            f"{location}: found no context and response columns, dialogue and text columns, or lists of turns."
            f" The columns are {', '.join(names)}",
            hint=LAYOUT_HINT,
        )


def _has_pair_columns(names: Sequence[str], reader_context: ReaderContext) -> bool:
    fields = reader_context.match_fields(names)
    has_context = "context" in fields or not {"instruction", "context0"}.isdisjoint(reader_context.index_names(names))
    return has_context and "response" in fields


def _read_dialogue_rows(
    located_records: Iterable[LocatedRecord], list_column: str | None, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Reads rows that each hold a list of turns in `list_column`, or a pair if that is None."""
    parser = None
    for location, record in located_records:
        parser = parser or _DialogueRowParser(list(record), list_column, reader_context)
        try:
            yield from parser.parse_row(record)
        except UserError as error:
            raise error.add_location(location) from None


class _DialogueRowParser:
    """Parses the rows of a table in which each row holds a pair or a whole dialogue."""

    def __init__(self, names: Sequence[str], list_column: str | None, reader_context: ReaderContext) -> None:
        self._reader_context = reader_context
        self._list_column = list_column
        self._fields = dict(reader_context.match_fields(names))
        self._key_columns = [name for name in find_key_columns(names, reader_context) if name != list_column]
        self._visibility_columns = VisibilityColumns(names, reader_context)
        original_names = reader_context.index_names(names)
        for alias, field in _LIST_FIELDS_BY_ALIAS.items():
            if list_column and alias in original_names and field not in reader_context.column_overrides:
                self._fields[field] = original_names[alias]
        self._history_column = original_names.get("history")
        self._text_columns = [original_names[name] for name in ("instruction", "input") if name in original_names]
        numbers_by_column = {name: int(match[1]) for name in names if (match := _NUMBERED_CONTEXT.fullmatch(name))}
        self._numbered_columns = sorted(numbers_by_column, key=numbers_by_column.__getitem__, reverse=True)

        used_fields = ("emotion", "split", "visibility", *(("speaker",) if list_column else ("context", "response")))
        reader_context.record_columns(
            names, {field: self._fields[field] for field in used_fields if field in self._fields}
        )
        columns_by_field = {
            "dialogue": self._key_columns,
            "turns": [list_column] if list_column else [],
            "context": [] if list_column else self._numbered_columns,
        }
        for field, columns in columns_by_field.items():
            for column in columns:
                reader_context.record_columns((), {field: column})

    def parse_row(self, record: dict[str, Any]) -> Iterator[Dialogue]:
        """Yields the dialogues in `record`, or none if it is private."""
        if self._visibility_columns.find_private_column(record):
            self._reader_context.dropped_counts["private_message"] += 1
            return
        source_id = parse_key(record, self._key_columns) or None
        split = parse_split(record, self._fields.get("split"), self._reader_context)
        dialogues = self._parse_list_row(record, self._list_column) if self._list_column else self._parse_pair(record)
        for dialogue in dialogues:
            yield dialogue._replace(source_id=source_id, split=split)

    def _parse_list_row(self, record: dict[str, Any], column: str) -> Iterable[Dialogue]:
        items = _parse_turn_list(record[column]) if parse_text(record[column]) else []
        if items is None or ... in items:  # NumPy prints an ellipsis for the middle of a long array
            raise UserError(f"the column {column} does not hold a complete list of turns, unlike in other rows")
        emotions = self._parse_parallel_list(record, "emotion", len(items))
        speakers = self._parse_parallel_list(record, "speaker", len(items))
        if not any(isinstance(item, dict | list) for item in items):
            return [Dialogue(tuple(map(Turn.from_raw, map(parse_text, items), emotions, speakers)))]

        overrides = self._reader_context.column_overrides
        annotated_items = []
        for item, emotion, speaker in zip(items, emotions, speakers, strict=True):
            names_by_field = {"emotion": emotion, "speaker": speaker}
            annotations = {overrides.get(field, field): name for field, name in names_by_field.items() if name}
            annotated_items.append(annotations | item if isinstance(item, dict) else item)
        return parse_dialogues(annotated_items, self._reader_context)

    def _parse_parallel_list(self, record: dict[str, Any], field: str, turn_count: int) -> list[str | None]:
        """Returns the value of `field` for each turn. A scalar describes the whole dialogue, so it gives none."""
        items = parse_list(record[self._fields[field]]) if field in self._fields else None
        if items and len(items) == turn_count:
            return [parse_label(item) for item in items]
        if items and field == "emotion":
            self._reader_context.dropped_counts["mismatched_label_line"] += 1
        return [None] * turn_count

    def _parse_pair(self, record: dict[str, Any]) -> Iterable[Dialogue]:
        """Decodes the cells of `record` into the values that a JSON object would have, and parses that object."""
        fields = self._fields
        values = {name: value for name, value in record.items() if name != fields.get("turns")}
        values |= {column: parse_text(record[column]) for column in (*self._text_columns, fields["response"])}
        if isinstance(record[fields["response"]], list | dict):
            values[fields["response"]] = record[fields["response"]]
        if "emotion" in fields:
            values[fields["emotion"]] = parse_label(record[fields["emotion"]])
        for column in filter(None, (fields.get("context"), self._history_column)):
            values[column] = _parse_context_cell(record[column])
        if self._numbered_columns:
            context_column = fields.get("context", "context")
            texts = [parse_text(values.pop(column)) for column in self._numbered_columns]
            latest_turns = values.get(context_column, [])
            latest_turns = latest_turns if isinstance(latest_turns, list) else [latest_turns]
            values[context_column] = [*filter(None, texts), *latest_turns]
        return parse_dialogues(values, self._reader_context)


def _parse_turn_list(value: Any) -> list[Any] | None:
    """Returns the list in a cell. Hugging Face stores a list of objects as an object of lists, which is transposed."""
    if not isinstance(value, dict):
        return parse_list(value)
    columns = list(value.values())
    if not all(isinstance(items, list) and len(items) == len(columns[0]) for items in columns):
        return None
    return [dict(zip(value, items, strict=True)) for items in zip(*columns, strict=True)]


def _is_turn_list(items: list[Any] | None) -> bool:
    """Returns whether `items` are turns, and not numbers or the typed parts of one message."""
    if not items or not isinstance(items[0], str | dict | list):
        return False
    return not (isinstance(items[0], dict) and items[0].keys() == {"type", "text"} and items[0]["type"] == "text")


def _parse_context_cell(value: Any) -> str | list[Any]:
    """Returns the turns in `value` if it is a list of them, and otherwise its text."""
    items = parse_list(value)
    if items is not None and all(isinstance(item, str | dict | list | tuple) for item in items):
        return [list(item) if isinstance(item, tuple) else item for item in items]
    return parse_text(value)
