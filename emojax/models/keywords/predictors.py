"""The keyword predictors of Section 2.2 (Eq. 1-2), and the selection by PMI of Mou et al. (2016)."""

from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import special

from emojax.data.examples import Examples
from emojax.models.family import UNSPECIFIED_EMOTION
from emojax.models.layers import Blueprint
from emojax.models.shared import create_embedding_table
from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.lda import infer_topic_proportions
from emojax.search.constraints import NO_TOKEN, DecodingConstraints, select_token
from emojax.text.bag_of_words import TOPIC_WORD_PRIOR, build_count_matrix
from emojax.text.keyword_dictionaries import KeywordDictionaries

_MIN_DIVISOR = 1e-30


class PredictorOutput(NamedTuple):
    """The keyword or emotion that a predictor selected for each example.

    Attributes:
        id: The token id of the keyword, or the emotion id.
        log_probability: Its log-probability. It is 0 for a fixed keyword that is not in the dictionary.
    """

    id: Int[Array, " B"]
    log_probability: Float[Array, " B"]

    @classmethod
    def from_fixed_ids(cls, ids: Int[Array, " B"]) -> "PredictorOutput":
        """Returns `ids` with a log-probability of 0, for a value that no trained predictor selects."""
        return cls(ids, jnp.zeros(len(ids)))


class KeywordSelection(NamedTuple):
    """The predictions around which a reply is decoded.

    Attributes:
        emotion: The reply's emotion.
        keywords: The keyword of each of the network's keyword types.
    """

    emotion: PredictorOutput
    keywords: Mapping[str, PredictorOutput]


class KeywordConstraint(NamedTuple):
    """The constraint on one keyword of each example.

    Attributes:
        fixed_id: The token id that the keyword must have, or NO_TOKEN to predict it.
        decoding_constraints: The banned tokens, token bias and sampling of the search, which also apply to keywords.
    """

    fixed_id: Int[Array, " B"]
    decoding_constraints: DecodingConstraints


def get_dictionaries(blueprint: Blueprint) -> KeywordDictionaries:
    """Returns the emotion and topic dictionaries of the vocabulary of `blueprint`."""
    assert blueprint.sizes.dictionaries, "a keyword model requires a vocabulary with keyword dictionaries"
    return blueprint.sizes.dictionaries


def _select_candidate(
    logits: Float[Array, "B L"],
    candidate_ids: Int[np.ndarray, " L"],
    fixed_id: Int[Array, " B"],
    decoding_constraints: DecodingConstraints,
    unspecified_id: int = NO_TOKEN,
) -> PredictorOutput:
    """Returns `fixed_id`, or where that is `unspecified_id`, the most probable or a sampled one of `candidate_ids`."""
    index = select_token(logits, candidate_ids, decoding_constraints)
    selected_id = jnp.where(fixed_id == unspecified_id, jnp.asarray(candidate_ids)[index], fixed_id)
    log_probability = jnp.where(selected_id[:, None] == candidate_ids, jax.nn.log_softmax(logits), 0).sum(-1)
    return PredictorOutput(selected_id, log_probability)


class KeywordPredictor(nn.Module):
    """The logits W [h~; k] of Eq. 1 or Eq. 2, over the words of one dictionary.

    Attributes:
        blueprint: The model's dimensions and dtype.
        category_count: The number of emotions or topics, each of which has an embedding k.
        keyword_count: The number of words in the dictionary, L.
    """

    blueprint: Blueprint
    category_count: int
    keyword_count: int

    @nn.compact
    def __call__(self, state_sum: Float[Array, "B D"], category: Int[Array, " B"]) -> Float[Array, "B L"]:
        """Returns the logits, given the post's `state_sum` h~ and the index of a `category`."""
        embedding_size = self.blueprint.config.emotion_size
        embeddings = create_embedding_table(self, "categories", self.category_count, embedding_size)
        blueprint = self.blueprint.with_widths(category=embedding_size)
        output_layer = blueprint.affine(self.keyword_count, "memory", "category", name="scores")
        return output_layer({"memory": state_sum, "category": embeddings[category]})


class EmotionPredictor(nn.Module):
    """Predicts the reply's emotion, and then its emotion keyword (Eq. 1).

    Unlike in the paper, the softmax covers only the words of that emotion, so the keyword always agrees with it.
    """

    blueprint: Blueprint

    def setup(self) -> None:
        emotion_count = self.blueprint.sizes.emotions
        keyword_count = len(get_dictionaries(self.blueprint).keyword_ids["emotion"])
        # A linear classifier replaces the paper's emotion transfer network.
        self.transfer = self.blueprint.affine(emotion_count, "memory")
        self.keyword = KeywordPredictor(self.blueprint, emotion_count, keyword_count)

    def __call__(
        self, state_sum: Float[Array, "B D"], emotion: Int[Array, " B"], constraint: KeywordConstraint
    ) -> tuple[PredictorOutput, PredictorOutput]:
        """Selects an emotion and an emotion keyword.

        Args:
            state_sum: The post's h~.
            emotion: The target emotion ids, or `UNSPECIFIED_EMOTION` to select the most probable.
            constraint: The constraint on the keyword.

        Returns:
            The emotion and the keyword.
        """
        dictionaries = get_dictionaries(self.blueprint)
        emotion_ids = np.arange(len(dictionaries.emotions))
        emotion_logits = self.transfer({"memory": state_sum})
        selected_emotion = _select_candidate(
            emotion_logits, emotion_ids, emotion, DecodingConstraints(), UNSPECIFIED_EMOTION
        )

        keyword_emotions = np.repeat(emotion_ids, [len(token_ids) for _, token_ids in dictionaries.emotions])
        keyword_mask = keyword_emotions == selected_emotion.id[:, None]
        logits = jnp.where(keyword_mask, self.keyword(state_sum, selected_emotion.id), MASKED_LOGIT)
        return selected_emotion, _select_candidate(logits, dictionaries.keyword_ids["emotion"], *constraint)


