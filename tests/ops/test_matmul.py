"""Mixed-precision matrix multiplication."""

import jax.numpy as jnp
import pytest

from emojax.ops.matmul import matmul
from tests.ops.helpers import assert_same_values_and_gradients, parametrize_precision, sample_normal_arrays


@pytest.mark.usefixtures("tuning")
@parametrize_precision
def test_matmul_matches_autodiff(dtype, tolerance):
    arguments = sample_normal_arrays((3, 6, 5), (5, 6))
    assert_same_values_and_gradients(lambda *operands: matmul(*operands, dtype), jnp.matmul, arguments, tolerance)
