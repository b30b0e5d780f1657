"""The chunked log-likelihood of a vocabulary head, compared with autodiff of the full softmax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.backend_tuning import get_chunk_sixteenths
from emojax.ops.vocabulary_head import chunking
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs, compute_log_likelihood
from tests.ops.helpers import (
    assert_same_values_and_gradients,
    limit_chunk_rows,
    parametrize_precision,
    sample_normal_arrays,
)

pytestmark = pytest.mark.usefixtures("tuning")

ROW_COUNT = 300
FEATURE_SIZE = 5
VOCAB_SIZE = 11


def sample_arguments(selected_count):
    """Returns arguments in which `selected_count` targets are in the head. `jax.vjp` requires them to be floats."""
    rng = np.random.default_rng(1)
    targets_inside = rng.integers(VOCAB_SIZE, size=ROW_COUNT)
    targets_outside = rng.choice([-3, VOCAB_SIZE], ROW_COUNT)
    targets = rng.permutation(np.where(np.arange(ROW_COUNT) < selected_count, targets_inside, targets_outside))
    shapes = (ROW_COUNT, FEATURE_SIZE), (ROW_COUNT,), (ROW_COUNT,), (FEATURE_SIZE, VOCAB_SIZE), (VOCAB_SIZE,)
    return np.float32(targets), *sample_normal_arrays(*shapes)


def make_optimized_function(dtype):
    def compute_optimized(targets, features, log_mixture_weight, log_other_probability, kernel, bias):
        rows = HeadLossInputs(features, targets.astype(int), log_mixture_weight, log_other_probability)
        log_likelihood, _ = compute_log_likelihood(rows, kernel, bias, dtype)
        return log_likelihood

    return compute_optimized


def compute_reference(targets, features, log_mixture_weight, log_other_probability, kernel, bias):
    columns = targets.astype(int).clip(0, VOCAB_SIZE - 1)
    head_log_probabilities = jax.nn.log_softmax(features @ kernel + bias)[np.arange(ROW_COUNT), columns]
    log_probabilities = jnp.logaddexp(log_mixture_weight + head_log_probabilities, log_other_probability)
    return jnp.where((targets >= 0) & (targets < VOCAB_SIZE), log_probabilities, 0).sum()


def use_chunk_sizes_of_head(monkeypatch, weight_count):
    """Makes the small head of these tests use the chunk sizes of a head with `weight_count` weights."""
    sixteenths = get_chunk_sixteenths(weight_count, is_segment_head=False)
    monkeypatch.setattr(chunking, "get_chunk_sixteenths", lambda *_: sixteenths)


@parametrize_precision
def test_compute_log_likelihood_matches_autodiff_in_one_chunk(monkeypatch, dtype, tolerance):
    use_chunk_sizes_of_head(monkeypatch, weight_count=10**7)
    arguments = sample_arguments(selected_count=200)
    with limit_chunk_rows(512):
        assert_same_values_and_gradients(make_optimized_function(dtype), compute_reference, arguments, tolerance)


def test_compute_log_likelihood_matches_autodiff_for_zero_to_several_chunks(monkeypatch):
    use_chunk_sizes_of_head(monkeypatch, weight_count=10**5)
    compute_optimized = make_optimized_function(jnp.float32)
    with limit_chunk_rows(128):
        for selected_count in (0, 129, ROW_COUNT):
            assert_same_values_and_gradients(compute_optimized, compute_reference, sample_arguments(selected_count))


def test_compute_log_likelihood_matches_autodiff_with_shared_normalizer():
    targets = np.array([0, 3, -1, 10], np.int32)

    def compute_optimized(features, other_logits, log_other_normalizer, kernel, bias):
        rows = HeadLossInputs(features, targets, jnp.zeros(4), other_logits, log_other_normalizer)
        log_likelihood, _ = compute_log_likelihood(rows, kernel, bias, jnp.float32)
        return log_likelihood

    def compute_joint_softmax(features, other_logits, log_other_normalizer, kernel, bias):
        exponentials = jnp.exp(features @ kernel + bias)
        numerators = exponentials[np.arange(4), targets] + jnp.exp(other_logits)
        denominators = exponentials.sum(1) + jnp.exp(log_other_normalizer)
        return jnp.log(numerators / denominators) @ (targets >= 0)

    arguments = sample_normal_arrays((4, FEATURE_SIZE), (4,), (4,), (FEATURE_SIZE, VOCAB_SIZE), (VOCAB_SIZE,))
    assert_same_values_and_gradients(compute_optimized, compute_joint_softmax, arguments)
