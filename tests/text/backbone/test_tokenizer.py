import json

import pytest
import sentencepiece

from emojax.data.examples import TokenInterner
from emojax.text.backbone.tokenizer import join_subwords
from emojax.text.tokenizer import detokenize, normalize_token, tokenize
from emojax.text.truecasing import DecodedToken
from emojax.text.vocabulary import Vocabulary
from tests.support.backbone import PRETRAINED_NAME, build_vocabulary, write_backbone

PUBLIC_TEXT = 'Well, I don\'t "really" hate Hello (a 3.5 market-day)!'


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    backbone = write_backbone(tmp_path_factory.mktemp("tokenizer") / "backbone")
    return build_vocabulary(backbone, map(normalize_token, tokenize(PUBLIC_TEXT + " . \U0001f600")))


def find_unsplit_words(vocabulary, subwords):
    return [subword.strip() for subword in subwords if subword not in vocabulary.ids]


def test_public_text_gets_the_ids_of_the_pretrained_tokenizer(vocabulary):
    backbone = vocabulary.backbone
    expected = sentencepiece.SentencePieceProcessor(model_proto=backbone.model).encode(PUBLIC_TEXT)
    for split_tokens in (vocabulary.split_corpus_tokens, vocabulary.split_into_subwords):
        assert [backbone.pretrained_ids[subword] for subword in split_tokens(tokenize(PUBLIC_TEXT))] == expected


@pytest.mark.parametrize("word", [PRETRAINED_NAME, "job", "zyxair", "Qux", "5551234567", "q@example.com"])
def test_corpus_text_has_one_unknown_id_for_a_word_that_is_not_public(vocabulary, word):
    interner = TokenInterner(vocabulary)
    subwords = vocabulary.split_corpus_tokens(["hate", word, "hate"])
    hate_id = vocabulary.ids["hate"]
    assert [interner[subword] for subword in subwords] == [hate_id, len(vocabulary), hate_id]


def test_request_text_keeps_only_names_numbers_and_missing_characters_whole(vocabulary):
    tokens = tokenize(f"{PRETRAINED_NAME} zyxair Qux 5551234567 zo\u00eb \U0001f600")
    subwords = vocabulary.split_into_subwords(tokens)
    assert find_unsplit_words(vocabulary, subwords) == ["Qux", "5551234567", "zo\u00eb", "\U0001f600"]


@pytest.mark.parametrize("text", [PUBLIC_TEXT, 'I hate "Zo\u00eb", \U0001f600 (zyxair) 555 123 4567.', "Qux"])
def test_joining_subwords_restores_the_words(vocabulary, text):
    subwords = vocabulary.split_into_subwords(tokenize(text))
    words = join_subwords(DecodedToken(subword, subword in vocabulary.ids, is_copied=False) for subword in subwords)
    assert [word.text for word in words] == tokenize(text)
    assert detokenize([word.text for word in words]) == text


def test_a_joined_word_has_the_attributes_of_its_first_subword():
    subwords = [("\u2581", False), ("##a", True), ("##b", False), ("##!", False), ("c", True)]
    words = join_subwords(DecodedToken(text, is_known=True, is_copied=is_copied) for text, is_copied in subwords)
    assert [(word.text, word.is_copied) for word in words] == [("ab", True), ("!", False), ("c", True)]


def test_vocabulary_is_case_sensitive_and_ends_with_the_emotion_words(vocabulary):
    assert len(vocabulary.ids) == len(vocabulary)
    assert vocabulary.ids["##Q"] != vocabulary.ids["##q"]
    assert sorted(vocabulary.words[-vocabulary.emotion_word_count :]) == ["glad", "hate"]
    assert not any("extra_id" in word for word in vocabulary.words)
    assert Vocabulary.from_json(json.loads(json.dumps(vocabulary.to_json()))) == vocabulary
