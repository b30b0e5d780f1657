"""The top-k of a mixture, compared with sorting the full distribution in NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.mixture import Mixture, Softmax, find_first_occurrences
from emojax.ops.vocabulary_head.top_k import BLOCK_SIZE

BATCH_SIZE = 20
BEAM_SHAPE = (BATCH_SIZE, 3)
CONTEXT_LENGTH = 8
OOV_COUNT = 2


def pad_last_axis(values, padding, fill_value=0):
    return np.pad(values, ((0, 0), (0, 0), (0, padding)), constant_values=fill_value)


@functools.partial(jax.jit, static_argnums=(0, 1))
def compute_mixture_top_k(count, vocab_offsets, padded_logits, mode_weights, copy_probabilities, context, blocked):
    heads = [
        Softmax.from_logits(vocab_offsets[index], logits, jnp.log(mode_weights[..., index, None]))
        for index, logits in enumerate(padded_logits)
    ]
    return Mixture(heads, copy_probabilities, context, find_first_occurrences(context)).top_k(count, blocked)


def compute_head_probabilities(head_logits, mode_weights):
    """Returns the heads' weighted softmax probabilities, followed by zeros for the out-of-vocabulary tokens."""
    probabilities = [
        mode_weights[..., index, None] * np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
        for index, logits in enumerate(head_logits)
    ]
    return np.concatenate([*probabilities, np.zeros((*BEAM_SHAPE, OOV_COUNT))], axis=-1)


@pytest.mark.usefixtures("tuning")
@pytest.mark.parametrize(("head_sizes", "count"), [((3, 2), 12), ((2000, 300), 5)])
def test_mixture_top_k_matches_sorted_full_distribution(head_sizes, count):
    rng = np.random.default_rng(0)
    vocab_size = sum(head_sizes)
    head_logits = [np.float32(3 * rng.normal(size=(*BEAM_SHAPE, head_size))) for head_size in head_sizes]
    mode_weights = np.float32(rng.dirichlet(np.ones(3), BEAM_SHAPE))  # of the two heads and the copy mode
    attention = np.float32(rng.dirichlet(np.ones(CONTEXT_LENGTH), BEAM_SHAPE))
    copy_probabilities = mode_weights[..., 2:] * attention
    probabilities = compute_head_probabilities(head_logits, mode_weights)

    # Contexts and blocked tokens include duplicates, out-of-vocabulary tokens and the heads' most probable tokens.
    oov_tokens = np.tile(vocab_size + np.arange(OOV_COUNT), (BATCH_SIZE, 1))
    token_pool = np.concatenate([np.argsort(-probabilities[:, 0])[:, :4], oov_tokens], 1)
    context = np.take_along_axis(token_pool, rng.integers(6, size=(BATCH_SIZE, CONTEXT_LENGTH)), 1)
    for example_index, token_ids in enumerate(context):
        np.add.at(probabilities[example_index].T, token_ids, copy_probabilities[example_index].T)
    blocked = np.take_along_axis(np.argsort(-probabilities), rng.integers(6, size=(*BEAM_SHAPE, 4)), -1)
    np.put_along_axis(probabilities, blocked, 0, -1)

    padded_logits = [pad_last_axis(logits, -logits.shape[-1] % BLOCK_SIZE, MASKED_LOGIT) for logits in head_logits]
    padded_blocked = pad_last_axis(blocked, 2, fill_value=-1)
    vocab_offsets = (0, head_sizes[0])
    log_probabilities, tokens = compute_mixture_top_k(
        count, vocab_offsets, padded_logits, mode_weights, copy_probabilities, context, padded_blocked
    )

    expected_probabilities = -np.sort(-pad_last_axis(probabilities, count))[..., :count]
    np.testing.assert_allclose(np.exp(log_probabilities), expected_probabilities, rtol=1e-4)
    expected_tokens = np.argsort(-probabilities)[..., :count]
    rank_count = expected_tokens.shape[-1]
    possible_mask = expected_probabilities[..., :rank_count] > 0
    np.testing.assert_array_equal(np.asarray(tokens)[..., :rank_count][possible_mask], expected_tokens[possible_mask])
