"""Diagonal Gaussians."""

import functools

import jax
import numpy as np
import pytest

from emojax.ops.gaussian import Gaussian, kl_divergence


@jax.jit
@functools.partial(jax.value_and_grad, argnums=(0, 1))
def compute_kl_and_gradients(q_moments, p_moments):
    return kl_divergence(Gaussian.from_moments(q_moments), Gaussian.from_moments(p_moments))


@pytest.mark.parametrize("q_log_variance", [80, -80])
@pytest.mark.parametrize("p_log_variance", [80, -80])
def test_kl_divergence_and_gradients_are_finite_for_extreme_log_variances(q_log_variance, p_log_variance):
    q_moments = np.float32([3, 3, q_log_variance, q_log_variance])
    p_moments = np.float32([-3, -3, p_log_variance, p_log_variance])
    for leaf in jax.tree.leaves(compute_kl_and_gradients(q_moments, p_moments)):
        assert np.isfinite(leaf).all()
