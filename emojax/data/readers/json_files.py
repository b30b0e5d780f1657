"""Reading JSON Lines files and JSON documents of dialogues, of prompts, or of another system's replies."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.chat_exports import find_chats, is_slack_metadata, read_chat_dialogues
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_documents import (
    find_split_keys,
    is_json_lines,
    read_document,
    read_values,
    split_document,
)
from emojax.data.readers.json_fields import extract_fields
from emojax.data.readers.json_values import LocatedValue, get_optional_name, get_text_field
from emojax.data.readers.records import parse_context, parse_records
from emojax.data.readers.rows import is_row_record, read_row_dialogues
from emojax.data.readers.version_1_records import is_version_1_row, read_version_1_rows
from emojax.io.input_files import InputFile, add_error_location
from emojax.io.table_reader import normalize_column_name

PROMPT_OPTION_KEYS = ("emotion", "emotion_keyword", "topic_keyword", "trigger")
"""The optional JSON keys of a prompt. Users' input files depend on these spellings."""


class Prompt(NamedTuple):
    """One input record of `python -m emojax.generate`.

    Attributes:
        location: The record's file and line, for messages.
        turns: The context to reply to.
        emotion: The target emotion.
        emotion_keyword: The emotion keyword, for a keyword model.
        topic_keyword: The topic keyword, for a keyword model.
        trigger: A word that the reply must contain.
    """

    location: str
    turns: tuple[Turn, ...]
    emotion: str | None
    emotion_keyword: str | None
    topic_keyword: str | None
    trigger: str | None


class ExternalReply(NamedTuple):
    """A reply that another system generated.

    Attributes:
        location: The record's file and line, for messages.
        text: The reply.
        emotion: The reply's target emotion, if the record names one.
        context: The text of each context turn. It is empty if the record has no context.
    """

    location: str
    text: str
    emotion: str | None
    context: list[str]


def read_json_dialogues(input_file: InputFile, reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Reads a corpus in JSON or JSON Lines.

    Args:
        input_file: A chat application's export, or a file whose records are dialogues, context-response pairs or
            single messages. A document may have a list of records for each split.
        reader_context: Matches the keys to fields, and counts dropped items.

    Yields:
        The dialogues.
    """
    if reader_context.version == 1 or is_json_lines(input_file):  # version 1 finds only records in a document
        yield from _parse_values(read_values(input_file), reader_context)
        return
    document = read_document(input_file)
    if (chats := find_chats(document, input_file)) is not None:
        yield from read_chat_dialogues(chats, input_file, reader_context)
    elif splits_by_key := find_split_keys(document):
        reader_context.record_columns(document.keys() - splits_by_key.keys(), {})
        for key, split in splits_by_key.items():
            dialogues = _parse_values(split_document(document[key], f"{input_file}, {key}"), reader_context)
            yield from (dialogue._replace(split=split) for dialogue in dialogues)
    elif not is_slack_metadata(document, input_file, reader_context):
        yield from _parse_values(split_document(document, str(input_file)), reader_context)


def read_prompts(path: Path) -> Iterator[Prompt]:
    """Yields a prompt for each record at `path`, from its `context` or all of its `turns`. A `response` is ignored."""
    reader_context = ReaderContext()
    for location, value in read_values(InputFile.from_path(path), allow_blank_lines=False):
        with add_error_location(location):
            yield _parse_prompt(location, value, reader_context)


def read_external_replies(path: Path) -> Iterator[ExternalReply]:
    """Yields the `response` of each record at `path`, or each line of a .txt file, including inner blank lines."""
    input_file = InputFile.from_path(path)
    if input_file.normalized_name.suffix == ".txt":
        lines = "".join(input_file.read_lines()).rstrip().split("\n")
        for line_number, line in enumerate(lines, 1):
            yield ExternalReply(f"{input_file}, line {line_number}", line, emotion=None, context=[])
        return
    reader_context = ReaderContext()
    for location, value in read_values(input_file):
        with add_error_location(location):
            yield _parse_external_reply(location, value, reader_context)


def _parse_prompt(location: str, value: Any, reader_context: ReaderContext) -> Prompt:
    fields = extract_fields(value, reader_context)
    turns = parse_context(fields, value, reader_context)
    items_by_normalized_key = {normalize_column_name(key): item for key, item in value.items()}
    options = {key: items_by_normalized_key.get(normalize_column_name(key)) for key in PROMPT_OPTION_KEYS}
    options |= fields  # the emotion may be under one of its aliases
    emotion, emotion_keyword, topic_keyword, trigger = (get_optional_name(options, key) for key in PROMPT_OPTION_KEYS)
    return Prompt(location, turns, emotion, emotion_keyword, topic_keyword, trigger)


def _parse_external_reply(location: str, value: Any, reader_context: ReaderContext) -> ExternalReply:
    fields = extract_fields(value, reader_context)
    context_turns = parse_context(fields, value, reader_context) if "context" in fields else ()
    return ExternalReply(
        location=location,
        text=get_text_field(fields, "response"),
        emotion=get_optional_name(fields, "emotion"),
        context=[turn.text for turn in context_turns],
    )


def _parse_values(located_values: Iterator[LocatedValue], reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Returns the dialogues in records that are all single messages if the first one is."""
    first_located_value = next(located_values, None)
    if first_located_value is None:
        return iter(())
    _, first_value = first_located_value
    located_values = itertools.chain([first_located_value], located_values)
    if isinstance(first_value, dict):
        if reader_context.version == 1 and is_version_1_row(first_value, reader_context):
            return read_version_1_rows(located_values, reader_context)
        if reader_context.version > 1 and is_row_record(first_value, reader_context):
            return read_row_dialogues(located_values, reader_context)
    return parse_records(located_values, reader_context)
