"""Generates the candidates for each hypothesis's next token, and applies the constraints to them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, Distribution, get_repeated_ngram_tokens, is_constraint_unmet
from emojax.search.phrases import get_phrase_completing_tokens
from emojax.search.state import SearchConstants

_REQUIRED_TOKEN_STEP_COUNT = 2
"""The steps that a hypothesis needs to generate a required token and then the EOS token."""


class Candidates(NamedTuple):
    """The tokens that may extend each hypothesis.

    Attributes:
        log_probabilities: The model's log-probabilities, without any bias, and -inf for an unused slot.
        tokens: The token ids.
    """

    log_probabilities: Float[Array, "B K C"]
    tokens: Int[Array, "B K C"]


def generate_candidates(
    constants: SearchConstants,
    distribution: Distribution,
    sequences: Int[Array, "B K P+T"],
    position: Int[Array, ""],
    max_child_count: int,
) -> Candidates:
    """Returns the most probable tokens that the constraints allow, followed by the biased tokens.

    Args:
        constants: The search's settings and constraints.
        distribution: The model's distribution of each hypothesis's next token.
        sequences: The tokens of each hypothesis.
        position: The index of the step.
        max_child_count: The maximum number of one hypothesis's candidates that the next beam can contain.

    Returns:
        At least `max_child_count` slots for each hypothesis.
    """
    config = constants.config
    token_bias = config.constraints.token_bias
    min_length, max_length = config.length_limits
    reply_length = constants.get_reply_length(position)
    requires_token_mask = _compute_requires_token_mask(config, sequences)
    end_blocked_mask = (reply_length < min_length) | requires_token_mask
    blocked_tokens = _collect_blocked_tokens(constants, sequences, position, end_blocked_mask)

    # Biased tokens have their own slots, so they are excluded from the top k, in which they would be duplicates.
    beam_width = sequences.shape[1]
    biased_tokens = jnp.repeat(token_bias.tokens[:, None], beam_width, 1) if token_bias else blocked_tokens[..., :0]
    sampling = config.constraints.sampling
    top_count = max(config.top_k, max_child_count) if sampling else max_child_count
    candidates = Candidates(*distribution.top_k(top_count, jnp.concatenate([blocked_tokens, biased_tokens], -1)))
    candidates = _pad_candidates(candidates, top_count)
    if sampling and top_count > config.top_k:  # `top_k` does not restrict the examples that are not sampled
        excluded_mask = sampling.sampled_mask & (jnp.arange(top_count) >= config.top_k)
        candidates = Candidates(jnp.where(excluded_mask, -jnp.inf, candidates.log_probabilities), candidates.tokens)

    if token_bias:
        biased_only_mask = requires_token_mask & (reply_length >= max_length - _REQUIRED_TOKEN_STEP_COUNT)
        candidates = _append_biased_tokens(candidates, distribution, biased_tokens, blocked_tokens, biased_only_mask)
    if config.constraints.prefix is not None:
        candidates = _force_prefix(candidates, distribution, jnp.asarray(config.constraints.prefix), position)
    return candidates


def force_token(
    candidates: Candidates,
    forced_mask: Bool[Array, "B #K 1"],
    token: Int[Array, "B #K 1"] | int,
    log_probability: Float[Array, "B K 1"] | float,
) -> Candidates:
    """Returns `candidates` with `token`, at `log_probability`, as the only candidate where `forced_mask` is true."""
    is_first_slot = jnp.arange(candidates.tokens.shape[-1]) == 0
    forced_log_probabilities = jnp.where(is_first_slot, log_probability, -jnp.inf)
    return Candidates(
        log_probabilities=jnp.where(forced_mask, forced_log_probabilities, candidates.log_probabilities),
        tokens=jnp.where(forced_mask, token, candidates.tokens),
    )


def _compute_requires_token_mask(config: SearchConfig, sequences: Int[Array, "B K P+T"]) -> Bool[Array, "B K"]:
    """Returns whether each hypothesis must still generate a required token in this search."""
    token_bias = config.constraints.token_bias
    if token_bias is None:
        return jnp.zeros(sequences.shape[:2], bool)
    return is_constraint_unmet(token_bias, sequences) & token_bias.required[:, None] & config.is_last_segment


def _collect_blocked_tokens(
    constants: SearchConstants,
    sequences: Int[Array, "B K P+T"],
    position: Int[Array, ""],
    end_blocked_mask: Bool[Array, "B K"],
) -> Int[Array, "B K N"]:
    """Returns the tokens that repeat an n-gram, are banned or complete a banned phrase, and EOS if it is blocked."""
    next_index = constants.history_offset + position
    repeated_tokens = get_repeated_ngram_tokens(sequences, next_index, constants.config.block_repeats)
    banned_tokens = jnp.repeat(constants.banned_tokens, sequences.shape[1], 1)
    end_tokens = jnp.where(end_blocked_mask, constants.end_token, NO_TOKEN)[..., None]
    blocked_tokens = [repeated_tokens, banned_tokens, end_tokens]
    if (banned_phrases := constants.config.constraints.banned_phrases) is not None:
        blocked_tokens.append(get_phrase_completing_tokens(banned_phrases, sequences, next_index))
    return jnp.concatenate(blocked_tokens, -1)


def _pad_candidates(candidates: Candidates, slot_count: int) -> Candidates:
    """Appends unused slots to `candidates`, up to `slot_count`."""
    padding = ((0, 0), (0, 0), (0, slot_count - candidates.tokens.shape[-1]))
    return Candidates(
        log_probabilities=jnp.pad(candidates.log_probabilities, padding, constant_values=-jnp.inf),
        tokens=jnp.pad(candidates.tokens, padding),
    )


def _append_biased_tokens(
    candidates: Candidates,
    distribution: Distribution,
    biased_tokens: Int[Array, "B K L"],
    blocked_tokens: Int[Array, "B K N"],
    biased_only_mask: Bool[Array, "B K"],
) -> Candidates:
    """Appends the `biased_tokens` that are not blocked. Where `biased_only_mask` is true, they replace `candidates`."""
    top_log_probabilities = jnp.where(biased_only_mask[..., None], -jnp.inf, candidates.log_probabilities)
    allowed_mask = (biased_tokens != NO_TOKEN) & (biased_tokens[..., None] != blocked_tokens[:, :, None]).all(-1)
    biased_log_probabilities = jnp.where(allowed_mask, distribution.log_probabilities(biased_tokens), -jnp.inf)
    return Candidates(
        log_probabilities=jnp.concatenate([top_log_probabilities, biased_log_probabilities], -1),
        tokens=jnp.concatenate([candidates.tokens, biased_tokens], -1),
    )


def _force_prefix(
    candidates: Candidates, distribution: Distribution, prefix: Int[Array, "B P"], position: Int[Array, ""]
) -> Candidates:
    """Makes the token of `prefix` at `position` the only candidate, for the examples that have one."""
    token = prefix.at[:, position].get(mode="fill", fill_value=NO_TOKEN)[:, None, None]
    return force_token(candidates, token != NO_TOKEN, token, distribution.log_probabilities(token))
