"""Banned phrases: sequences of tokens whose last token is blocked wherever it would follow the others.

An array of phrases is B x N x L: N phrases for each example, each padded on the left with NO_TOKEN to length L.
"""

import jax.numpy as jnp
from jaxtyping import Array, Int

from emojax.search.constraints import NO_TOKEN, Phrases


def get_phrase_completing_tokens(
    phrases: Phrases, sequences: Int[Array, "B K T"], next_index: Int[Array, "..."]
) -> Int[Array, "B K N"]:
    """Returns the tokens that would complete a phrase if they were generated at `next_index`.

    Args:
        phrases: The phrases of each example.
        sequences: The tokens of each hypothesis.
        next_index: The index of the next token in `sequences`: a scalar, or one for each hypothesis.

    Returns:
        The last token of each phrase whose other tokens immediately precede `next_index`, and otherwise NO_TOKEN.
    """
    prefixes = phrases[:, None, :, :-1]
    indices = jnp.broadcast_to(next_index, sequences.shape[:2])[..., None] + jnp.arange(-prefixes.shape[-1], 0)
    latest_tokens = jnp.where(indices >= 0, jnp.take_along_axis(sequences, indices, -1, mode="clip"), NO_TOKEN)
    match_mask = ((prefixes == latest_tokens[:, :, None]) | (prefixes == NO_TOKEN)).all(-1)
    return jnp.where(match_mask, phrases[:, None, :, -1], NO_TOKEN)


def reverse_phrases(phrases: Phrases) -> Int[Array, "B N L"]:
    """Returns `phrases` as a right-to-left decoder generates them, still padded on the left."""
    padded_length = phrases.shape[-1]
    padding_counts = (phrases == NO_TOKEN).sum(-1, keepdims=True)
    indices = (padding_counts - 1 - jnp.arange(padded_length)) % padded_length
    return jnp.take_along_axis(jnp.asarray(phrases), indices, -1)


def add_reversed_phrases(phrases: Phrases) -> Int[Array, "B 2*N L"]:
    """Returns `phrases` in both directions, for a decoder that selects its direction after the search."""
    return jnp.concatenate([phrases, reverse_phrases(phrases)], 1)


def replace_last_token(phrases: Phrases, old_tokens: Int[Array, "B 1"], new_token: int) -> Int[Array, "B N L"]:
    """Returns `phrases` with `new_token` at the end of those that end in their example's `old_tokens`."""
    last_tokens = phrases[..., -1]
    return jnp.asarray(phrases).at[..., -1].set(jnp.where(last_tokens == old_tokens, new_token, last_tokens))
