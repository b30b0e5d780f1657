"""The cache of prepared corpora. Each corpus is prepared once, and its arrays are memory-mapped from then on."""

import dataclasses
import hashlib
import json
import logging
from pathlib import Path

import numpy as np

from emojax.data.config import DataConfig
from emojax.data.corpus import Corpus, FrozenPreprocessing, prepare_corpus
from emojax.data.data_source import hash_shards, resolve_config_paths, resolve_data_source
from emojax.data.examples import Examples
from emojax.data.labeling.bundled_classifier import CLASSIFIER_WEIGHTS_PATH
from emojax.io.atomic_write import create_atomically
from emojax.io.cache import get_cache_directory, open_corpus_cache
from emojax.io.input_files import hash_files
from emojax.io.locking import acquire_file_lock
from emojax.text.backbone.files import read_backbone_definition
from emojax.text.lexicon import list_lexicon_files
from emojax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_EXAMPLE_FIELDS = ("train", "valid")
"""The fields of `Corpus` that are saved as arrays. All others are saved in `_METADATA_FILE`."""
_METADATA_FILE = "metadata.json"
_ENTRY_NAME_LENGTH = 32


def load_corpus(config: DataConfig, frozen: FrozenPreprocessing | None = None) -> Corpus:
    """Returns a prepared corpus, from the cache if its files, settings and preparation code are unchanged.

    Args:
        config: The data settings.
        frozen: The preprocessing of a resumed run, so that later releases produce the same examples for it.

    Returns:
        The corpus, with memory-mapped example arrays.
    """
    shards = resolve_data_source(config)
    data_digest = hash_shards(shards)
    lexicon_digest = hash_files(dict.fromkeys(file.path for file in list_lexicon_files(config.lexicon)))
    cache_key = [
        vars(resolve_config_paths(config)),
        data_digest,
        lexicon_digest,
        hash_files(list_preparation_sources()),
        [(Path(shard.name).name, shard.split) for shard in shards],
    ]
    if config.backbone and not frozen:  # a saved run has the backbone's vocabulary, and needs none of its files
        cache_key.append(read_backbone_definition(config.backbone).compute_digest())
    entry_directory = _get_entry_directory(cache_key)

    if frozen:
        # A resumed run needs its own entry only if fresh preparation would not reproduce its preprocessing.
        if entry_directory.exists():
            corpus = _read_entry(entry_directory)
            if corpus.frozen_preprocessing == frozen:
                return corpus
        entry_directory = _get_entry_directory([*cache_key, frozen.vocabulary.to_json(), frozen.label_source])

    if not entry_directory.exists():
        with open_corpus_cache():
            lock = acquire_file_lock(entry_directory.with_suffix(".lock"))
        with lock:  # one of several concurrent jobs prepares the corpus, and the others wait for it
            if not entry_directory.exists():
                log.info("Preparing %s", config.data)
                corpus = prepare_corpus(shards, config, frozen, data_digest, lexicon_digest)
                _write_entry_atomically(corpus, entry_directory)
    return _read_entry(entry_directory)


def list_preparation_sources() -> list[Path]:
    """Returns the package's files that can affect a prepared corpus. Their digest is part of the cache key."""
    package_directory = Path(__file__).parents[1]
    modules = [path for package in ("data", "text", "io") for path in (package_directory / package).rglob("*.py")]
    return sorted([*modules, package_directory / "config.py", CLASSIFIER_WEIGHTS_PATH])


def _get_entry_directory(cache_key: object) -> Path:
    digest = hashlib.sha256(json.dumps(cache_key).encode()).hexdigest()
    return get_cache_directory() / "corpora" / digest[:_ENTRY_NAME_LENGTH]


def _get_array_path(directory: Path, split: str, field_name: str) -> Path:
    return directory / f"{split}.{field_name}.npy"


def _write_entry_atomically(corpus: Corpus, entry_directory: Path) -> None:
    with open_corpus_cache():
        try:
            with create_atomically(entry_directory) as temporary_directory:
                temporary_directory.mkdir(mode=0o700)  # the entry holds the corpus's text
                _write_entry(corpus, temporary_directory)
        except OSError:
            if not entry_directory.exists():  # otherwise another process has written the same entry
                raise


def _write_entry(corpus: Corpus, directory: Path) -> None:
    metadata = {name: value for name, value in vars(corpus).items() if name not in _EXAMPLE_FIELDS}
    metadata["vocabulary"] = corpus.vocabulary.to_json()
    (directory / _METADATA_FILE).write_text(json.dumps(metadata))
    for split in _EXAMPLE_FIELDS:
        for field_name, values in vars(getattr(corpus, split)).items():
            np.save(_get_array_path(directory, split, field_name), values)


def _read_entry(directory: Path) -> Corpus:
    fields = json.loads((directory / _METADATA_FILE).read_text())
    fields["vocabulary"] = Vocabulary.from_json(fields["vocabulary"])
    for split in _EXAMPLE_FIELDS:
        paths = [_get_array_path(directory, split, field.name) for field in dataclasses.fields(Examples)]
        fields[split] = Examples(*(np.asarray(np.load(path, mmap_mode="r")) for path in paths))
    return Corpus(**fields)
