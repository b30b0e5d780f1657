"""Small conversations, and builders of the file formats in which users save them."""

import csv
import io
import tarfile
import zipfile

import openpyxl

from emojax.data.config import ReadingConfig
from emojax.data.data_source import resolve_data_source
from emojax.data.readers.fields import ReaderContext

CONVERSATIONS = [
    [("ann", "Hi, Zoë; it\u2019s me", "happy"), ("bob", '"Go away", she said', "anger")],
    [("ann", "Two\nlines", "sad"), ("bob", "42", "other"), ("ann", "NA", "like")],
]
"""Conversations of (speaker, text, emotion) turns, with texts that a careless parser would corrupt."""
HEADER = ["Dialogue_ID", "Utterance_ID", "Speaker", "Utterance", "Emotion"]
"""The column names of the rows from `build_turn_rows`."""


def read_turns(path, **settings):
    """Reads the corpus `path` with `ReadingConfig` `settings`, and returns it in the form of `CONVERSATIONS`."""
    config = ReadingConfig(data=str(path), **settings)
    reader_context = ReaderContext(config.columns)
    shards = [shard for shard in resolve_data_source(config) if shard.read]
    dialogues = [dialogue for shard in shards for dialogue in shard.read(reader_context)]
    reader_context.check_columns(config.data)
    return [[(turn.speaker, turn.text.strip(), turn.emotion) for turn in dialogue.turns] for dialogue in dialogues]


def read_texts_and_emotions(path):
    """Returns the (text, emotion) of each turn of each dialogue in the corpus `path`."""
    return [[(text, emotion) for _, text, emotion in turns] for turns in read_turns(path)]


def write_file(directory, name, content):
    """Writes `content`, as bytes or as UTF-8 text, to the file `name` in `directory`, and returns its path."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def rewrite_csv(path, transform_rows):
    """Replaces the rows below the header in `path` with `transform_rows(rows)`, and returns the original rows."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *transform_rows(rows)])
    return rows


def build_turn_rows(conversations=CONVERSATIONS):
    """Returns one row with the columns of `HEADER` for each turn of `conversations`."""
    return [
        [dialogue_index, turn_index, *turn]
        for dialogue_index, turns in enumerate(conversations)
        for turn_index, turn in enumerate(turns)
    ]


def format_csv(rows, **dialect):
    """Returns `rows` as CSV text. `dialect` holds options of `csv.writer`."""
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def build_workbook(rows):
    """Returns the bytes of an xlsx workbook with `rows` in its only worksheet."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def build_zip(members):
    """Returns the bytes of a zip archive of `members`, which maps names to text or bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(members):
    """Returns the bytes of a gzip-compressed tar archive of `members`, which maps names to bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