class TopicPredictor(nn.Module):
    """Predicts the topic keyword (Eq. 2). Its category is the post's most probable LDA topic."""

    blueprint: Blueprint

    @nn.compact
    def __call__(
        self, state_sum: Float[Array, "B D"], post_ids: Int[Array, "B M"], constraint: KeywordConstraint
    ) -> PredictorOutput:
        """Selects a topic keyword under `constraint`, given the tokens `post_ids` and their `state_sum` h~."""
        dictionaries = get_dictionaries(self.blueprint)
        candidate_ids = dictionaries.keyword_ids["topic"]
        predictor = KeywordPredictor(self.blueprint, len(dictionaries.topics), len(candidate_ids), name="keyword")
        topic = infer_post_topics(post_ids, dictionaries).argmax(-1)
        return _select_candidate(predictor(state_sum, topic), candidate_ids, *constraint)


def infer_post_topics(post_ids: Int[Array, "B M"], dictionaries: KeywordDictionaries) -> Float[Array, "B topics"]:
    """Returns the topic proportions of each of `post_ids`, under the LDA model that produced `dictionaries`."""
    topic_counts = dictionaries.topic_counts
    lda_word_mask = topic_counts.any(1, keepdims=True)
    smoothed_counts = topic_counts + TOPIC_WORD_PRIOR
    topic_totals = (lda_word_mask * smoothed_counts).sum(0)
    # exp(E[log p(word | topic)]), as in variational inference. It is 0 for a word that LDA was not fitted on.
    word_weights = lda_word_mask * np.exp(special.digamma(smoothed_counts) - special.digamma(topic_totals))
    return infer_topic_proportions(jnp.asarray(word_weights).at[post_ids].get(mode="fill", fill_value=0))


class PmiPredictor(nn.Module):
    """Selects the topic word that has the highest pointwise mutual information (PMI) with the post's words.

    Its parameter "pmi" is the result of `compute_pmi_table`, and receives no gradient.
    """

    blueprint: Blueprint

    @nn.compact
    def __call__(
        self, post_ids: Int[Array, "B M"], token_mask: Bool[Array, "B M"], constraint: KeywordConstraint
    ) -> PredictorOutput:
        """Selects a keyword under `constraint`, by its PMI summed over the `post_ids` where `token_mask` is true."""
        candidate_ids = get_dictionaries(self.blueprint).keyword_ids["topic"]
        table_shape = (self.blueprint.sizes.words, len(candidate_ids))
        pmi_table = jnp.asarray(self.param("pmi", nn.initializers.zeros, table_shape))
        scores = (token_mask[..., None] * pmi_table.at[post_ids].get(mode="fill", fill_value=0)).sum(1)
        return PredictorOutput.from_fixed_ids(_select_candidate(scores, candidate_ids, *constraint).id)


def compute_pmi_table(
    examples: Examples, candidate_ids: Int[np.ndarray, " L"], vocab_size: int
) -> Float[np.ndarray, "V L"]:
    """Computes log p(q | r) - log p(q) for each word q of a post and each candidate word r of its reply.

    The smoothing adds `vocab_size` counts for each r, distributed in proportion to p(q). Uniform smoothing would
    favor the most frequent r.

    Args:
        examples: The training examples.
        candidate_ids: The token ids of the candidate keywords.
        vocab_size: The size of the vocabulary, V.

    Returns:
        The table, which is 0 for a q that never occurs together with a candidate.
    """
    replies = [examples.get_known_token_ids(index, vocab_size) for index in range(len(examples))]
    posts = [
        examples.get_known_token_ids(index, vocab_size, with_context=True)[: -len(reply)]
        for index, reply in enumerate(replies)
    ]
    post_occurrences = build_count_matrix(posts, vocab_size).sign()
    reply_occurrences = build_count_matrix(replies, vocab_size).sign()
    pair_counts = (post_occurrences.T @ reply_occurrences[:, candidate_ids]).toarray()
    marginals = pair_counts.sum(1, keepdims=True) / max(1, pair_counts.sum())  # p(q)
    ratios = (pair_counts / np.maximum(marginals, _MIN_DIVISOR) + vocab_size) / (pair_counts.sum(0) + vocab_size)
    return np.where(marginals > 0, np.log(ratios), 0).astype(np.float32)
