"""The profanity list, in text and in each type of vocabulary."""

import pytest

from emojax.text.profanity import contains_profanity, find_profane_indices, find_profane_spellings
from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary, WordCounts, build_vocabulary
from tests.support import backbone


@pytest.mark.parametrize("text", ["Oh SHIT!", "motherfuckers", "that bitch's", "kick-ass", "你个傻逼啊", "真是fuck了"])
def test_contains_profanity_is_true(text):
    assert contains_profanity(text)


@pytest.mark.parametrize(
    "text",
    [
        "gay lesbian queer trans Jewish Muslim black disabled",
        "sex rape breast penis vagina God hell kill drunk sucks",
        "class assume Scunthorpe cocktail Dickens shiitake snigger spicy raccoon Japan title scrap Pakistan",
        "我妈的牛奶很有个性",
    ],
)
def test_contains_profanity_is_false(text):
    assert not contains_profanity(text)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["oh", "Shit", "!"], {1}),
        (["a", "sh", "##it", "##show", "here"], {1, 2, 3}),
        (["a", "\u2581", "##f", "##uck"], {2, 3}),
        (["ass", "##ume", "cl", "##ass"], set()),
        (["你", "傻", "逼", "吧"], {1, 2}),
    ],
)
def test_find_profane_indices_joins_subwords(tokens, expected):
    assert find_profane_indices(tokens) == expected


def test_word_vocabulary_has_profane_tokens_and_chinese_phrases():
    vocabulary = Vocabulary((*SPECIAL_TOKENS, "Damn", "class", "clusterfuck", "王八", "蛋", "王", "八", "大傻逼"), 0)
    spellings = find_profane_spellings(vocabulary)
    assert spellings.tokens == {"damn", "clusterfuck", "大傻逼"}
    assert spellings.phrases == {("王八", "蛋"), ("王", "八", "蛋")}


def test_sentencepiece_spelling_is_omitted_if_it_begins_an_innocent_word():
    words = ["shitshow", "ass", "assume"]
    vocabulary = build_vocabulary(WordCounts(dict.fromkeys(words, 2), {word: word for word in words}), 30, (), True)
    assert vocabulary.split_into_subwords(["assume"])[0] == "ass"
    assert find_profane_spellings(vocabulary).tokens == {"shitshow"}


def test_sentencepiece_vocabulary_has_the_subwords_of_a_profane_corpus_word():
    word_counts = WordCounts({"dim": 9, "man": 9, "dam": 9, "damn": 1}, {word: word for word in ("dam", "damn")})
    vocabulary = build_vocabulary(word_counts, 20, (), use_subwords=True)
    subwords = tuple(vocabulary.split_into_subwords(["damn"]))
    assert len(subwords) > 1
    assert find_profane_spellings(vocabulary).phrases == {subwords}


def test_backbone_has_spellings_of_words_outside_its_training_data(tmp_path):
    vocabulary = backbone.build_vocabulary(backbone.write_backbone(tmp_path / "t5"))
    subwords = tuple(vocabulary.split_into_subwords(["fuck"]))
    assert len(subwords) > 1
    assert subwords in find_profane_spellings(vocabulary).phrases
