"""Building a vocabulary with a lexicon that covers none of it."""

import pytest

from emojax.data.config import DataConfig
from emojax.data.corpus import FrozenPreprocessing
from emojax.data.corpus_cache import load_corpus
from emojax.data.summary import format_summary_lines
from emojax.errors import UserError
from emojax.runs.run_directory import RunDirectory
from tests.support import toy
from tests.support.files import write_file
from tests.support.paths import STORED_RUNS

COVERAGE_MESSAGE = "covers 0 of the vocabulary's 7 words"


@pytest.fixture
def data_path(tmp_path):
    """A corpus whose only frequent words are "a" and "b"."""
    records = [{"context": f"a {index}", "response": "b"} for index in range(20)]
    return toy.write_json_lines(tmp_path / "a.jsonl", records)


def test_summary_reports_default_lexicon_that_covers_no_vocabulary_word(data_path):
    summary = load_corpus(DataConfig(data=str(data_path))).summary
    assert any(COVERAGE_MESSAGE in line for line in format_summary_lines(summary))


def test_load_corpus_rejects_explicit_lexicon_that_covers_no_vocabulary_word(data_path, tmp_path):
    lexicon_path = write_file(tmp_path, "words.txt", "zork")
    with pytest.raises(UserError, match=COVERAGE_MESSAGE):
        load_corpus(DataConfig(data=str(data_path), lexicon=str(lexicon_path)))


def test_fine_tuning_a_keyword_model_keeps_its_words_and_builds_new_dictionaries(tmp_path):
    source = RunDirectory.read(STORED_RUNS / "keywords").vocabulary
    records = [
        record | {"response": f"{record['response']} {topic}"}
        for record, topic in zip(toy.generate_records(200, 0), ["violin", "canoe", "tulip", "attic"] * 50, strict=True)
    ]
    data_path = toy.write_json_lines(tmp_path / "a.jsonl", records)
    config = DataConfig(data=str(data_path), keywords=True, dictionary_topics=2)
    vocabulary = load_corpus(config, FrozenPreprocessing.for_fine_tuning(source)).vocabulary
    assert vocabulary.ids.keys() == source.ids.keys() | load_corpus(config).vocabulary.ids.keys()
    assert vocabulary.dictionaries.categories[vocabulary.ids["miss"]] == "sad"
