"""Reading the Cornell Movie-Dialogs Corpus, in which one file lists the ids of lines that another file holds."""

import re
from collections.abc import Iterator, Sequence

from emojax.data.dialogue import Dialogue, Turn
from emojax.errors import UserError
from emojax.io.input_files import InputFile

CORNELL_DELIMITER = "+++$+++"

_FORMATTING_TAG = re.compile(r"</?[biu]>", re.IGNORECASE)


def find_cornell_files(input_files: Sequence[InputFile]) -> dict[InputFile, InputFile]:
    """Returns the `movie_lines.txt` next to each `movie_conversations.txt` in `input_files`."""
    line_files = {file.name.parent: file for file in input_files if file.normalized_name.name == "movie_lines.txt"}
    return {
        file: line_files[file.name.parent]
        for file in input_files
        if file.normalized_name.name == "movie_conversations.txt" and file.name.parent in line_files
    }


def read_cornell_dialogues(conversation_file: InputFile, line_file: InputFile) -> Iterator[Dialogue]:
    """Yields the dialogues that `conversation_file` lists. A line id that `line_file` lacks raises `UserError`."""
    turns_by_id = {
        line_id: Turn.from_raw(_FORMATTING_TAG.sub("", text), speaker=character_name or character_id)
        for _, (line_id, character_id, _, character_name, text) in _read_rows(line_file, cell_count=5)
    }
    for location, cells in _read_rows(conversation_file, cell_count=4):
        line_ids = re.findall(r"\w+", cells[-1])
        if missing_ids := [line_id for line_id in line_ids if line_id not in turns_by_id]:
            raise UserError(f"{location}: {line_file} has no line with the id {missing_ids[0]}")
        yield Dialogue(tuple(turns_by_id[line_id] for line_id in line_ids))


def _read_rows(input_file: InputFile, cell_count: int) -> Iterator[tuple[str, list[str]]]:
    for line_number, line in input_file.read_numbered_lines():
        location = f"{input_file}, line {line_number}"
        cells = [cell.strip() for cell in line.split(CORNELL_DELIMITER)]
        if len(cells) != cell_count:
            raise UserError(f"{location}: expected {cell_count} cells between {CORNELL_DELIMITER}, found {len(cells)}")
        yield location, cells
