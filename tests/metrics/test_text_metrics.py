"""Repetition detection. tests/evaluation/test_scorer.py covers the other text metrics through `Scorer`."""

import pytest

from emojax.metrics.text_metrics import has_repetition
from emojax.text.tokenizer import tokenize


@pytest.mark.parametrize(
    ("text", "expected"),
    [("i do not i do not", True), ("no , no ; no ! no", True), ("yes . no . so . well .", False)],
)
def test_has_repetition_detects_repeated_trigrams_and_words_but_not_punctuation(text, expected):
    assert has_repetition(tokenize(text)) is expected
