"""Tokenization, token normalization and detokenization."""

import random

import pytest

from emojax.text.tokenizer import detokenize, normalize_token, tokenize
from emojax.text.vocabulary import SPECIAL_TOKENS

DIGIT_GROUP_SEPARATOR = "\u2423"
SINGLE_TOKENS = ["don't", "well-known", "Zoë", "3.50", "U.S.", "a@b.org", "https://a.b/c", ":)", "🦜"]
EDGE_CASE_FRAGMENTS = ["高兴", "e\u0301", "(555)", "123", "4567", "<end>", "##", DIGIT_GROUP_SEPARATOR]
SEPARATORS = [" ", " ", ", ", "! ", "\n", ""]


def remove_spacing(text):
    return "".join(text.split()).replace(DIGIT_GROUP_SEPARATOR, "")


@pytest.mark.parametrize(
    "text",
    [
        "Don't pay $3.50 (it's well-known), Zoë!",
        'She said "no way" at 9:30 a.m. today... why?!',
        "See https://example.org/a?b=1 or me@example.org :) 👩\u200d👩\u200d👧",
    ],
)
def test_detokenize_inverts_tokenize_for_standard_text(text):
    assert detokenize(tokenize(text)) == text


def test_tokenize_drops_invisible_characters_and_splits_special_token_strings():
    assert tokenize("I'm\u200b ok,\tyou? <end>") == ["I'm", "ok", ",", "you", "?", "<", "end", ">"]


def test_normalize_token_unifies_case_accent_encoding_and_apostrophe():
    tokens = tokenize("ZOE\u0308\u2019s\u00a0Zo\u00eb's")
    assert [normalize_token(token) for token in tokens] == ["zo\u00eb's", "zo\u00eb's"]


def test_tokenize_segments_chinese_regardless_of_spaces():
    assert tokenize("我今天很高兴,用iPhone打电话") == ["我", "今天", "很", "高兴", ",", "用", "iPhone", "打电话"]
    assert tokenize("我 今 天 很 高 兴") == ["我", "今天", "很", "高兴"]
    assert tokenize("我今天 很高兴") == ["我", "今天", "很", "高兴"]


def test_tokenize_joins_digit_groups_within_chinese():
    assert tokenize("电话138 0013 8000吧") == ["电话", "138\u24230013\u24238000", "吧"]


def test_spaces_tokenizer_keeps_existing_chinese_segmentation():
    assert tokenize("我今天 很高兴", "spaces") == ["我今天", "很高兴"]


def test_detokenize_omits_spaces_next_to_chinese():
    assert detokenize(tokenize("我 今天 很 高兴 。 用 Apple Watch 吧")) == "我今天很高兴。用Apple Watch吧"


@pytest.mark.parametrize("seed", range(5))
def test_round_trip_preserves_characters_and_tokens_of_random_text(seed):
    rng = random.Random(seed)
    fragments = SINGLE_TOKENS + EDGE_CASE_FRAGMENTS
    for _ in range(200):
        text = "".join(rng.choice(fragments) + rng.choice(SEPARATORS) for _ in range(rng.randint(0, 9)))
        tokens = tokenize(text)
        assert remove_spacing(detokenize(tokens)) == remove_spacing(text)
        assert not set(tokens) & set(SPECIAL_TOKENS)
        assert not any(token.startswith("##") for token in tokens)

        words = rng.choices(SINGLE_TOKENS, k=5)
        sentence = " ".join(words) + rng.choice(".?!")
        assert detokenize(tokenize(sentence)).replace(" ", "") == sentence.replace(" ", "")
        assert tokenize(detokenize(tokenize(" ".join(words)))) == words
