"""Sampled softmax: estimates the denominator of a large head from a stratified sample of tokens, for training only."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Key

from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.matmul import matmul
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs

_ROUNDING_TOLERANCE = 1e-9


def compute_strata(vocab_size: int, stratum_count: int) -> Int[np.ndarray, " stratum_count+1"]:
    """Partitions a vocabulary that is sorted by descending frequency into ranges of about equal probability.

    By Zipf's law, that requires sizes proportional to the rank. The first strata are single tokens.

    Args:
        vocab_size: The number of tokens.
        stratum_count: The number of ranges.

    Returns:
        The boundaries of the ranges, ascending from 0 to `vocab_size`.
    """
    boundaries = [vocab_size]
    for remaining_count in range(stratum_count, 0, -1):
        boundary = boundaries[-1]
        # Strata of size `max(1, rank / divisor)` cover the ranks below `boundary` in `required_counts` strata.
        divisors = np.arange(1, remaining_count + 1)
        required_counts = divisors * (1 + np.log(boundary / divisors))
        divisor = divisors[np.searchsorted(required_counts, remaining_count - _ROUNDING_TOLERANCE)]
        boundaries.append(boundary - round(boundary / divisor))
    return np.array(boundaries[::-1])


def estimate_log_likelihood(
    rows: HeadLossInputs,
    kernel: Float[Array, "I V"],
    bias: Float[Array, " V"],
    dtype: DTypeLike,
    boundaries: Int[np.ndarray, " stratum_count+1"],
    key: Key[Array, ""],
) -> tuple[Float[Array, ""], Float[Array, " N"]]:
    """Estimates `compute_log_likelihood`, with an unbiased estimate of each softmax denominator.

    The target's term of the denominator is exact. For the other tokens, all rows share one sample from each stratum,
    weighted by the stratum's size. A row's result therefore does not depend on the other rows.

    Args:
        rows: The features, the targets and the terms of the other modes.
        kernel: The head's weights.
        bias: The head's bias.
        dtype: The compute dtype of the matrix multiplication.
        boundaries: The boundaries of the strata, ascending from 0 to V. A frequent token must be in a small stratum:
            otherwise most samples omit it from the denominator, and training overestimates its probability.
        key: The random key of the sample.

    Returns:
        The sum over rows, and each row's log-probability, which is 0 for a skipped row.
    """
    sample_count = len(boundaries) - 1
    sampled_tokens = jax.random.randint(key, (sample_count,), boundaries[:-1], boundaries[1:])
    row_mask = rows.compute_row_mask(bias.size)
    tokens = jnp.concatenate([sampled_tokens, jnp.where(row_mask, rows.targets, 0)])
    columns = kernel[:, tokens]
    biases = bias[tokens]

    target_logits = (rows.features * columns[:, sample_count:].T).sum(-1) + biases[sample_count:]
    sampled_logits = matmul(rows.features, columns[:, :sample_count], dtype) + biases[:sample_count]
    weighted_logits = sampled_logits + np.log(np.diff(boundaries))
    weighted_logits = jnp.where(sampled_tokens == rows.targets[:, None], MASKED_LOGIT, weighted_logits)
    log_normalizers = jnp.logaddexp(target_logits, jax.nn.logsumexp(weighted_logits, axis=-1))
    log_probabilities = jnp.where(row_mask, rows.compute_mixture_log_probability(target_logits, log_normalizers), 0)
    return log_probabilities.sum(), log_probabilities
