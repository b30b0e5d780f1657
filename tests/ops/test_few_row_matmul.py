import jax
import numpy as np

from emojax.ops.few_row_matmul import multiply_by_blocks, multiply_by_rows, split_kernel_columns


def test_both_forms_equal_the_plain_product():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((2, 3, 7), np.float32)
    kernel = rng.standard_normal((7, 37), np.float32)
    blocked_product = jax.jit(multiply_by_blocks)(inputs, split_kernel_columns(kernel))
    np.testing.assert_allclose(blocked_product[..., :37], inputs @ kernel, atol=1e-5)
    np.testing.assert_allclose(jax.jit(multiply_by_rows)(inputs, kernel.T), inputs @ kernel, atol=1e-5)
