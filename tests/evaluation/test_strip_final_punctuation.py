"""The replies on which `direction_unmarked` scores E-SCBA's direction selector."""

import numpy as np

from emojax.data.examples import Batch
from emojax.evaluation.keyword_metrics import strip_final_punctuation
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS, UNKNOWN, Vocabulary


def test_strip_final_punctuation_keeps_inner_punctuation_and_unknown_words():
    vocabulary = Vocabulary((*SPECIAL_TOKENS, "a", ".", "!"), 0)
    word = vocabulary.ids["a"]
    period = vocabulary.ids["."]
    exclamation = vocabulary.ids["!"]
    copied_word = len(vocabulary) + 1
    replies = [
        [word, period, word, period, exclamation, END],
        [word, UNKNOWN, END, PAD, PAD, PAD],
        [word, copied_word, exclamation, END, PAD, PAD],
        [PAD] * 6,
    ]
    actual = strip_final_punctuation(Batch(None, np.array(replies), None, None), vocabulary)
    assert actual.reply.tolist() == [
        [word, period, word, END, PAD, PAD],
        [word, UNKNOWN, END, PAD, PAD, PAD],
        [word, copied_word, END, PAD, PAD, PAD],
        [PAD] * 6,
    ]
