"""The nonstandard CSV format of EmpatheticDialogues (Rashkin et al., 2019).

Its cells are never quoted. Commas in a text are escaped, quotation marks are ordinary text, and a row may have one
more cell than the header.
"""

from collections.abc import Iterator

from emojax.io.input_files import InputFile
from emojax.io.table_reader import HeaderLine, TableRow, parse_delimited_rows, read_delimited_rows

_HEADER_PREFIX = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance"
_ESCAPED_COMMA = "_comma_"


def read_corpus_rows(input_file: InputFile, header_line: HeaderLine) -> Iterator[TableRow]:
    """Returns the rows of `input_file`, by this corpus's rules if `header_line` is its header, else by the standard."""
    if not header_line.text.startswith(_HEADER_PREFIX):
        return read_delimited_rows(input_file, header_line)
    column_count = header_line.text.count(",") + 1
    rows = parse_delimited_rows(input_file, header_line, is_quoted=False)
    return ((location, cells[:column_count]) for location, cells in rows)


def unescape_commas(cell: str) -> str:
    """Returns `cell` with each `_comma_` replaced by a comma."""
    return cell.replace(_ESCAPED_COMMA, ",")
