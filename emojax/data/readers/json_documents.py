"""Parsing a file as JSON Lines or as one JSON document, and finding the records in a document."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from emojax.data.readers.json_values import LocatedValue
from emojax.data.readers.split_names import infer_split
from emojax.errors import UserError
from emojax.io.input_files import MAX_LINE_LENGTH, InputFile

MAX_DOCUMENT_LENGTH = 2**30
"""The limit on the characters of a JSON document, which is parsed in memory. JSON Lines files are streamed."""


def read_values(input_file: InputFile, allow_blank_lines: bool = True) -> Iterator[LocatedValue]:
    """Yields each record of a JSON Lines file or of a JSON document. See `read_json_lines` for `allow_blank_lines`."""
    if is_json_lines(input_file):
        return read_json_lines(input_file, allow_blank_lines)
    return split_document(read_document(input_file), str(input_file))


def read_json_lines(input_file: InputFile, allow_blank_lines: bool = True) -> Iterator[LocatedValue]:
    """Yields the value on each line. Unless `allow_blank_lines`, a blank line before a value raises `UserError`."""
    file_name = str(input_file)
    for record_number, (line_number, line) in enumerate(input_file.read_numbered_lines(), 1):
        if not allow_blank_lines and line_number != record_number:
            raise UserError(
                f"{file_name}, line {record_number}: the line is blank, so the output lines would not correspond to"
                " the input lines; remove it"
            )
        yield f"{file_name}, line {line_number}", _parse_json(line, input_file, line_number)


def read_document(input_file: InputFile) -> Any:
    """Returns the single JSON value in `input_file`, or an empty list if the file is blank."""
    with input_file.open_text() as file:
        text = file.read(MAX_DOCUMENT_LENGTH)
    if len(text) == MAX_DOCUMENT_LENGTH:
        raise UserError(
            f"{input_file} exceeds the limit of {MAX_DOCUMENT_LENGTH:,} characters for one JSON value; use JSON Lines"
        )
    return _parse_json(text, input_file, first_line_number=1) if text.strip() else []


def find_split_keys(document: Any) -> dict[str, str]:
    """Returns the split that each key of `document` denotes, or an empty dict unless it is an object of splits."""
    if not isinstance(document, dict):
        return {}
    keys = [key for key, value in document.items() if isinstance(value, list | dict)]
    splits_by_key = {key: split for key in keys if (split := infer_split(key))}
    # Keys such as train_0 and train_1 are the ids of dialogues.
    split_names = {key for key in splits_by_key if not any(map(str.isdecimal, key))}
    has_train_split = any(splits_by_key[key] == "train" for key in split_names)
    return splits_by_key if has_train_split or (keys and len(split_names) == len(keys)) else {}


def split_document(document: Any, document_name: str) -> Iterator[LocatedValue]:
    """Yields the records that `document` contains, or `document` itself if it is a single record."""
    keyed_records: Iterable[tuple[object, Any]]
    match document:
        case [dict() | list(), *_] | []:
            keyed_records = enumerate(document, 1)
        case dict() if document and all(isinstance(value, dict) for value in document.values()):  # Topical-Chat
            keyed_records = ((key, {"id": key} | record) for key, record in document.items())
        case {"train": list()}:
            raise UserError(f"{document_name} contains several splits; save each as a separate file in one directory")
        case {"data": list(records)} | {"dialogues": list(records)}:
            keyed_records = enumerate(records, 1)
        case {"episodes": [{"scenes": list()}, *_] as episodes}:  # EmoryNLP
            keyed_records = enumerate(_list_scenes(episodes, document_name), 1)
        case _:
            yield f"{document_name}, line 1", document
            return
    for key, record in keyed_records:
        yield f"{document_name}, item {key}", record


def is_json_lines(input_file: InputFile) -> bool:
    """Returns whether the first line that is not blank is a complete JSON value, and more text follows it.

    The suffix is not reliable: .json and .jsonl are each used for both formats.
    """
    with input_file.open_text() as file:
        lines = filter(str.strip, iter(lambda: file.readline(MAX_LINE_LENGTH), ""))
        try:
            json.loads(next(lines, "").strip())
        except (ValueError, RecursionError):
            return False
        return next(lines, None) is not None


def _list_scenes(episodes: list[Any], document_name: str) -> Iterator[Any]:
    for episode_number, episode in enumerate(episodes, 1):
        match episode:
            case {"scenes": list(scenes)}:
                yield from scenes
            case _:
                raise UserError(f'{document_name}, episode {episode_number}: expected an object with "scenes"')


def _parse_json(text: str, input_file: InputFile, first_line_number: int) -> Any:
    """Returns the JSON value in `text`, which begins at line `first_line_number` of `input_file`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        reason = f"{error.msg}, column {error.colno}"
    except (RecursionError, ValueError):
        line_number = first_line_number
        reason = "nested too deeply, or a number has too many digits"
    raise UserError(f"{input_file}, line {line_number}: not valid JSON ({reason})")
