"""Orders the hypotheses of one context, and selects its n-best list.

The `best` style ranks by a weighted sum of features, which predicts a reply's grades. experiments/fit_reranker.py fits
the weights to model-labelled grades of replies to validation contexts.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax

from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply import Reply
from emojax.inference.request_encoding import EncodedRequest, compute_sampled_mask
from emojax.models.family import Replies
from emojax.runs.corpus_statistics import CorpusStatistics
from emojax.text.vocabulary import Vocabulary

FEATURE_WEIGHTS = {
    # The model's log-probability for each token, including the EOS token.
    "mean_log_probability": 1.036,
    # The logarithm of the number of tokens. Each further clause of a small model is a chance to stop making sense.
    "log_length": -1.196,
    # The log-probability of the target emotion, under a bag-of-words classifier of the training replies.
    "emotion_log_probability": 0.153,
    # Whether it contains one of the context's latest content words.
    "has_context_word": 0.282,
    # Whether it was sampled. An LSTM's sample wins only if it beats the beam searches' replies by this margin.
    "is_sampled": -0.178,
}
BACKBONE_FEATURE_WEIGHTS = {
    "mean_log_probability": 1.876,
    "log_length": -1.485,
    "emotion_log_probability": 0.570,
    "has_context_word": 1.058,
    "is_sampled": 0.542,
}
"""The same, fitted to a pretrained model, which uses a context word correctly far more often than an LSTM does."""

MAX_EMOTION_PROBABILITY = 0.75
"""The cap on the probability of the target emotion. Without it, the most formulaic replies would always rank first."""

Features = dict[str, Float[np.ndarray, " N"]]


def get_feature_weights(vocabulary: Vocabulary) -> Mapping[str, float]:
    """Returns the weights that were fitted to models with the same kind of tokens as `vocabulary`."""
    return BACKBONE_FEATURE_WEIGHTS if vocabulary.backbone else FEATURE_WEIGHTS


def rank_hypotheses(
    hypotheses: Replies, features: Features, weights: Mapping[str, float], config: GenerationConfig
) -> Int[np.ndarray, " _"]:
    """Returns the indices of one request's hypotheses, best first, with truncated ones last and no empty beam slot.

    Args:
        hypotheses: The N hypotheses of all the request's searches.
        features: The result of `compute_features`, which only the `best` style uses.
        weights: The result of `get_feature_weights`.
        config: The options of the searches.
    """
    scores = np.asarray(hypotheses.scores)
    if config.style == "best":
        weighted_sums = np.sum([weight * features[name] for name, weight in weights.items()], axis=0)
        order = np.lexsort((-weighted_sums, ~hypotheses.ended))
    elif config.search_count > 1:
        order = np.lexsort((-scores, ~hypotheses.ended))
    else:  # a single search keeps its model's order, which need not be that of the scores
        order = np.arange(len(scores))
    return order[scores[order] > -np.inf]


def select_distinct_replies(ranked_replies: Iterable[Reply], n: int) -> list[Reply]:
    """Returns the first `n` of `ranked_replies` that have distinct texts, or fewer if there are not enough.

    Raises:
        UserError: If `ranked_replies` is empty.
    """
    replies_by_text = dict[str, Reply]()
    for reply in ranked_replies:
        replies_by_text.setdefault(reply.text, reply)
        if len(replies_by_text) == n:
            break
    if not replies_by_text:
        raise UserError(
            "no reply satisfies all the constraints",
            hint="shorten `banned`, or relax `min_length`, `max_length` or `block_repeats`",
        )
    return list(replies_by_text.values())


def compute_features(
    hypotheses: Replies,
    encoded: EncodedRequest,
    emotion_id: int,
    statistics: CorpusStatistics,
    config: GenerationConfig,
) -> Features:
    """Computes the features that `FEATURE_WEIGHTS` describes.

    Args:
        hypotheses: The N hypotheses of all the searches of one request.
        encoded: The request.
        emotion_id: The id of the emotion that the hypotheses were generated for.
        statistics: The statistics of the model's training data.
        config: The options of the searches.

    Returns:
        The features by name.
    """
    lengths = np.asarray(hypotheses.lengths)
    token_ids = np.asarray(hypotheses.tokens)
    token_mask = np.arange(token_ids.shape[1]) < lengths[:, None]
    lengths_with_eos = np.maximum(1, lengths + hypotheses.ended)
    return {
        "mean_log_probability": np.asarray(hypotheses.scores) * lengths_with_eos ** (config.length_penalty - 1.0),
        "log_length": np.log(np.maximum(1, lengths)),
        "emotion_log_probability": _compute_emotion_log_probability(token_ids, token_mask, emotion_id, statistics),
        "has_context_word": (np.isin(token_ids, encoded.trigger_ids) & token_mask).any(1),
        "is_sampled": np.repeat(compute_sampled_mask(config), len(lengths) // config.search_count),
    }


def _compute_emotion_log_probability(
    token_ids: Int[np.ndarray, "N T"],
    token_mask: Bool[np.ndarray, "N T"],
    emotion_id: int,
    statistics: CorpusStatistics,
) -> Float[np.ndarray, " N"]:
    in_vocabulary_mask = token_mask & (token_ids < len(statistics.content_mask))
    token_weights = statistics.reply_classifier.take(token_ids, axis=0, mode="clip") * in_vocabulary_mask[..., None]
    bias = statistics.reply_classifier[-1]
    log_probabilities = log_softmax(token_weights.sum(1) + bias, axis=1)
    return log_probabilities[:, emotion_id].clip(max=np.log(MAX_EMOTION_PROBABILITY))
