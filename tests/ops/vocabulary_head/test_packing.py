"""Packed vocabulary heads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.vocabulary_head.packing import absorb_memory_into_head, compute_logits, pack_for_search, pack_head
from tests.ops.helpers import parametrize_precision, sample_normal_arrays

pytestmark = pytest.mark.usefixtures("tuning")


@pytest.mark.parametrize("row_count", [1, 20])
@parametrize_precision
@pytest.mark.parametrize("pack_function", [pack_head, pack_for_search])
def test_compute_logits_matches_affine_layer_and_masks_padding_columns(pack_function, row_count, dtype, tolerance):
    vocab_size = 130
    features, kernel, bias = sample_normal_arrays((row_count, 15), (15, vocab_size), (vocab_size,))
    features = features / 4
    bias = 100 * bias  # rounding these to bfloat16 would change them by up to 1

    @jax.jit
    def compute_packed_logits(features, kernel, bias):
        return compute_logits(features, pack_function(kernel, bias, dtype))

    logits = np.asarray(compute_packed_logits(features, kernel, bias))
    np.testing.assert_allclose(logits[:, :vocab_size], features @ kernel + bias, atol=10 * tolerance, rtol=0)
    assert logits.shape[1] == 256
    assert (logits[:, vocab_size:] < -1e8).all()


def test_absorb_memory_into_head_replaces_context_vector_with_attention_weights():
    features, memory, kernel, bias = sample_normal_arrays((4, 2 + 3 + 1), (3, 7), (2 + 7 + 1, 9), (9,))

    @jax.jit
    def compute_absorbed_logits(features, memory, kernel, bias):
        return compute_logits(features, absorb_memory_into_head(pack_head(kernel, bias, jnp.float32), 2, memory))

    logits = np.asarray(compute_absorbed_logits(features, memory, kernel, bias))
    leading_features, attention_weights, trailing_features = np.split(features, [2, 5], axis=1)
    original_features = np.concatenate([leading_features, attention_weights @ memory, trailing_features], axis=1)
    np.testing.assert_allclose(logits[:, :9], original_features @ kernel + bias, atol=1e-5)
