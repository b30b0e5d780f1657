"""Word and subword vocabularies, and the exclusion of private values from them."""

import random

import numpy as np
import pytest

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.text.tokenizer import normalize_token, tokenize
from emojax.text.truecasing import DecodedToken, merge_subwords
from emojax.text.vocabulary import SPECIAL_TOKENS, UNKNOWN, Vocabulary, build_vocabulary, count_words
from tests.support import toy

SECRETS = ["jo.lee@example.org", "555-123-4567", "+44 20 7946 0958", "(555) 987 6543", "AB12CD34EF", "sk-x7qpz9wv"]
SECRET_RECORD_COUNT = 10 * len(SECRETS)
SYLLABLES = ["ka", "Zo", "ë", "mi", "ru", "高", "n"]
UNKNOWN_WORD = "🦜"


def build_records_with_private_values():
    """Returns records that contain `SECRETS`, followed by those of the only conversation with the name Quenby."""
    records = []
    for index in range(SECRET_RECORD_COUNT):
        context_secret = SECRETS[index % len(SECRETS)]
        other_secret = SECRETS[(index - 1) % len(SECRETS)]
        context = f"case {index} is {context_secret} ok"
        records.append({"context": context, "response": f"use {context_secret} or {other_secret}", "emotion": "x"})
    # The conversation is split into pairs and saved twice, but must count once.
    turns = ["hello there", "who is it", "it is Quenby", "hello Quenby", "is it ok", "it is ok Quenby"]
    pairs = [{"context": turns[:index], "response": turns[index], "emotion": "x"} for index in range(1, len(turns))]
    return records + pairs + pairs


def build_subword_vocabulary(vocab_size):
    """Returns random words, and a subword vocabulary of them in which "love" is the emotion word."""
    rng = random.Random(vocab_size)
    words = ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 4))) for _ in range(300)]
    conversation = [["a", *words, "love", "love"]]
    word_counts = count_words([conversation, conversation], min_dialogues=2)
    return words, build_vocabulary(word_counts, vocab_size, {"love"}, use_subwords=True)


@pytest.fixture
def word_counts():
    turn = ["We", "love", "Paris", ",", "love", "and", "love", "Paris"]
    return count_words([[turn], [turn, ["once"]]], min_dialogues=2)


def test_build_vocabulary_puts_emotion_words_last_and_keeps_frequent_spelling(word_counts):
    vocabulary = build_vocabulary(word_counts, 40_000, {"love", "hate"})
    assert vocabulary.words == (*SPECIAL_TOKENS, "Paris", ",", "and", "we", "love")
    assert vocabulary.emotion_word_count == 1


def test_build_vocabulary_keeps_most_frequent_words_within_vocab_size(word_counts):
    assert build_vocabulary(word_counts, len(SPECIAL_TOKENS) + 2, ()).words == (*SPECIAL_TOKENS, "love", "Paris")


@pytest.mark.parametrize("tokenizer", ["words", "sentencepiece"])
def test_private_values_are_excluded_from_vocabulary_and_can_only_be_copied(tmp_path, tokenizer):
    for split in ("train", "valid", "test"):
        toy.write_json_lines(tmp_path / f"{split}.jsonl", build_records_with_private_values())
    corpus = load_corpus(DataConfig(data=str(tmp_path), tokenizer=tokenizer, vocab_size=40_000))
    vocabulary = corpus.vocabulary

    serialized_vocabulary = str(vocabulary.to_json()).lower()
    if vocabulary.subwords:
        serialized_vocabulary += str(vocabulary.subwords.model)
    for fragment in ("example", "4567", "7946", "987", "ab12", "x7q", "quenby"):
        assert fragment not in serialized_vocabulary
    for private_value in [*SECRETS, "Quenby"]:
        assert len(vocabulary.split_into_subwords(tokenize(private_value))) == 1

    # Each reply has one secret that it can copy from its context, and one that it cannot.
    batch = corpus.train.build_batch(np.arange(SECRET_RECORD_COUNT), corpus.train.compute_max_shape(), len(vocabulary))
    assert ((batch.reply >= len(vocabulary)).sum(1) == 1).all()
    assert ((batch.reply == UNKNOWN).sum(1) == 1).all()


@pytest.mark.parametrize("vocab_size", [6, 12, 60, 40_000])
def test_subword_vocabulary_respects_vocab_size_and_round_trips(vocab_size):
    words, vocabulary = build_subword_vocabulary(vocab_size)
    assert len(vocabulary) <= vocab_size
    assert Vocabulary.from_json(vocabulary.to_json()) == vocabulary

    subwords = vocabulary.split_into_subwords([*words, UNKNOWN_WORD])
    decoded_tokens = [
        DecodedToken(text, is_known=normalize_token(text) in vocabulary.ids, is_copied=False) for text in subwords
    ]
    merged_words = merge_subwords(decoded_tokens, vocabulary.subwords.spellings)
    assert [normalize_token(word.text) for word in merged_words] == [*map(normalize_token, words), UNKNOWN_WORD]


def test_small_subword_vocabulary_splits_generic_words_but_not_emotion_words():
    words, vocabulary = build_subword_vocabulary(vocab_size=60)
    subwords = vocabulary.split_into_subwords([*words, UNKNOWN_WORD])
    assert len(subwords) > 400
    assert sum(normalize_token(subword) in vocabulary.ids for subword in subwords) > 0.9 * len(subwords)
    assert vocabulary.words[-1] == "love"
    assert vocabulary.split_into_subwords(["Love"]) == ["Love"]


def test_split_into_subwords_splits_chinese_only_for_character_level_vocabulary():
    characters = [chr(0x4E00 + offset) for offset in range(100)]
    character_vocabulary = Vocabulary((*SPECIAL_TOKENS, *characters), 0)
    assert character_vocabulary.split_into_subwords(["高兴", "ok"]) == ["高", "兴", "ok"]
    word_vocabulary = Vocabulary((*SPECIAL_TOKENS, *characters, "今天"), 0)
    assert word_vocabulary.split_into_subwords(["高兴"]) == ["高兴"]
