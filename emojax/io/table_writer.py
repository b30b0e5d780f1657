"""Writing CSV files and xlsx workbooks whose text a spreadsheet program never evaluates as a formula."""

import csv
from collections.abc import Sequence
from pathlib import Path

from emojax.errors import UserError

FORMULA_PREFIXES = "=+-@"
"""A spreadsheet program evaluates a CSV cell that begins with one of these, unless an apostrophe precedes it."""
MAX_WORKSHEET_ROW_COUNT = 1_048_576
"""Excel's limit on the rows of a worksheet."""
MAX_CELL_LENGTH = 32_767
"""Excel's limit on the characters of a cell."""

CellRows = Sequence[Sequence[object]]
"""The cell values of a table, row by row."""


def write_csv(rows: CellRows, path: Path) -> None:
    """Writes `rows` to `path` as UTF-8 CSV, with an apostrophe before any text that resembles a formula."""
    # Excel recognizes UTF-8 only by the byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(_escape_formula, row) for row in rows)


def write_workbook(rows: CellRows, path: Path, column_widths: Sequence[int] = ()) -> None:
    """Writes a table as an xlsx workbook with one worksheet, in which every string has the cell type text.

    Args:
        rows: The cell values.
        path: The file to write.
        column_widths: The width of each column, in characters. If given, text wraps and the first row is frozen.

    Raises:
        UserError: If the table exceeds Excel's limits.
    """
    import openpyxl  # slow to import, and seldom needed
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    _check_worksheet_limits(rows)
    workbook = openpyxl.Workbook(write_only=True)
    worksheet = workbook.create_sheet()
    for column_number, column_width in enumerate(column_widths, 1):
        worksheet.column_dimensions[openpyxl.utils.get_column_letter(column_number)].width = column_width
    if column_widths:
        worksheet.freeze_panes = "A2"
    wrapped_alignment = openpyxl.styles.Alignment(wrap_text=True, vertical="top")

    def build_text_cell(text: str) -> object:
        # XML can represent neither control characters nor lone surrogates.
        valid_text = ILLEGAL_CHARACTERS_RE.sub(" ", text).encode(errors="replace").decode()
        cell = WriteOnlyCell(worksheet, valid_text)
        cell.data_type = "s"
        if column_widths:
            cell.alignment = wrapped_alignment
        return cell

    for row in rows:
        worksheet.append([build_text_cell(value) if isinstance(value, str) else value for value in row])
    workbook.save(path)


def _escape_formula(value: object) -> object:
    """Prepends an apostrophe to a formula. Text that looks escaped gets one too, so that escaping is reversible."""
    if isinstance(value, str) and value.lstrip("'").startswith(tuple(FORMULA_PREFIXES)):
        return f"'{value}"
    return value


def _check_worksheet_limits(rows: CellRows) -> None:
    has_long_cell = any(isinstance(value, str) and len(value) > MAX_CELL_LENGTH for row in rows for value in row)
    if len(rows) > MAX_WORKSHEET_ROW_COUNT or has_long_cell:
        raise UserError(
            f"the table exceeds the xlsx limit of {MAX_WORKSHEET_ROW_COUNT:,} rows or {MAX_CELL_LENGTH:,} characters"
            " per cell; use another format"
        )
