"""Reading dialogues from delimited text files and xlsx workbooks."""

import itertools
from collections.abc import Container, Iterator, Sequence

from emojax.data.dialogue import Dialogue
from emojax.data.readers.cell_values import unescape_formula
from emojax.data.readers.empathetic_dialogues import read_corpus_rows, unescape_commas
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.row_annotations import LocatedRecord
from emojax.data.readers.split_names import infer_split
from emojax.data.readers.table_records import (
    LAYOUT_HINT,
    find_list_column,
    has_scalar_layout,
    read_record_dialogues,
)
from emojax.data.readers.version_1_tables import is_version_1_header, read_version_1_table
from emojax.errors import UserError
from emojax.io.input_files import InputFile
from emojax.io.table_reader import (
    DELIMITERS,
    HeaderLine,
    SourceTable,
    TableRow,
    check_duplicate_columns,
    is_workbook,
    read_delimited_rows,
    read_first_row,
    read_sheet_visibility,
    read_source_tables,
)

_LIST_SAMPLE_ROW_COUNT = 10


def read_table_dialogues(input_file: InputFile, reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Reads a corpus from a table.

    Args:
        input_file: A delimited text file or an xlsx workbook.
        reader_context: Matches the column names to fields, applies `where`, and counts dropped rows and worksheets.

    Yields:
        The dialogues of the file, or of each visible worksheet that has a recognized header. If one of several
        worksheets is named for the training split, the name of each gives the split of its dialogues.

    Raises:
        UserError: If no header is recognized, or a row is invalid.
    """
    is_version_1 = reader_context.version == 1  # it reads hidden worksheets, and ignores their names
    visibility_by_sheet = {} if is_version_1 else read_sheet_visibility(input_file)
    hidden_sheets = [name for name, is_visible in visibility_by_sheet.items() if not is_visible]
    if hidden_sheets:
        reader_context.dropped_counts["hidden_sheet"] += len(hidden_sheets)
    splits_by_sheet = _infer_sheet_splits([name for name, is_visible in visibility_by_sheet.items() if is_visible])

    table_count = 0
    for table in _read_dialogue_tables(input_file, reader_context, hidden_sheets):
        table_count += 1
        if is_version_1:
            yield from read_version_1_table(table, input_file, reader_context)
            continue
        used_columns = reader_context.match_fields(table.header).values()
        check_duplicate_columns(input_file, table.header, used_columns)
        sheet_split = splits_by_sheet.get(table.sheet_name or "")
        for dialogue in read_record_dialogues(_read_records(table, input_file), reader_context):
            yield dialogue._replace(split=sheet_split) if sheet_split and not dialogue.split else dialogue
    if (unrecognized_count := len(visibility_by_sheet) - len(hidden_sheets) - table_count) > 0:
        reader_context.dropped_counts["unrecognized_sheet"] += unrecognized_count
    if not table_count:
        raise UserError(
            f"{input_file} has no header with context and response columns, or with dialogue and text columns."
            f" Its first row is {read_first_row(input_file)!r}",
            hint=LAYOUT_HINT,
        )


def has_dialogue_header(input_file: InputFile, reader_context: ReaderContext) -> bool:
    """Returns whether `input_file` has a header in which `reader_context` finds the fields of a table layout."""
    return any(_read_dialogue_tables(input_file, reader_context))


def _infer_sheet_splits(sheet_names: Sequence[str]) -> dict[str, str | None]:
    splits_by_sheet = {name: infer_split(name) for name in sheet_names}
    return splits_by_sheet if len(sheet_names) > 1 and "train" in splits_by_sheet.values() else {}


def _read_dialogue_tables(
    input_file: InputFile, reader_context: ReaderContext, skipped_sheets: Container[str] = ()
) -> Iterator[SourceTable]:
    """Yields the tables with one message or pair per row, or if there are none, those with lists of turns."""
    is_header = is_version_1_header if reader_context.version == 1 else has_scalar_layout
    has_table = False
    for table in read_source_tables(
        input_file, lambda names: is_header(names, reader_context), read_corpus_rows, skipped_sheets
    ):
        has_table = True
        yield table
    if has_table or reader_context.version == 1:
        return

    # A title such as "Chat" resembles the header of a column of lists, so the cells below it must confirm it.
    def is_list_header(names: Sequence[str]) -> bool:
        return not {"turns", "text"}.isdisjoint(reader_context.match_fields(names))

    for table in read_source_tables(input_file, is_list_header, _read_list_rows, skipped_sheets):
        try:
            sample = list(itertools.islice(table.rows, _LIST_SAMPLE_ROW_COUNT))
        except UserError:  # the line is not a header, so the other lines need not fit it
            continue
        if find_list_column(list(_read_records(table._replace(rows=iter(sample)), input_file)), reader_context):
            yield table._replace(rows=itertools.chain(sample, table.rows))


def _read_list_rows(input_file: InputFile, header_line: HeaderLine) -> Iterator[TableRow]:
    """Returns the rows of a text file whose header may have only one name, as `,dialog` from pandas has."""
    if header_line.delimiter not in header_line.text:
        delimiter = next((delimiter for delimiter in DELIMITERS if delimiter in header_line.text), "\t")
        header_line = header_line._replace(delimiter=delimiter)
    return read_delimited_rows(input_file, header_line)


def _read_records(table: SourceTable, input_file: InputFile) -> Iterator[LocatedRecord]:
    """Yields the location of each row of `table`, and its unescaped cells by column name."""
    has_formula_escapes = not is_workbook(input_file)
    for location, cells in table.rows:
        unescaped_cells = map(unescape_commas, map(unescape_formula, cells) if has_formula_escapes else cells)
        yield location, dict(zip(table.original_header, unescaped_cells, strict=True))
