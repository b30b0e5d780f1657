"""Labels replies by their emotion keywords, as E-SCBA does."""

from collections.abc import Sequence

import numpy as np

from emojax.data.dialogue import Turn
from emojax.text.keyword_dictionaries import NO_POSITION, KeywordDictionaries
from emojax.text.vocabulary import END


def label_reply_by_keyword(
    reply: Turn, token_ids: Sequence[int], dictionaries: KeywordDictionaries
) -> tuple[Turn, str | None]:
    """Labels a reply with the category of its emotion keyword.

    Args:
        reply: The reply, whose existing label is ignored.
        token_ids: The ids of the reply's tokens.
        dictionaries: The emotion and topic dictionaries.

    Returns:
        The relabeled reply and None if it has both keywords, and otherwise `reply` and the reason code for dropping it.
    """
    emotion_position, topic_position = dictionaries.find_keyword_positions(np.array([*token_ids, END])).tolist()
    if emotion_position == NO_POSITION:
        return reply, "no_keyword" if topic_position == NO_POSITION else "no_emotion_keyword"
    if topic_position == NO_POSITION:
        return reply, "no_topic_keyword"
    category = dictionaries.categories[token_ids[emotion_position]]
    return reply._replace(emotion=category, confidence=1.0), None
