"""Statistics of a run's training data, which inference uses to choose an emotion and to rerank replies."""

import dataclasses
import io
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from emojax.data.examples import Examples
from emojax.text.bag_of_words import build_count_matrix, fit_logistic_regression, get_stop_words
from emojax.text.vocabulary import SPECIAL_TOKENS, TURN, Vocabulary

MAX_EXAMPLE_COUNT = 50_000
"""The number of examples from which the statistics are estimated."""
CONTEXT_CLASSIFIER_PENALTY = 30
"""The strength of the context classifier's L2 regularization."""
EMOTION_PRIOR_WEIGHT = 0.5
"""The weight of an emotion's log frequency in its score. At 1, the most frequent emotion would almost always win."""

_FALLBACK_STOP_WORD_DIVISOR = 25
"""Without training data, the first 1/25 of the vocabulary, its most frequent words, count as stop words."""


@dataclasses.dataclass(frozen=True)
class CorpusStatistics:
    """The content of guide.npz.

    Each classifier is a logistic regression on a bag of words, whose last row is its bias.

    Attributes:
        content_mask: True for the alphabetic words that are not stop words, which can be triggers.
        reply_classifier: Predicts the emotion of a reply from its words.
        context_classifier: Predicts the emotion of a reply from the last turn of its context.
    """

    content_mask: Bool[np.ndarray, " V"]
    reply_classifier: Float[np.ndarray, "V+1 E"]
    context_classifier: Float[np.ndarray, "V+1 E"]

    @classmethod
    def from_examples(cls, examples: Examples, vocabulary: Vocabulary, emotion_count: int) -> Self:
        """Returns the statistics of the training `examples`, which have `vocabulary` and `emotion_count` labels."""
        vocab_size = len(vocabulary)
        indices = examples.select_evenly_spaced(MAX_EXAMPLE_COUNT)
        labels = examples.emotion[indices]
        replies = [examples.get_known_token_ids(index, vocab_size) for index in indices]
        last_turns = [_get_last_turn_ids(_get_context_ids(examples, index), vocab_size) for index in indices]
        reply_bags = build_count_matrix(replies, vocab_size)
        last_turn_bags = build_count_matrix(last_turns, vocab_size)

        word_counts = reply_bags.sum(0)
        stop_words = get_stop_words(dict(zip(vocabulary.ids, word_counts, strict=True)))
        content_mask = np.array([word.isalpha() and word not in stop_words for word in vocabulary.ids])
        return cls(
            content_mask=content_mask,
            reply_classifier=np.vstack(fit_logistic_regression(reply_bags, labels, emotion_count)),
            context_classifier=np.vstack(
                fit_logistic_regression(last_turn_bags, labels, emotion_count, penalty=CONTEXT_CLASSIFIER_PENALTY)
            ),
        )

    @classmethod
    def from_vocabulary(cls, vocabulary: Vocabulary, emotion_count: int) -> Self:
        """Returns fallback statistics for a run without guide.npz.

        Args:
            vocabulary: The run's vocabulary, which is sorted by descending frequency.
            emotion_count: The number of emotion labels.

        Returns:
            Statistics with all-zero classifiers.
        """
        vocab_size = len(vocabulary)
        ranks = np.arange(1.0, vocab_size + 1)
        alphabetic_mask = np.array([word.isalpha() for word in vocabulary.words])
        zero_classifier = np.zeros((vocab_size + 1, emotion_count))
        return cls(
            content_mask=alphabetic_mask & (ranks > vocab_size / _FALLBACK_STOP_WORD_DIVISOR),
            reply_classifier=zero_classifier,
            context_classifier=zero_classifier,
        )

    def to_bytes(self) -> bytes:
        """Returns the content of guide.npz."""
        arrays: dict[str, Any] = {
            "content": self.content_mask,
            "of_reply": self.reply_classifier,
            "of_context": self.context_classifier,
        }
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Returns the statistics that `to_bytes` stored as `content`."""
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        return cls(
            content_mask=arrays["content"],
            reply_classifier=arrays["of_reply"],
            context_classifier=arrays["of_context"],
        )

    def score_emotions(self, context_ids: Int[np.ndarray, " M"], emotion_counts: Mapping[str, int]) -> dict[str, float]:
        """Scores each emotion as the target emotion of a reply.

        Args:
            context_ids: The token ids of the context.
            emotion_counts: The number of training replies with each emotion, in the order of the emotion ids.

        Returns:
            An unnormalized log-probability for each emotion.
        """
        vocab_size = len(self.content_mask)
        bias_row = vocab_size
        logits = self.context_classifier[[*_get_last_turn_ids(context_ids, vocab_size), bias_row]].sum(0)
        scores = logits + EMOTION_PRIOR_WEIGHT * np.log(list(emotion_counts.values()))
        return dict(zip(emotion_counts, scores, strict=True))


def _get_context_ids(examples: Examples, index: int) -> Int[np.ndarray, " M"]:
    context_end = examples.reply_start[index] - 1  # a turn separator precedes the reply
    return examples.token_ids[context_end - examples.context_length[index] : context_end]


def _get_last_turn_ids(context_ids: Int[np.ndarray, " M"], vocab_size: int) -> Int[np.ndarray, " _"]:
    """Returns the ids of the last turn of a context, without special tokens and out-of-vocabulary words."""
    turn_start = np.flatnonzero(context_ids == TURN).max(initial=0)
    token_ids = context_ids[turn_start:]
    return token_ids[(token_ids >= len(SPECIAL_TOKENS)) & (token_ids < vocab_size)]
