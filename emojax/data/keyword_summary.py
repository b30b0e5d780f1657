"""The part of a corpus summary that describes keyword dictionaries."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from emojax.data.examples import EncodedSplit
from emojax.text.vocabulary import Vocabulary

MAX_LISTED_KEYWORDS = 10


def summarize_keywords(vocabulary: Vocabulary, train: EncodedSplit) -> dict[str, Any]:
    """Returns the summary entries for the keyword dictionaries of `vocabulary`, or none if it has no dictionaries.

    Args:
        vocabulary: The corpus's vocabulary.
        train: The training split, which determines the fraction of replies that are usable.
    """
    dictionaries = vocabulary.dictionaries
    if dictionaries is None:
        return {}

    def get_words(word_ids: Iterable[int]) -> list[str]:
        return [vocabulary.words[word_id] for word_id in word_ids]

    reply_count = len(train.examples) + train.dropped_counts.total()
    return {
        "usable_share": len(train.examples) / max(1, reply_count),
        "emotion_keywords": {category: get_words(word_ids) for category, word_ids in dictionaries.emotions},
        "topic_keywords": [get_words(word_ids) for word_ids in dictionaries.topics],
    }


def format_keyword_lines(summary: Mapping[str, Any], verbose: bool) -> Iterator[str]:
    """Yields lines for any keyword entries of `summary`. If `verbose`, they list words of each category and topic."""
    if "usable_share" not in summary:
        return
    emotion_keywords = summary["emotion_keywords"]
    topic_keywords = {f"topic {number}": words for number, words in enumerate(summary["topic_keywords"], start=1)}
    emotion_keyword_count = sum(map(len, emotion_keywords.values()))
    topic_keyword_count = sum(map(len, topic_keywords.values()))
    yield (
        f"Keywords: {emotion_keyword_count:,} emotion keywords and {topic_keyword_count:,} topic keywords;"
        f" {summary['usable_share']:.1%} of the training replies are usable"
    )
    if verbose:
        for name, words in (emotion_keywords | topic_keywords).items():
            yield f"Keywords of {name}: {len(words):,}, such as {' '.join(words[:MAX_LISTED_KEYWORDS])}"
