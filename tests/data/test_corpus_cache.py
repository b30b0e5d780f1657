"""The cache of prepared corpora, and what invalidates it."""

import ast
import dataclasses
from pathlib import Path

import numpy as np

import emojax
from emojax.data import corpus_cache
from emojax.data.config import DataConfig
from emojax.data.corpus_cache import list_preparation_sources, load_corpus
from tests.support import toy

PACKAGE_DIRECTORY = Path(emojax.__file__).parent


def test_load_corpus_prepares_edited_file_again_and_labels_unlabeled_data_by_model(tmp_path):
    path = tmp_path / "a.jsonl"
    config = DataConfig(data=str(path))
    records = list(toy.generate_records(60, seed=0))

    toy.write_json_lines(path, [record | {"emotion": "x"} for record in records])
    corpus = load_corpus(config)
    assert list(corpus.emotions) == ["x"]
    assert corpus.label_source == "data"

    toy.write_json_lines(path, [record | {"emotion": None} for record in records])
    corpus = load_corpus(config)
    assert list(corpus.emotions) == ["anger", "happy", "sad"]
    assert corpus.label_source == "model"


def test_load_corpus_prepares_again_when_lexicon_or_setting_changes(toy_data, tmp_path):
    lexicon_path = tmp_path / "words.txt"
    config = DataConfig(data=str(toy_data), lexicon=str(lexicon_path))
    for word in ("hate", "glad"):
        lexicon_path.write_text(word)
        assert load_corpus(config).vocabulary.words[-1] == word
    assert len(load_corpus(dataclasses.replace(config, vocab_size=40)).vocabulary) == 40


def test_load_corpus_memory_maps_the_examples(toy_data):
    assert isinstance(load_corpus(DataConfig(data=str(toy_data))).train.token_ids.base, np.memmap)


def list_imported_modules(path):
    """Returns the files of the emojax modules that `path` imports, including inside functions."""
    module_names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            module_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this function does not resolve"
            module_names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]

    base_paths = [PACKAGE_DIRECTORY.parent / name.replace(".", "/") for name in module_names]
    candidates = [path for base in base_paths for path in (base.with_suffix(".py"), base / "__init__.py")]
    return [path for path in candidates if path.is_relative_to(PACKAGE_DIRECTORY) and path.is_file()]


def test_list_preparation_sources_includes_every_module_that_preparation_imports():
    imported_paths = set()
    pending_paths = [Path(corpus_cache.__file__)]
    while pending_paths:
        path = pending_paths.pop()
        if path not in imported_paths:
            imported_paths.add(path)
            pending_paths += list_imported_modules(path)

    assert PACKAGE_DIRECTORY / "text" / "tokenizer.py" in imported_paths  # an indirect import
    assert imported_paths - set(list_preparation_sources()) == {PACKAGE_DIRECTORY / "errors.py"}
