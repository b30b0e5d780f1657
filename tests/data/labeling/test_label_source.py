"""Selecting the source of a corpus's labels, and renaming them."""

import pytest

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.errors import UserError
from tests.support import toy
from tests.support.files import write_file


@pytest.fixture
def german_data(tmp_path):
    """The path of an unlabeled German corpus, as a string."""
    replies = ["Das freut mich sehr", "Das ist traurig", "Ich bin not traurig", "Morgen kommt der Zug"]
    records = [{"context": f"Frage {index}", "response": replies[index % 4]} for index in range(80)]
    return str(toy.write_json_lines(tmp_path / "a.jsonl", records))


@pytest.mark.parametrize(
    ("settings", "expected_labels"),
    [
        ({}, ["7", "sehr froh", "悲"]),
        ({"label_map": "7=,Sehr froh=joy"}, ["joy", "悲"]),
        ({"labels": "model", "label_map": "sad=sad,*=other"}, ["other", "sad"]),
    ],
)
def test_load_corpus_keeps_renames_or_replaces_labels_of_any_name(tmp_path, settings, expected_labels):
    new_labels = {"anger": 7, "happy": "Sehr Froh", "sad": "悲"}
    records = [record | {"emotion": new_labels[record["emotion"]]} for record in toy.generate_records(60, seed=0)]
    path = toy.write_json_lines(tmp_path / "a.jsonl", records)
    assert list(load_corpus(DataConfig(data=str(path), **settings)).emotions) == expected_labels


def test_load_corpus_rejects_unlabeled_non_english_data_and_names_the_remedies(german_data):
    with pytest.raises(UserError, match=r"not in English.*`lexicon`.*emojax\.label"):
        load_corpus(DataConfig(data=german_data))


def test_load_corpus_rejects_labeling_by_lexicon_without_emotions(german_data, tmp_path):
    lexicon_path = write_file(tmp_path, "list.txt", "freut\ntraurig")
    with pytest.raises(UserError, match="gives each word's emotion"):
        load_corpus(DataConfig(data=german_data, lexicon=str(lexicon_path)))


def test_load_corpus_labels_non_english_data_by_lexicon(german_data, tmp_path):
    lexicon_path = write_file(tmp_path, "table.txt", "freut\thappy\ntraurig\tsad")
    corpus = load_corpus(DataConfig(data=german_data, lexicon=str(lexicon_path)))
    assert corpus.label_source == "lexicon"
    assert corpus.summary["emotions"] == {"happy": 20, "other": 40, "sad": 20}
