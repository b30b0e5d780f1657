"""Reading tables from delimited text files and xlsx workbooks, in which title rows may precede the header."""

import contextlib
import csv
import itertools
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

from emojax.errors import UserError
from emojax.io.archives import check_decompressed_size
from emojax.io.input_files import MAX_LINE_LENGTH, InputFile

HEADER_SEARCH_ROW_COUNT = 30
"""The number of leading rows that are searched for the header."""
DELIMITERS = "\t,;|"
"""The delimiters of a text file, in the order in which they are tried."""

_MAX_PREVIEW_LENGTH = 200

TableRow = tuple[str, list[str]]
"""A row's location for messages, such as "a.csv, line 3", and its cells without surrounding whitespace."""
HeaderPredicate = Callable[[Sequence[str]], bool]
"""Returns whether a row, given as normalized column names, is the header."""


class Table(NamedTuple):
    """A header and the rows below it.

    Attributes:
        header: The column names, normalized by `normalize_column_name`.
        rows: The rows that are not blank, each with one cell per column.
    """

    header: list[str]
    rows: Iterator[TableRow]


class SourceTable(NamedTuple):
    """A table with the names that its file gives it.

    Attributes:
        header: As in `Table`.
        rows: As in `Table`.
        original_header: The column names as the file spells them.
        sheet_name: The name of the worksheet, or None for a text file.
    """

    header: list[str]
    rows: Iterator[TableRow]
    original_header: list[str]
    sheet_name: str | None = None


class HeaderLine(NamedTuple):
    """The header of a delimited text file.

    Attributes:
        text: The line as it is in the file.
        delimiter: The character that separates the cells.
        preceding_line_count: The number of lines above the header.
    """

    text: str
    delimiter: str
    preceding_line_count: int


def normalize_column_name(name: str) -> str:
    """Returns `name` in lowercase, without spaces and punctuation: `dialogueid` for `Dialogue_ID`."""
    return regex.sub(r"[\W_]+", "", name.lower())


def check_duplicate_columns(input_file: InputFile, header: Sequence[str], used_columns: Iterable[str]) -> None:
    """Raises `UserError` if any of `used_columns` occurs more than once in `header`, the header of `input_file`."""
    for column in used_columns:
        if header.count(column) > 1:
            raise UserError(f"{input_file} has two columns named {column}; rename one")


def is_workbook(input_file: InputFile) -> bool:
    """Returns whether `input_file` is named as an xlsx workbook."""
    return input_file.normalized_name.suffix == ".xlsx"


