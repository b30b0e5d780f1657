"""Reading tables under version 1 of the reading rules. Existing runs depend on its results, misreads included."""

import json
from collections.abc import Iterator, Sequence

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.cell_values import unescape_formula
from emojax.data.readers.empathetic_dialogues import unescape_commas
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.turn_rows import TurnRow, group_turn_rows
from emojax.io.input_files import InputFile
from emojax.io.table_reader import SourceTable, check_duplicate_columns, is_workbook

_REQUIRED_FIELDS = {"pairs": {"context", "response"}, "turns": {"dialogue", "text"}}
"""The fields that identify each table layout."""


def is_version_1_header(column_names: Sequence[str], reader_context: ReaderContext) -> bool:
    """Returns whether `column_names` are those of a table with one turn or one context-response pair per row."""
    return _detect_layout(column_names, reader_context) is not None


def read_version_1_table(
    table: SourceTable, input_file: InputFile, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Returns the dialogues in `table`, a table of `input_file` whose header satisfies `is_version_1_header`."""
    rows = _read_field_rows(table, input_file, reader_context)
    if _detect_layout(table.header, reader_context) == "pairs":
        return (_parse_pair_row(fields) for _, fields in rows)
    return group_turn_rows(_parse_turn_row(location, fields) for location, fields in rows)


def _detect_layout(column_names: Sequence[str], reader_context: ReaderContext) -> str | None:
    """Returns the layout whose fields are present. If both are, the one with more column overrides, or else "pairs"."""
    present_fields = reader_context.match_fields(column_names).keys()
    overridden_fields = reader_context.column_overrides.keys()
    layouts = [layout for layout, required_fields in _REQUIRED_FIELDS.items() if required_fields <= present_fields]
    return max(layouts, key=lambda layout: len(_REQUIRED_FIELDS[layout] & overridden_fields), default=None)


def _read_field_rows(
    table: SourceTable, input_file: InputFile, reader_context: ReaderContext
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the location of each row of `table`, and its unescaped cells by field."""
    columns_by_field = reader_context.match_fields(table.header)
    check_duplicate_columns(input_file, table.header, columns_by_field.values())
    column_indices = {field: table.header.index(column) for field, column in columns_by_field.items()}
    has_formula_escapes = not is_workbook(input_file)

    def unescape_cell(cell: str) -> str:
        if has_formula_escapes:
            cell = unescape_formula(cell)
        # This applies to every table, so that a copy of EmpatheticDialogues with other columns reads the same.
        return unescape_commas(cell)

    for location, cells in table.rows:
        yield location, {field: unescape_cell(cells[index]) for field, index in column_indices.items()}


def _parse_turn_row(location: str, fields: dict[str, str]) -> TurnRow:
    turn = Turn.from_raw(fields["text"], fields.get("emotion"), fields.get("speaker"))
    return TurnRow(location, fields["dialogue"], fields.get("order", ""), turn)


def _parse_pair_row(fields: dict[str, str]) -> Dialogue:
    context_turns = [Turn(text) for text in _parse_context_cell(fields["context"])]
    reply = Turn.from_raw(fields["response"], fields.get("emotion"))
    return Dialogue((*context_turns, reply), first_reply_index=len(context_turns))


def _parse_context_cell(cell: str) -> list[str]:
    """Returns the turns in `cell` if it is a nonempty JSON list of strings, and otherwise `cell` as the only turn."""
    if not cell.startswith("["):
        return [cell]
    try:
        items = json.loads(cell)
    except (ValueError, RecursionError):
        return [cell]
    return items if items and all(isinstance(item, str) for item in items) else [cell]
