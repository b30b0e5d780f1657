"""The validation of fixed keywords, on the stored run of E-SCBA."""

import pytest

import emojax
from emojax.errors import UserError
from tests.support.paths import STORED_RUNS


@pytest.fixture(scope="module")
def keyword_responder():
    """A model whose topic words include "kettle" and "tea", and whose emotion "like" has the word "love"."""
    return emojax.load(STORED_RUNS / "keywords")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topic_keyword": "ketle"}, "'ketle' is not in the model's vocabulary; .* such as kettle.*--vocab-size"),
        ({"topic_keyword": "<end>"}, "not in the model's vocabulary"),
        ({"emotion_keyword": "tea"}, "not in the emotion dictionary; .*--lexicon"),
        ({"topic_keyword": "love"}, "is an emotion keyword"),
        ({"emotion_keyword": "love", "emotion": "anger"}, "a keyword of like, not of anger"),
        ({"topic_keyword": "tea", "banned": "tea"}, "`banned` excludes 'tea', which is a trigger or keyword"),
        ({"max_length": 1}, "`max_length`=1 has no room for both keywords"),
    ],
)
def test_respond_rejects_unsatisfiable_keyword_option(keyword_responder, options, message):
    with pytest.raises(UserError, match=message):
        keyword_responder.respond("Hi", **options)


def test_score_rejects_keyword_model(keyword_responder):
    with pytest.raises(UserError, match="e_scba cannot score a reply"):
        keyword_responder.score("Hi", "I love tea.")


def test_respond_rejects_keyword_when_model_has_no_keywords(responder):
    with pytest.raises(UserError, match="me_vrpg takes no topic keyword"):
        responder.respond("Hi", topic_keyword="market")