def parse_delimited_rows(input_file: InputFile, header_line: HeaderLine, *, is_quoted: bool) -> Iterator[TableRow]:
    """Parses a delimited text file with explicit quoting.

    Args:
        input_file: The text file.
        header_line: The file's header.
        is_quoted: Whether quotation marks enclose cells, as in standard CSV. Otherwise they are ordinary text.

    Yields:
        The header row and every row below it.

    Raises:
        UserError: If `is_quoted` is true and the quoting is malformed.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    reader = csv.reader(
        itertools.islice(input_file.read_lines(), header_line.preceding_line_count, None),
        delimiter=header_line.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        strict=True,
        skipinitialspace=True,
    )
    header_line_number = header_line.preceding_line_count + 1
    line_number = header_line_number  # of the current row's first line: a quoted cell can span several
    try:
        for cells in reader:
            yield f"{input_file}, line {line_number}", [cell.strip() for cell in cells]
            line_number = header_line_number + reader.line_num
    except csv.Error as error:
        raise UserError(f"{input_file}, line {line_number}: misplaced quotation mark ({error})") from None


def read_delimited_rows(input_file: InputFile, header_line: HeaderLine) -> Iterator[TableRow]:
    """Returns the rows of `input_file` from `header_line` on. Quoting is standard, except in a TSV file without it."""
    is_quoted = header_line.delimiter != "\t" or _is_quoted_tsv(input_file, header_line)
    return parse_delimited_rows(input_file, header_line, is_quoted=is_quoted)


def read_tables(input_file: InputFile, is_header: HeaderPredicate) -> Iterator[Table]:
    """Returns the normalized header and the rows of each table that `read_source_tables` finds."""
    return (Table(table.header, table.rows) for table in read_source_tables(input_file, is_header))


def read_source_tables(
    input_file: InputFile,
    is_header: HeaderPredicate,
    read_text_rows: Callable[[InputFile, HeaderLine], Iterator[TableRow]] = read_delimited_rows,
    skipped_sheets: Container[str] = (),
) -> Iterator[SourceTable]:
    """Finds the tables in a file.

    Args:
        input_file: An xlsx workbook, or a text file that uses one of `DELIMITERS`.
        is_header: Identifies the header among the first `HEADER_SEARCH_ROW_COUNT` rows.
        read_text_rows: Parses a text file from its header on. A format with nonstandard rules replaces it.
        skipped_sheets: The names of the worksheets that are not read.

    Yields:
        One table for each worksheet that has a header, or for the text file if it has one.
    """
    if is_workbook(input_file):
        for worksheet in _iterate_worksheets(input_file):
            if worksheet.title in skipped_sheets:
                continue
            rows = _read_worksheet_rows(input_file, worksheet)
            # In a worksheet, a cell beyond the last column is a note.
            if table := _find_table(rows, is_header, allow_extra_cells=True):
                yield table._replace(sheet_name=worksheet.title)
    elif header_line := _find_header_line(input_file, is_header):
        # In a text file, such a cell shows that the row was split incorrectly.
        rows = read_text_rows(input_file, header_line)
        if table := _find_table(rows, is_header, allow_extra_cells=False):
            yield table


def read_sheet_visibility(input_file: InputFile) -> dict[str, bool]:
    """Returns whether each worksheet of `input_file` is visible, by its name. A text file has no worksheets."""
    if not is_workbook(input_file):
        return {}
    return {worksheet.title: worksheet.sheet_state == "visible" for worksheet in _iterate_worksheets(input_file)}


def read_first_row(input_file: InputFile) -> str:
    """Returns the beginning of the first row of `input_file` that is not blank, for an error message."""
    if is_workbook(input_file):
        rows = (row for sheet in _iterate_worksheets(input_file) for row in _read_worksheet_rows(input_file, sheet))
        row_texts = (", ".join(cells) for _, cells in rows if any(cells))
    else:
        row_texts = (line for _, line in input_file.read_numbered_lines())
    return next(row_texts, "")[:_MAX_PREVIEW_LENGTH]


def _find_header_line(input_file: InputFile, is_header: HeaderPredicate) -> HeaderLine | None:
    leading_lines = list(itertools.islice(input_file.read_lines(), HEADER_SEARCH_ROW_COUNT))
    for line_index, line in enumerate(leading_lines):
        for delimiter in DELIMITERS:
            if is_header([normalize_column_name(cell) for cell in line.split(delimiter)]):
                return HeaderLine(line, delimiter, preceding_line_count=line_index)
    return None


def _is_quoted_tsv(input_file: InputFile, header_line: HeaderLine) -> bool:
    """Returns whether quotation marks enclose cells, as in a TSV file from a spreadsheet program.

    In most other TSV files they are ordinary text. Parsing such a file as quoted either fails, or merges rows into a
    cell that contains both a tab and a newline.
    """
    rows = parse_delimited_rows(input_file, header_line, is_quoted=True)
    try:
        return not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells)
    except UserError:
        return False


def _find_table(rows: Iterator[TableRow], is_header: HeaderPredicate, *, allow_extra_cells: bool) -> SourceTable | None:
    """Consumes `rows` up to the header, and returns the table that the remaining rows form."""
    for _, cells in itertools.islice(rows, HEADER_SEARCH_ROW_COUNT):
        column_names = [normalize_column_name(cell) for cell in cells]
        if is_header(column_names):
            return SourceTable(column_names, _iterate_data_rows(rows, cells, allow_extra_cells), cells)
    return None


def _iterate_data_rows(
    rows: Iterator[TableRow], header_cells: list[str], allow_extra_cells: bool
) -> Iterator[TableRow]:
    """Yields the rows that hold data, padded or truncated to the length of `header_cells`."""
    column_count = len(header_cells)
    for location, cells in rows:
        if not allow_extra_cells and any(cells[column_count:]):
            raise UserError(
                f"{location}: {len(cells)} cells, but the header has {column_count};"
                " quote any text that contains the delimiter"
            )
        if any(cells) and cells != header_cells:  # concatenated files repeat the header
            padding = [""] * (column_count - len(cells))
            yield location, cells[:column_count] + padding


def _iterate_worksheets(input_file: InputFile) -> Iterator[Any]:
    """Yields each worksheet, which is readable until the iteration ends."""
    import openpyxl  # slow to import, and seldom needed

    with input_file.open_raw() as file:
        decompressed_size = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
        check_decompressed_size(str(input_file), decompressed_size, input_file.path.stat().st_size)
        with _translate_workbook_errors(input_file):
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        yield from workbook.worksheets


def _read_worksheet_rows(input_file: InputFile, worksheet: Any) -> Iterator[TableRow]:
    worksheet.reset_dimensions()  # some programs record incorrect dimensions
    with _translate_workbook_errors(input_file):
        for row_number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
            location = f"{input_file}, sheet {worksheet.title}, row {row_number}"
            yield location, [_format_cell(value) for value in values]


def _format_cell(value: object) -> str:
    """Returns a worksheet cell's value as stripped text, in which an integral float has no decimal point."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


@contextlib.contextmanager
def _translate_workbook_errors(input_file: InputFile) -> Iterator[None]:
    """Converts the exceptions that openpyxl raises for a corrupt workbook into `UserError`."""
    try:
        yield
    except (LookupError, ValueError, TypeError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"cannot read {input_file} as a workbook: {error}") from None
