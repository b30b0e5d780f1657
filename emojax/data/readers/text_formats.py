"""Detecting the format of a text file that is not JSON from its first lines."""

import itertools
import re
from collections.abc import Iterator, Sequence

from emojax.data.dialogue import Dialogue
from emojax.data.readers.cornell import CORNELL_DELIMITER
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.line_files import (
    END_OF_TURN,
    has_tab_separated_turns,
    read_dailydialog,
    read_tab_separated_dialogues,
)
from emojax.data.readers.parallel_files import check_single_file
from emojax.data.readers.parlai_files import (
    has_numbered_exchanges,
    has_parlai_fields,
    read_numbered_dialogues,
    read_parlai_dialogues,
)
from emojax.data.readers.table_files import has_dialogue_header, read_table_dialogues
from emojax.data.readers.transcript_files import read_transcript_dialogues
from emojax.data.readers.whatsapp import is_whatsapp_line, read_whatsapp_dialogues
from emojax.errors import UserError
from emojax.io.input_files import InputFile

_SAMPLE_LINE_COUNT = 1000
_DELIMITER = re.compile(r"\t|[;|]|,(?!\s)")
"""Matches a table's delimiter. In prose, a space follows a comma."""
_SPEAKER_PREFIX = re.compile(r"[^\t]{1,30}:\t")
_MIN_COLUMN_LENGTH = 8
"""The number of rows that is required to tell a column of names from a column of turns."""


def read_text_dialogues(
    input_file: InputFile, label_file: InputFile | None, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Reads a text file with the reader that its first lines select.

    Args:
        input_file: A text file that is not JSON.
        label_file: Its emotion codes if it is in DailyDialog's format, or None.
        reader_context: Recognizes column names, and counts dropped items.

    Returns:
        The dialogues.

    Raises:
        UserError: If the format is not recognized, or the file is one of two that must be read together.
    """
    sample_lines = list(itertools.islice(input_file.read_lines(), _SAMPLE_LINE_COUNT))
    lines = list(filter(None, map(str.strip, sample_lines)))
    if lines and is_whatsapp_line(lines[0]):
        return read_whatsapp_dialogues(input_file, reader_context)
    if has_parlai_fields(lines):
        return read_parlai_dialogues(input_file, reader_context)
    if has_numbered_exchanges(lines):
        return read_numbered_dialogues(input_file, reader_context)
    if not lines or has_dialogue_header(input_file, reader_context):
        return read_table_dialogues(input_file, reader_context)

    check_single_file(input_file)
    if CORNELL_DELIMITER in lines[0]:
        raise UserError(
            f"{input_file} is only a part of the Cornell movie corpus;"
            " set `data` to a directory that holds movie_conversations.txt and movie_lines.txt"
        )
    if any(END_OF_TURN in line for line in lines):
        return read_dailydialog(input_file, label_file, reader_context)
    if _is_majority(map(_SPEAKER_PREFIX.match, lines), lines):
        return read_transcript_dialogues(input_file, sample_lines, reader_context)
    if 2 * sum("\t" in line for line in lines) >= len(lines) and has_tab_separated_turns(input_file, reader_context):
        _check_turn_columns(input_file, lines)
        return read_tab_separated_dialogues(input_file)
    if _is_majority(map(_DELIMITER.search, lines), lines):
        return read_table_dialogues(input_file, reader_context)
    return read_transcript_dialogues(input_file, sample_lines, reader_context)


def _is_majority(matches: Iterator[re.Match[str] | None], lines: Sequence[str]) -> bool:
    return 2 * sum(map(bool, matches)) > len(lines)


def _check_turn_columns(input_file: InputFile, lines: Sequence[str]) -> None:
    """Rejects tab-separated lines whose first or last cells are speakers, labels or ids rather than turns."""
    rows = [line.split("\t") for line in lines if "\t" in line]
    distinct_row_count = len(set(map(tuple, rows)))
    if distinct_row_count < _MIN_COLUMN_LENGTH:
        return
    for position, cells in (("first", {row[0] for row in rows}), ("last", {row[-1] for row in rows})):
        are_names = 2 * len(cells) <= distinct_row_count and all(
            re.fullmatch(r"[\w-]{1,20}", cell, re.ASCII) for cell in cells
        )
        if are_names or all(map(str.isdecimal, cells)):
            raise UserError(
                f"{input_file} has no header, and its {position} column holds values such as {min(cells)!r} rather than"
                " turns; add a header row with context and response columns, or with dialogue and text columns"
            )
