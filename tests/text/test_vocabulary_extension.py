"""The vocabulary of a fine-tuned run."""

import itertools

from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary, WordCounts, build_vocabulary, count_words
from emojax.text.vocabulary_extension import extend_vocabulary

SOURCE = Vocabulary((*SPECIAL_TOKENS, "the", "Paris", "fine", "glad"), emotion_word_count=1)


def make_word_counts(counts):
    return WordCounts(counts, {word: word for word in counts})


def test_extend_vocabulary_keeps_source_words_and_adds_frequent_new_words():
    word_counts = make_word_counts({"refund": 9, "paris": 8, "upset": 7, "fine": 6, "rare": 2})
    vocab_size = len(SPECIAL_TOKENS) + 4
    vocabulary = extend_vocabulary(SOURCE, word_counts, vocab_size, {"upset", "fine"}, reclassify_words=False)
    assert vocabulary == Vocabulary((*SPECIAL_TOKENS, "refund", "Paris", "fine", "the", "upset", "glad"), 2)

    vocabulary = extend_vocabulary(SOURCE, word_counts, vocab_size, {"upset", "fine", "the"}, reclassify_words=True)
    assert vocabulary == Vocabulary((*SPECIAL_TOKENS, "refund", "Paris", "the", "upset", "fine", "glad"), 3)


def test_extend_vocabulary_keeps_the_subword_model_and_splits_no_private_word():
    source_words = ["".join(letters) for letters in itertools.product("abcdef", repeat=3)]
    source = build_vocabulary(make_word_counts(dict.fromkeys(source_words, 2)), 40, (), use_subwords=True)
    conversations = [[["faded", "zoo", "a@b.cd", "deaf"]], [["faded", "zoo", "a@b.cd"]]]
    vocabulary = extend_vocabulary(source, count_words(conversations, 2), 40, (), reclassify_words=False)

    assert vocabulary.subwords.model == source.subwords.model
    assert vocabulary.split_into_subwords(source_words) == source.split_into_subwords(source_words)
    assert vocabulary.ids.keys() - source.ids.keys() == {"zoo"}
    assert vocabulary.ids.keys() >= {*source.ids, *vocabulary.split_into_subwords(["faded"])}
    assert vocabulary.split_into_subwords(["deaf", "a@b.cd"]) == ["deaf", "a@b.cd"]
