"""Reads, writes and locks a run directory, which holds everything needed to resume a run or to generate with it.

docs/run-directory.md specifies the format.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from emojax.errors import UserError
from emojax.io.atomic_write import write_atomically
from emojax.io.input_files import read_json
from emojax.io.locking import acquire_lock
from emojax.io.storage import path_exists, read_with_retries, remove_file
from emojax.runs.corpus_statistics import CorpusStatistics
from emojax.runs.migrations import (
    FORMAT_1,
    FORMAT_2,
    FORMAT_3,
    migrate_format_1_corpus_metadata,
    migrate_format_1_settings,
    migrate_format_2_settings,
    migrate_format_3_settings,
)
from emojax.runs.model_source import SOURCE_DIGEST_KEY
from emojax.runs.run_files import read_vocabulary, translate_content_errors, write_json
from emojax.runs.schedule import Schedule
from emojax.runs.settings import Settings, read_settings
from emojax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

RUN_FORMAT = 4

RUN_FILE = "run.json"
SETTINGS_FILE = "settings.json"
VOCABULARY_FILE = "vocabulary.json"
STATISTICS_FILE = "guide.npz"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_DIRECTORY = "checkpoints"
TENSORBOARD_DIRECTORY = "tensorboard"
QUARANTINE_DIRECTORY = "damaged"

_WRITE_MARKER_FILE = ".begun"
"""Identifies a run directory until run.json is written, so that a crash before then does not block a restart."""
_RESERVED_NAMES = (
    SETTINGS_FILE,
    VOCABULARY_FILE,
    STATISTICS_FILE,
    CHECKPOINT_DIRECTORY,
    METRICS_FILE,
    TENSORBOARD_DIRECTORY,
)
"""The entries that a new run would overwrite."""
_FORMAT_KEY = "emojax_format"
_CORPUS_FIELD_NAMES_BY_KEY = {
    "emotions": "emotions",
    "labelled_by": "label_source",
    "short_reply": "short_reply_length",
    "fingerprint": "fingerprint",
    "source": "data_digest",
    "lexicon": "lexicon_digest",
}
"""The field of `CorpusMetadata` that each key of the `data` object of run.json stores."""


@dataclasses.dataclass(frozen=True)
class CorpusMetadata:
    """What a run stores about its corpus, besides the vocabulary.

    Attributes:
        emotions: The number of training examples with each label, in the order of the emotion ids.
        label_source: Where the labels came from: "data", "model", "lexicon" or "keywords".
        short_reply_length: The 25th percentile of the training replies' lengths, in tokens.
        fingerprint: A digest of the vocabulary and of the encoded training and validation examples.
        data_digest: A digest of the data's files.
        lexicon_digest: A digest of the lexicon's files, or None for a run of format 1.
    """

    emotions: dict[str, int]
    label_source: str
    short_reply_length: int
    fingerprint: str
    data_digest: str
    lexicon_digest: str | None

    def to_json(self) -> dict[str, Any]:
        """Returns the `data` object of run.json."""
        return {key: getattr(self, field_name) for key, field_name in _CORPUS_FIELD_NAMES_BY_KEY.items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Returns the metadata that `to_json` stored as `content`."""
        return cls(**{field_name: content[key] for key, field_name in _CORPUS_FIELD_NAMES_BY_KEY.items()})


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    """The content of a run directory's JSON files.

    Attributes:
        path: The local or GCS directory.
        settings: The content of settings.json.
        vocabulary: The content of vocabulary.json.
        data: The metadata of the training corpus.
        schedule: The training schedule.
        exported: Whether `export_model` wrote the directory, which then has no optimizer state to resume from.
        source_digest: The digest of the model's source in training, or None if the run has not recorded it.
    """

    path: Path
    settings: Settings
    vocabulary: Vocabulary
    data: CorpusMetadata
    schedule: Schedule
    exported: bool = False
    source_digest: str | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Returns the run in the directory `path`, migrated in memory to the current format.

        Raises:
            UserError: If `path` is not a run directory, has a newer format, or has an unreadable or invalid file.
        """
        run_json = _read_run_file(path)
        vocabulary = read_vocabulary(path / VOCABULARY_FILE)
        settings_json = _read_settings_file(path)
        if run_json[_FORMAT_KEY] == FORMAT_1:
            settings_json = migrate_format_1_settings(settings_json)
        if run_json[_FORMAT_KEY] in (FORMAT_1, FORMAT_2):
            settings_json = migrate_format_2_settings(settings_json)
        if run_json[_FORMAT_KEY] in (FORMAT_1, FORMAT_2, FORMAT_3):
            settings_json = migrate_format_3_settings(settings_json)
        with translate_content_errors(path / RUN_FILE):
            corpus_json = run_json["data"]
            if run_json[_FORMAT_KEY] == FORMAT_1:
                corpus_json = migrate_format_1_corpus_metadata(corpus_json)
            corpus_metadata = CorpusMetadata.from_json(corpus_json)
            schedule = Schedule.from_json(run_json["schedule"])
        return cls(
            path=path,
            settings=Settings.from_values(settings_json),
            vocabulary=vocabulary,
            data=corpus_metadata,
            schedule=schedule,
            exported=run_json.get("exported", False),
            source_digest=run_json.get(SOURCE_DIGEST_KEY),
        )

    def write(self) -> None:
        """Writes the JSON files, each atomically, and run.json last."""
        run_json = {
            _FORMAT_KEY: RUN_FORMAT,
            "data": self.data.to_json(),
            "schedule": self.schedule.to_json(),
            "exported": self.exported,
            SOURCE_DIGEST_KEY: self.source_digest,
        }
        write_atomically(self.path / _WRITE_MARKER_FILE, b"")
        write_json(self.path / VOCABULARY_FILE, self.vocabulary.to_json())
        write_json(self.path / SETTINGS_FILE, self.settings.to_json())
        write_json(self.path / RUN_FILE, run_json)
        remove_file(self.path / _WRITE_MARKER_FILE)

    def load_statistics(self) -> CorpusStatistics:
        """Returns the content of guide.npz. If the run has none, logs a warning and returns fallback statistics.

        Raises:
            UserError: If the file is unreadable or corrupt, or belongs to another vocabulary.
        """
        statistics_path = self.path / STATISTICS_FILE
        if path_exists(statistics_path):
            return self._read_statistics(statistics_path)
        log.warning(
            "Warning: %s is missing, so reranking and the automatic choice of an emotion are degraded."
            " To create it, run python -m emojax.train --workdir=%s",
            statistics_path,
            self.path,
        )
        return CorpusStatistics.from_vocabulary(self.vocabulary, len(self.data.emotions))

    def write_statistics(self, statistics: CorpusStatistics) -> None:
        """Writes `statistics` to guide.npz."""
        write_atomically(self.path / STATISTICS_FILE, statistics.to_bytes())

    def _read_statistics(self, statistics_path: Path) -> CorpusStatistics:
        content = read_with_retries(statistics_path, statistics_path.read_bytes)
        remedy = "restore it from a copy"
        if not self.exported:
            remedy += f", or delete it and recreate it with python -m emojax.train --workdir={self.path}"
        with translate_content_errors(statistics_path, remedy):
            statistics = CorpusStatistics.from_bytes(content)
            if len(statistics.content_mask) != len(self.vocabulary):
                word_count = len(statistics.content_mask)
                raise ValueError(f"it has {word_count} words, but {VOCABULARY_FILE} has {len(self.vocabulary)}")
        return statistics


def read_saved_settings(path: Path) -> Settings | None:
    """Returns the settings that a trainer has saved in the directory `path`, or None if none has."""
    if path_exists(path / RUN_FILE):
        return RunDirectory.read(path).settings
    if path_exists(path / _WRITE_MARKER_FILE) and path_exists(path / SETTINGS_FILE):
        return Settings.from_values(_read_settings_file(path))
    return None


@contextlib.contextmanager
def save_initial_settings(path: Path, settings: Settings) -> Iterator[None]:
    """Saves `settings` in the locked directory `path` if it has none, so that they survive a kill during the block.

    If the block raises a `UserError`, the settings are invalid, so they are removed again.
    """
    if path_exists(path / SETTINGS_FILE):
        yield
        return
    write_atomically(path / _WRITE_MARKER_FILE, b"")
    write_json(path / SETTINGS_FILE, settings.to_json())
    try:
        yield
    except UserError:
        remove_file(path / SETTINGS_FILE)
        raise


def lock_run_directory(path: Path) -> contextlib.AbstractContextManager[object]:
    """Locks a directory against other trainers, creating it if necessary.

    Args:
        path: A run directory, or a directory in which a new run would overwrite nothing.

    Returns:
        A context manager that holds the lock.

    Raises:
        UserError: If `path` is neither, or another process holds its lock.
    """
    if path_exists(path / RUN_FILE):
        RunDirectory.read(path)  # raises if another program or a newer release wrote the file
    elif not path_exists(path / _WRITE_MARKER_FILE):
        for name in _RESERVED_NAMES:
            if path_exists(path / name):
                raise UserError(
                    f"{path} is not a run directory, but contains {name}; move that, or choose another `workdir`"
                )
    return acquire_lock(path)


def _read_run_file(run_path: Path) -> dict[str, Any]:
    """Returns the content of run.json in the directory `run_path`, after validating its format version."""
    file_path = run_path / RUN_FILE
    if not path_exists(file_path):
        raise UserError(
            f"{run_path} is not a run directory: it has no {RUN_FILE}; create a run with python -m emojax.train"
        )
    content = read_with_retries(file_path, lambda: read_json(file_path))
    if not isinstance(content, dict) or _FORMAT_KEY not in content:
        raise UserError(f"{file_path} was not written by emojax", hint="choose another `workdir`")
    if content[_FORMAT_KEY] not in (FORMAT_1, FORMAT_2, FORMAT_3, RUN_FORMAT):
        raise UserError(
            f"{run_path} has format {content[_FORMAT_KEY]}, but this release reads formats up to {RUN_FORMAT};"
            " upgrade emojax"
        )
    return content


def _read_settings_file(run_path: Path) -> dict[str, Any]:
    file_path = run_path / SETTINGS_FILE
    return read_with_retries(file_path, lambda: read_settings(file_path))
