"""Resolves the `data` setting: a path, a named corpus, or a data set of TensorFlow Datasets (TFDS)."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from emojax.data.config import CHITCHAT, ReadingConfig
from emojax.data.readers.chitchat import get_chitchat_path, read_chitchat
from emojax.data.readers.format_detection import CorpusShard, detect_shards
from emojax.errors import UserError
from emojax.io.cache import get_cache_directory
from emojax.io.input_files import hash_files, is_stream, list_input_files
from emojax.io.paths import resolve_parent_directory
from emojax.text.lexicon import INDUCED

NAMED_CORPORA = ("empathetic_dialogues", "topical_chat", "dailydialog", "meld")
"""The corpora that are downloaded through TFDS builders of this package."""
TFDS_PREFIX = "tfds:"


def resolve_config_paths[Config: ReadingConfig](config: Config) -> Config:
    """Returns `config` with absolute paths, so that it names the same files from any working directory."""
    absolute_paths: dict[str, Any] = {"data": [_resolve_corpus_name(name) for name in config.corpus_names]}
    if config.lexicon and config.lexicon != INDUCED:
        absolute_paths["lexicon"] = resolve_parent_directory(config.lexicon)
    if config.downloads:
        absolute_paths["downloads"] = resolve_parent_directory(config.downloads)
    return dataclasses.replace(config, **absolute_paths)


def resolve_data_source(config: ReadingConfig) -> list[CorpusShard]:
    """Returns the shards of each corpus that `config.data` names, after downloading it if necessary.

    Raises:
        UserError: If a corpus is named twice, is neither an existing path nor a known name, or is a pipe.
    """
    resolved_names = [_resolve_corpus_name(name) for name in config.corpus_names]
    for name, resolved_name in zip(config.corpus_names, resolved_names, strict=True):
        if resolved_names.count(resolved_name) > 1:
            raise UserError(f"`data` names {name} more than once")
    return [shard._replace(corpus_name=name) for name in config.corpus_names for shard in _resolve_corpus(name, config)]


def hash_shards(shards: Sequence[CorpusShard]) -> str:
    """Returns a digest of the files of `shards`. A file that several shards share, such as an archive, counts once."""
    return hash_files(dict.fromkeys(path for shard in shards for path in shard.files))


def _resolve_corpus(name: str, config: ReadingConfig) -> list[CorpusShard]:
    """Returns the shards of `name`, which is one item of `config.data`."""
    if name == CHITCHAT:
        chitchat_path = get_chitchat_path()
        return [CorpusShard(CHITCHAT, None, (chitchat_path,), lambda _: read_chitchat(chitchat_path))]

    if not _is_local_path(name):
        from emojax.data.readers.tfds_builders import load_tfds_shards  # TFDS takes seconds to import

        tfds_directory = Path(os.environ.get("TFDS_DATA_DIR") or get_cache_directory() / "tfds")
        return load_tfds_shards(name.removeprefix(TFDS_PREFIX), config.downloads, tfds_directory)

    path = Path(name)
    if _is_stream_or_device(name):
        raise UserError(
            f"`data`={name} is a pipe or a device, but a corpus is hashed, and is read again when a run resumes;"
            " save it to a file"
        )
    if not name or not (path.is_file() or path.is_dir()):
        known_names = ", ".join((CHITCHAT, *NAMED_CORPORA, f"{TFDS_PREFIX}NAME"))
        hint = "commas do not separate corpora, so give `data` once for each" if "," in name else ""
        raise UserError(f"`data`={name} is not a file, a directory or a named corpus ({known_names})", hint=hint)
    input_files = list_input_files(path, config.encoding, is_legacy_detection=config.reader_version == 1)
    return detect_shards(input_files, name, config.reader_version)


def _resolve_corpus_name(name: str) -> str:
    """Returns `name` as an absolute path if it denotes a file or a directory, and otherwise unchanged."""
    if name and _is_local_path(name) and not _is_stream_or_device(name):
        return resolve_parent_directory(name)
    return name


def _is_stream_or_device(data: str) -> bool:
    """Returns whether `data` is standard input, a pipe or a device."""
    path = Path(data)
    return is_stream(path) or path.is_char_device() or path.is_socket()


def _is_local_path(data: str) -> bool:
    """Returns whether `data` is a path. An existing path takes precedence over a downloadable corpus of that name."""
    if data == CHITCHAT or data.startswith(TFDS_PREFIX):
        return False
    return data not in NAMED_CORPORA or Path(data).exists()
