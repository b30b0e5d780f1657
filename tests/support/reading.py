"""Reads a corpus without cleaning it, for the tests of format detection and of the text formats."""

from pathlib import Path

from emojax.data.config import ReadingConfig
from emojax.data.data_source import resolve_data_source
from emojax.data.readers.fields import ReaderContext


def read_dialogues(path, **settings):
    """Returns the raw dialogues of the corpus `path`, and the nonzero counts of dropped items."""
    config = ReadingConfig(data=str(path), **settings)
    reader_context = ReaderContext(config.columns, config.where, config.reader_version)
    shards = [shard for shard in resolve_data_source(config) if shard.read]
    dialogues = [dialogue for shard in shards for dialogue in shard.read(reader_context)]
    return dialogues, +reader_context.dropped_counts


def get_texts(dialogues):
    """Returns the stripped text of each turn of each of `dialogues`."""
    return [[turn.text.strip() for turn in dialogue.turns] for dialogue in dialogues]


def read_texts(path, **settings):
    """Returns the stripped text of each turn of each dialogue in the corpus `path`."""
    dialogues, _ = read_dialogues(path, **settings)
    return get_texts(dialogues)


def write_files(directory: Path, contents_by_name):
    """Writes each text in `contents_by_name` to its relative path in `directory`, and returns `directory`."""
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content, encoding="utf-8")
    return directory
