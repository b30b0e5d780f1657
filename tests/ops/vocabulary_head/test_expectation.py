"""The chunked expectation under a softmax, compared with autodiff of the full softmax."""

import jax
import numpy as np
import pytest

from emojax.ops.vocabulary_head.expectation import compute_softmax_expectation
from tests.ops.helpers import (
    assert_same_values_and_gradients,
    limit_chunk_rows,
    parametrize_precision,
    sample_normal_arrays,
)

ROW_MASK = np.arange(300) % 3 > 0


def compute_reference(features, kernel, bias, values):
    return jax.nn.softmax(features @ kernel + bias) @ values * ROW_MASK[:, None]


@pytest.mark.usefixtures("tuning")
@parametrize_precision
def test_compute_softmax_expectation_matches_autodiff_in_several_chunks(dtype, tolerance):
    def compute_optimized(features, kernel, bias, values):
        return compute_softmax_expectation(features, ROW_MASK, kernel, bias, values, dtype)

    arguments = sample_normal_arrays((len(ROW_MASK), 5), (5, 11), (11,), (11, 3))
    with limit_chunk_rows(128):
        assert_same_values_and_gradients(compute_optimized, compute_reference, arguments, tolerance)
