"""The sampled softmax and its strata."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs, compute_log_likelihood
from emojax.ops.vocabulary_head.sampled_softmax import compute_strata, estimate_log_likelihood
from tests.ops.helpers import assert_same_values_and_gradients, sample_normal_arrays


@pytest.mark.parametrize(("vocab_size", "stratum_count"), [(17, 16), (1000, 16), (35_711, 2048), (300_000, 65)])
def test_compute_strata_partitions_vocabulary_and_isolates_most_frequent_token(vocab_size, stratum_count):
    boundaries = compute_strata(vocab_size, stratum_count)
    assert boundaries[:2].tolist() == [0, 1]
    assert boundaries[-1] == vocab_size
    assert len(boundaries) == stratum_count + 1
    assert np.diff(boundaries).min() == 1


@pytest.mark.usefixtures("tuning")
def test_estimate_log_likelihood_has_unbiased_denominator():
    features, kernel, bias = sample_normal_arrays((6, 5), (5, 200), (200,))
    features = features / 3
    targets = np.array([0, 3, 150, 199, -1, 200])  # the last two are outside the head
    rows = HeadLossInputs(features, targets, np.zeros(6), np.full(6, MASKED_LOGIT))

    @jax.jit
    def sample_estimates(rows, kernel, bias):
        keys = jax.random.split(jax.random.key(0), 20_000)
        estimate = functools.partial(estimate_log_likelihood, rows, kernel, bias, jnp.float32, compute_strata(200, 32))
        _, estimates = jax.vmap(estimate)(keys)
        return estimates

    estimates = np.asarray(sample_estimates(rows, kernel, bias), np.float64)
    selected_estimates, skipped_estimates = np.split(estimates, [4], axis=1)
    logits = np.float64(features @ kernel + bias)[:4]
    expected_reciprocals = np.exp(logits).sum(1) / np.exp(logits[np.arange(4), targets[:4]])
    np.testing.assert_allclose(np.exp(-selected_estimates).mean(0), expected_reciprocals, rtol=0.01)
    assert selected_estimates.std(0).min() > 0.05
    assert not skipped_estimates.any()


@pytest.mark.usefixtures("tuning")
def test_estimate_log_likelihood_is_exact_when_every_token_is_sampled():
    vocab_size = 20
    boundaries = compute_strata(vocab_size, vocab_size)
    targets = np.array([0, 3, 19, -1, 20, 3], np.int32)

    def compute_sampled(features, log_mixture_weight, log_other_probability, kernel, bias):
        rows = HeadLossInputs(features, targets, log_mixture_weight, log_other_probability)
        log_likelihood, _ = estimate_log_likelihood(rows, kernel, bias, jnp.float32, boundaries, jax.random.key(0))
        return log_likelihood

    def compute_exact(features, log_mixture_weight, log_other_probability, kernel, bias):
        rows = HeadLossInputs(features, targets, log_mixture_weight, log_other_probability)
        log_likelihood, _ = compute_log_likelihood(rows, kernel, bias, jnp.float32)
        return log_likelihood

    arguments = sample_normal_arrays((6, 5), (6,), (6,), (5, vocab_size), (vocab_size,))
    assert_same_values_and_gradients(compute_sampled, compute_exact, arguments)
