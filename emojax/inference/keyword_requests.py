"""The steps of inference that are specific to keyword models, such as E-SCBA.

Each function also accepts any other model, so that its callers need not distinguish the two.
"""

import difflib
from collections.abc import Sequence

from emojax.errors import UserError
from emojax.models.family import Replies, get_keyword_types
from emojax.ops.array_types import ceil_divide
from emojax.runs.loaded_model import LoadedModel
from emojax.search.constraints import NO_TOKEN
from emojax.text.keyword_dictionaries import KEYWORD_TYPES
from emojax.text.tokenizer import normalize_token
from emojax.text.vocabulary import SPECIAL_TOKENS

NO_KEYWORDS = (NO_TOKEN,) * len(KEYWORD_TYPES)
"""The keyword ids of a request that fixes no keyword."""

MAX_QUOTED_LENGTH = 100
"""The number of characters of an invalid word that an error message quotes."""

_SUGGESTION_COUNT = 5


def encode_keywords(model: LoadedModel, emotion_keyword: str | None, topic_keyword: str | None) -> tuple[int, ...]:
    """Looks up the keywords that a user fixes.

    Args:
        model: The model that will generate the reply.
        emotion_keyword: A word of the emotion dictionary, or None.
        topic_keyword: Any other word of the vocabulary, or None.

    Returns:
        The token ids in the order of `KEYWORD_TYPES`, with NO_TOKEN for None.

    Raises:
        UserError: If the model takes no keyword of that type, or the word is not valid for it.
    """
    keywords = {"emotion": emotion_keyword, "topic": topic_keyword}
    return tuple(_encode_keyword(model, keyword_type, keywords[keyword_type]) for keyword_type in KEYWORD_TYPES)


def resolve_keyword_emotion(model: LoadedModel, keyword_ids: Sequence[int], target_emotion: str | None) -> str | None:
    """Returns the emotion of the emotion keyword in `keyword_ids`, or `target_emotion` if there is no such keyword.

    Raises:
        UserError: If the dictionary of `model` assigns the keyword to an emotion other than `target_emotion`.
    """
    vocabulary = model.run.vocabulary
    keyword_id = keyword_ids[KEYWORD_TYPES.index("emotion")]
    if keyword_id == NO_TOKEN or not vocabulary.dictionaries:
        return target_emotion
    keyword_emotion = vocabulary.dictionaries.categories[keyword_id]
    if target_emotion not in (None, keyword_emotion):
        raise UserError(
            f"{vocabulary.words[keyword_id]!r} is a keyword of {keyword_emotion}, not of {target_emotion};"
            " omit the emotion or the emotion keyword"
        )
    return keyword_emotion


def has_emotion_predictor(model: LoadedModel) -> bool:
    """Returns whether `model` accepts `UNSPECIFIED_EMOTION`, and then predicts the emotion itself."""
    return "emotion" in get_keyword_types(model.family)


def validate_left_to_right(model: LoadedModel) -> None:
    """Raises `UserError` if `model` is a keyword model, which cannot score a reply token by token."""
    if get_keyword_types(model.family):
        raise UserError(f"{model.run.settings.model} cannot score a reply, because it does not decode left to right")


def get_reply_emotion_id(candidates: Replies, target_emotion_id: int) -> int:
    """Returns the emotion id that a keyword model used for one context's `candidates`, or else `target_emotion_id`."""
    return int(candidates.plan.emotion[0]) if candidates.plan else target_emotion_id


def build_keyword_fields(model: LoadedModel, candidate: Replies, tokens: Sequence[str]) -> dict[str, str]:
    """Describes the keywords of one candidate.

    Args:
        model: The model that generated the candidate.
        candidate: One hypothesis, without the axes B and K.
        tokens: The candidate's tokens, as the reply spells them.

    Returns:
        Those of the `Reply` fields `emotion_keyword`, `topic_keyword` and `direction` that apply to the model.
    """
    if not candidate.plan:
        return {}
    positions = {
        keyword_type: int(candidate.plan.positions[KEYWORD_TYPES.index(keyword_type)])
        for keyword_type in get_keyword_types(model.family)
    }
    fields = {f"{keyword_type}_keyword": tokens[position] for keyword_type, position in positions.items()}
    if len(positions) > 1:
        fields["direction"] = "forward" if positions["topic"] < positions["emotion"] else "backward"
    return fields


def _encode_keyword(model: LoadedModel, keyword_type: str, keyword: str | None) -> int:
    """Returns the token id of `keyword`, or NO_TOKEN for None. See `encode_keywords`."""
    if keyword is None:
        return NO_TOKEN
    vocabulary = model.run.vocabulary
    dictionaries = vocabulary.dictionaries
    if keyword_type not in get_keyword_types(model.family) or not dictionaries:
        raise UserError(
            f"{model.run.settings.model} takes no {keyword_type} keyword; omit it, or train a keyword model with"
            " python -m emojax.train --model=e_scba"
        )

    word = str(keyword).strip()
    token_id = vocabulary.ids.get(normalize_token(word), NO_TOKEN)
    is_in_vocabulary = token_id >= len(SPECIAL_TOKENS)
    is_emotion_word = token_id in dictionaries.categories
    if is_in_vocabulary and is_emotion_word == (keyword_type == "emotion"):
        return token_id
    if is_emotion_word:
        raise UserError(f"{word!r} is an emotion keyword, so it cannot be the topic keyword; choose another word")

    if is_in_vocabulary:
        word_list_name = "the emotion dictionary"
        remedy = "python -m emojax.train --lexicon=FILE and a FILE that lists it"
    else:
        word_list_name = "the model's vocabulary"
        remedy = "python -m emojax.train --vocab-size=N and a larger N"
    dictionary_words = [vocabulary.words[keyword_id] for keyword_id in dictionaries.keyword_ids[keyword_type]]
    raise UserError(
        f"the {keyword_type} keyword {word[:MAX_QUOTED_LENGTH]!r} is not in {word_list_name}; choose one word that"
        f" is, such as {', '.join(_suggest_keywords(word, dictionary_words))}, or train a new run with {remedy}"
    )


def _suggest_keywords(word: str, dictionary_words: list[str]) -> list[str]:
    """Returns the `dictionary_words` that are spelled most like `word`, or evenly spaced ones if none is similar."""
    similar_words = difflib.get_close_matches(normalize_token(word)[:MAX_QUOTED_LENGTH], dictionary_words)
    return similar_words or dictionary_words[:: ceil_divide(len(dictionary_words), _SUGGESTION_COUNT)]
