"""Decoding constraints: banned tokens, biased or required tokens, forced prefixes and repeated n-grams."""

import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from emojax.ops.rng import derive_keys
from emojax.search.sampling import SamplingParameters

NO_TOKEN = -1
"""The padding id of token arrays. In a prefix or among keywords, it leaves the choice to the model."""

REQUIRED_TOKEN_BIAS_PER_STEP = 0.75
"""The increase in a required token's bias with each token of the reply, so that it is generated early."""

Phrases = Int[Array | np.ndarray, "B N L"]
"""N sequences of token ids for each example, each padded on the left with NO_TOKEN."""


class TokenBias(NamedTuple):
    """A bias on the log-probabilities of some tokens, which applies until a hypothesis contains one of them.

    Attributes:
        tokens: Distinct token ids, padded with NO_TOKEN.
        bonus: The value added to the log-probability of each of `tokens`.
        required: Whether a hypothesis must contain one of `tokens` before it ends.
    """

    tokens: Int[Array | np.ndarray, "B N"]
    bonus: Float[Array | np.ndarray, " B"]
    required: Bool[Array | np.ndarray, " B"]


class DecodingConstraints(NamedTuple):
    """The search inputs that vary between examples and calls. New values cause no recompilation, but new shapes do.

    Attributes:
        keywords: The ids of the emotion keyword and the topic keyword, for a keyword model.
        banned: Token ids that are never generated, padded with NO_TOKEN.
        token_bias: Tokens that are preferred or required.
        sampling: None for a deterministic search.
        prefix: Token ids that every hypothesis begins with, padded with NO_TOKEN. They override all other constraints.
        banned_phrases: Sequences of token ids that no hypothesis contains, in the order in which they are decoded.
    """

    keywords: Int[Array | np.ndarray, "B 2"] | None = None
    banned: Int[Array | np.ndarray, "B N"] | None = None
    token_bias: TokenBias | None = None
    sampling: SamplingParameters | None = None
    prefix: Int[Array | np.ndarray, "B P"] | None = None
    banned_phrases: Phrases | None = None


class Distribution(Protocol):
    """The distribution of each hypothesis's next token, such as an `ops.mixture.Mixture`."""

    def log_probabilities(self, tokens: Int[Array, "B #K N"]) -> Float[Array, "B K N"]:
        """Returns the log-probabilities of `tokens`."""

    def top_k(self, count: int, blocked: Int[Array, "B K N"]) -> tuple[Float[Array, "B K _"], Int[Array, "B K _"]]:
        """Returns the log-probabilities and ids of up to `count` most probable tokens that are not in `blocked`."""


class MaskedDistribution(NamedTuple):
    """A `Distribution` that excludes some tokens from the search, without renormalizing the others.

    Attributes:
        distribution: The distribution over all tokens.
        blocked: The excluded token ids, padded with NO_TOKEN.
    """

    distribution: Distribution
    blocked: Int[Array, "B K N"]

    def log_probabilities(self, tokens: Int[Array, "B #K N"]) -> Float[Array, "B K N"]:
        """Returns the log-probabilities of `tokens`, which are -inf for the excluded ones."""
        blocked_mask = (tokens[..., None] == self.blocked[:, :, None]).any(-1)
        return jnp.where(blocked_mask, -jnp.inf, self.distribution.log_probabilities(tokens))

    def top_k(self, count: int, blocked: Int[Array, "B K N"]) -> tuple[Float[Array, "B K _"], Int[Array, "B K _"]]:
        """Returns the log-probabilities and ids of the `count` best tokens that are neither excluded nor `blocked`."""
        return self.distribution.top_k(count, jnp.concatenate([blocked, self.blocked], -1))


@functools.partial(jnp.vectorize, excluded=(2,), signature="(t),()->(t)")
def get_repeated_ngram_tokens(
    tokens: Int[Array, "*rows T"], position: Int[Array, "*#rows"], ngram_size: int
) -> Int[Array, "*rows T"]:
    """Returns the tokens that would repeat an n-gram if they were generated at `position`.

    Args:
        tokens: The sequences, with NO_TOKEN from `position` on.
        position: The index of the next token in each sequence.
        ngram_size: The size of the n-grams. 0 blocks no token.

    Returns:
        `tokens`, with NO_TOKEN in place of each token that does not follow the latest `ngram_size - 1` tokens.
    """
    match_mask = (ngram_size > 0) & (jnp.arange(len(tokens)) >= ngram_size - 1)
    for distance in range(1, ngram_size):
        match_mask &= jnp.roll(tokens, distance) == tokens[position - distance]
    return jnp.where(match_mask, tokens, NO_TOKEN)


def is_biased_token(token_bias: TokenBias, tokens: Int[Array, "B K C"]) -> Bool[Array, "B K C"]:
    """Returns whether each of `tokens` is in its example's `token_bias.tokens`."""
    return (tokens[..., None] == token_bias.tokens[:, None, None]).any(-1) & (tokens != NO_TOKEN)


def is_constraint_unmet(token_bias: TokenBias, sequences: Int[Array, "B K T"]) -> Bool[Array, "B K"]:
    """Returns whether each of `sequences` contains none of `token_bias.tokens`."""
    return ~is_biased_token(token_bias, sequences).any(-1)


def compute_token_bias(
    token_bias: TokenBias,
    sequences: Int[Array, "B K T"],
    candidate_tokens: Int[Array, "B K C"],
    reply_length: Int[Array, "B 1"],
) -> Float[Array, "B K C"]:
    """Returns the value to add to each candidate's log-probability.

    Args:
        token_bias: The biased tokens of each example.
        sequences: The tokens of each hypothesis.
        candidate_tokens: The candidates for each hypothesis's next token.
        reply_length: The number of tokens before this step.

    Returns:
        The bias, which is 0 for other tokens, and for a hypothesis that already contains a biased token.
    """
    unmet_mask = is_constraint_unmet(token_bias, sequences)
    bonus = token_bias.bonus[:, None] + REQUIRED_TOKEN_BIAS_PER_STEP * token_bias.required[:, None] * reply_length
    return (unmet_mask * bonus)[..., None] * is_biased_token(token_bias, candidate_tokens)


def select_token(
    scores: Float[Array, "B L"], tokens: Int[np.ndarray, " L"], constraints: DecodingConstraints
) -> Int[Array, " B"]:
    """Selects one token of a list outside a search, such as a keyword.

    Args:
        scores: The logit of each of `tokens`.
        tokens: The token ids to select from.
        constraints: Its banned tokens, token bias and sampling temperature apply.

    Returns:
        An index into `tokens` for each example.
    """
    if constraints.banned is not None:
        banned_mask = (tokens[:, None] == constraints.banned[:, None]).any(-1)
        scores = jnp.where(banned_mask, -jnp.inf, scores)
    if token_bias := constraints.token_bias:
        biased_mask = is_biased_token(token_bias, jnp.asarray(tokens)[None, None])[:, 0]
        scores += token_bias.bonus[:, None] * biased_mask
    if sampling := constraints.sampling:
        noise = jax.vmap(lambda key: jax.random.gumbel(key, tokens.shape))(derive_keys(sampling.keys))
        scores += jnp.reshape(sampling.temperature, (-1, 1)) * noise
    return scores.argmax(-1)
