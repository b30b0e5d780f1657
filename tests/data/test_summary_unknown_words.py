"""The corpus summary's warning about text that the vocabulary does not cover."""

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.summary import format_summary_lines
from tests.support import toy


def test_summary_reports_unknown_token_fraction_when_most_words_are_unique(tmp_path):
    records = [
        {"context": [f"w{index}q{letter}" for letter in "abcdefghijklmnopqrs"], "response": "ok", "emotion": "x"}
        for index in range(40)
    ]
    corpus = load_corpus(DataConfig(data=str(toy.write_json_lines(tmp_path / "a.jsonl", records))))
    assert any("95.0% of the training text is unknown" in line for line in format_summary_lines(corpus.summary))
