"""Labeling replies by their emotion keywords."""

import numpy as np
import pytest

from emojax.data.dialogue import Turn
from emojax.data.drop_reasons import DROP_REASON_DESCRIPTIONS
from emojax.data.labeling.keyword_labels import label_reply_by_keyword
from emojax.text.keyword_dictionaries import KeywordDictionaries

GENERIC_ID = 5
TOPIC_ID = 6
EMOTION_ID = 7
VOCAB_SIZE = 8
DICTIONARIES = KeywordDictionaries((("like", (EMOTION_ID,)),), ((TOPIC_ID,),), np.zeros(VOCAB_SIZE, "<f4").tobytes())
REPLY = Turn("some text", "sad", confidence=0.2)


def test_label_reply_by_keyword_replaces_label_when_reply_has_both_keywords():
    reply, drop_reason = label_reply_by_keyword(REPLY, [GENERIC_ID, EMOTION_ID, TOPIC_ID], DICTIONARIES)
    assert reply == Turn("some text", "like", confidence=1.0)
    assert drop_reason is None


@pytest.mark.parametrize(
    ("token_id", "expected_reason"),
    [(GENERIC_ID, "no_keyword"), (TOPIC_ID, "no_emotion_keyword"), (EMOTION_ID, "no_topic_keyword")],
)
def test_label_reply_by_keyword_returns_drop_reason_when_keyword_is_missing(token_id, expected_reason):
    _, drop_reason = label_reply_by_keyword(REPLY, [token_id], DICTIONARIES)
    assert drop_reason == expected_reason
    assert drop_reason in DROP_REASON_DESCRIPTIONS
