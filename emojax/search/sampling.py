"""The scores by which a search selects hypotheses, with or without sampling.

Sampling is the stochastic beam search of Kool, van Hoof and Welling (2019). Its final beam is a sample without
replacement, so a beam of size 1 is ordinary ancestral sampling.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key


class SamplingParameters(NamedTuple):
    """The traced parameters of a sampled search.

    Attributes:
        keys: One random key for each example.
        temperature: The divisor of each example's log-probabilities. At 0, its search is an ordinary beam search.
        top_p: A token can be sampled only if the more probable candidates have at most this total probability.
    """

    keys: Key[Array, " B"]
    temperature: Float[Array, " #B"]
    top_p: Float[Array, " #B"]

    @property
    def sampled_mask(self) -> Bool[Array, "#B 1 1"]:
        """Whether each example's search is sampled, in a shape that broadcasts over its candidates."""
        return jnp.reshape(self.temperature, (-1, 1, 1)) > 0


class BeamScores(NamedTuple):
    """The cumulative scores of hypotheses, or of their candidates.

    Attributes:
        log_probability: The log-probability including token biases. In a sampled search, this is the log-probability
            of being sampled, after temperature and truncation.
        selection_score: The score whose top k stay in the beam. It equals `log_probability`, with Gumbel noise in a
            sampled search.
    """

    log_probability: Float[Array, "B K *C"]
    selection_score: Float[Array, "B K *C"]


def update_beam_scores(
    parent_scores: BeamScores,
    token_scores: Float[Array, "B K C"],
    sampling: SamplingParameters | None,
    reply_length: Int[Array, "B 1"],
) -> BeamScores:
    """Returns the cumulative scores of each hypothesis's candidates.

    Args:
        parent_scores: The scores of the hypotheses, B x K.
        token_scores: The log-probability of each candidate token, including its bias.
        sampling: None for a deterministic search.
        reply_length: The number of tokens before this step, which selects the step's random noise.

    Returns:
        Scores of shape B x K x C, which are -inf for a candidate that must not be selected.
    """
    log_probability = parent_scores.log_probability[..., None] + token_scores
    beam_scores = BeamScores(log_probability, selection_score=log_probability)
    if sampling is None:
        return beam_scores
    sampled_scores = _sample_scores(parent_scores, token_scores, sampling, reply_length)
    return jax.tree.map(functools.partial(jnp.where, sampling.sampled_mask), sampled_scores, beam_scores)


def _sample_scores(
    parent_scores: BeamScores,
    token_scores: Float[Array, "B K C"],
    sampling: SamplingParameters,
    reply_length: Int[Array, "B 1"],
) -> BeamScores:
    temperature = jnp.where(sampling.sampled_mask, jnp.reshape(sampling.temperature, (-1, 1, 1)), 1)
    top_p_mask = _compute_top_p_mask(token_scores, jnp.reshape(sampling.top_p, (-1, 1, 1)))
    is_parent_valid = parent_scores.log_probability > -jnp.inf
    candidate_mask = (token_scores > -jnp.inf) & is_parent_valid[..., None] & top_p_mask
    tempered_scores = jnp.where(candidate_mask, token_scores / temperature, -jnp.inf)
    log_probability = parent_scores.log_probability[..., None] + jax.nn.log_softmax(tempered_scores)

    def sample_noise(key: Key[Array, ""], length: Int[Array, ""]) -> Float[Array, "K C"]:
        return jax.random.gumbel(jax.random.fold_in(key, length), token_scores.shape[1:])

    perturbed_scores = log_probability + jax.vmap(sample_noise)(sampling.keys, reply_length[:, 0])
    selection_score = _condition_on_maximum(perturbed_scores, parent_scores.selection_score[..., None])
    return BeamScores(
        log_probability=jnp.where(candidate_mask, log_probability, -jnp.inf),
        selection_score=jnp.where(candidate_mask, selection_score, -jnp.inf),
    )


def _compute_top_p_mask(token_scores: Float[Array, "B K C"], top_p: Float[Array, "#B 1 1"]) -> Bool[Array, "B K C"]:
    """Returns whether the candidates with a higher score have a total probability of at most `top_p`."""
    probabilities = jax.nn.softmax(token_scores)
    higher_score_mask = token_scores[..., None, :] > token_scores[..., None]
    return (probabilities[..., None, :] * higher_score_mask).sum(-1) <= top_p


def _condition_on_maximum(gumbels: Float[Array, "B K C"], maximum: Float[Array, "B K 1"]) -> Float[Array, "B K C"]:
    """Returns the Gumbel variables `gumbels`, shifted so that the largest of each row equals `maximum`."""
    return maximum - jax.nn.softplus(maximum - gumbels + jax.nn.log1mexp(gumbels.max(-1, keepdims=True) - gumbels))
