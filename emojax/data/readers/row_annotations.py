"""The columns that annotate a row in any layout: its dialogue id, its split and its label."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from emojax.data.readers.cell_values import parse_list
from emojax.data.readers.cells import parse_name
from emojax.data.readers.field_aliases import FIELD_ALIASES
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.split_names import infer_split
from emojax.errors import UserError

LocatedRecord = tuple[str, dict[str, Any]]
"""A row's location for messages, and its values by column name."""

_SAMPLE_ROW_COUNT = 5_000
"""The number of leading rows from which a column of scores is detected."""
_MIN_DISTINCT_SCORE_COUNT = 4
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?")
_SCREENPLAY_UNITS = ("season", "episode", "scene")


def find_key_columns(names: Sequence[str], reader_context: ReaderContext) -> list[str]:
    """Returns the items of `names` that together identify a dialogue. Scenes are numbered within their episode."""
    dialogue_column = reader_context.match_fields(names).get("dialogue")
    key_columns = [dialogue_column] if dialogue_column else []
    if "dialogue" in reader_context.column_overrides:
        return reader_context.match_key_columns(names) or key_columns

    original_names = reader_context.index_names(names)
    columns_by_unit = {
        unit: original_names[unit + suffix]
        for unit in _SCREENPLAY_UNITS
        for suffix in ("", "number", "id")
        if unit + suffix in original_names
    }
    if {"episode", "scene"} <= columns_by_unit.keys() and dialogue_column in (None, columns_by_unit["scene"]):
        return list(columns_by_unit.values())
    return key_columns


def parse_key(record: Mapping[str, Any], key_columns: Sequence[str]) -> str:
    """Returns the values of `key_columns` joined by plus signs, or an empty string if one is missing."""
    values = [parse_name(record[column]) or "" for column in key_columns]
    if len(values) == 1:
        return values[0]
    return "+".join(value.replace("+", "\\+") for value in values) if all(values) else ""


def parse_split(record: Mapping[str, Any], column: str | None, reader_context: ReaderContext) -> str | None:
    """Returns the split that `record` names in `column`, or None. An unrecognized name raises `UserError`."""
    name = parse_name(record[column]) if column else None
    if column is None or name is None:
        return None
    split = infer_split(name)
    # A column such as `subset` may hold something else.
    if split is None and ("split" in column.lower() or "split" in reader_context.column_overrides):
        raise UserError(
            f"the column {column} has the value {name!r}; expected train, valid or test",
            hint="to split the dialogues at random instead, ignore the column with `columns`=split=",
        )
    return split


def select_records(located_records: Iterable[LocatedRecord], reader_context: ReaderContext) -> Iterator[LocatedRecord]:
    """Yields the records that match `where`, without the label columns that hold scores.

    Raises:
        UserError: If a record is not an object, or `columns` selects a column of scores as the label.
    """
    matching_records = (item for item in located_records if _matches_filter(item, reader_context))
    sample = list(itertools.islice(matching_records, _SAMPLE_ROW_COUNT))
    score_columns = _find_score_columns(sample, reader_context)
    reader_context.record_columns(score_columns, {})
    for location, record in itertools.chain(sample, matching_records):
        if score_columns:
            record = {name: value for name, value in record.items() if name not in score_columns}
        yield location, record


def _matches_filter(located_record: LocatedRecord, reader_context: ReaderContext) -> bool:
    location, record = located_record
    if not isinstance(record, dict):
        raise UserError(f"{location}: expected a JSON object, found {str(record)[:40]}")
    return reader_context.matches_filter(record)


def _find_score_columns(sample: Sequence[LocatedRecord], reader_context: ReaderContext) -> list[str]:
    original_names = reader_context.index_names({name: None for _, record in sample for name in record})
    override = reader_context.column_overrides.get("emotion")
    aliases = FIELD_ALIASES["emotion"] if override is None else filter(None, [override])
    score_columns = []
    for column in (original_names[alias] for alias in aliases if alias in original_names):
        cells = (record.get(column) for _, record in sample)
        labels = {parse_name(item) or "" for cell in cells for item in parse_list(cell) or [cell]}
        if sum(bool(_FRACTION.fullmatch(label)) for label in labels) < _MIN_DISTINCT_SCORE_COUNT:
            continue
        if override:
            raise UserError(f"{sample[0][0]}: the column {column} holds scores, not labels; convert them to classes")
        score_columns.append(column)
    return score_columns
