"""Top-k selection."""

import jax
import numpy as np
import pytest

from emojax.ops.vocabulary_head.top_k import top_k


@pytest.mark.usefixtures("tuning")
def test_top_k_matches_stable_sort_with_ties_and_infinities():
    values = np.random.default_rng(0).choice(np.float32([-np.inf, -1, 0, 2, np.inf]), (50, 9))
    expected_indices = np.argsort(-values, kind="stable")[:, :6]
    top_values, indices = jax.jit(top_k, static_argnames="k")(values, k=6)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_array_equal(top_values, np.take_along_axis(values, expected_indices, 1))
