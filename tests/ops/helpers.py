"""Compares an optimized operation and its hand-written gradient with a reference implementation and autodiff."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.backend_tuning import CPU, get_tuning, override_tuning

FLOAT32_TOLERANCE = 1e-5
BFLOAT16_TOLERANCE = 3e-2

parametrize_precision = pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(jnp.float32, FLOAT32_TOLERANCE), (jnp.bfloat16, BFLOAT16_TOLERANCE)],
    ids=["float32", "bfloat16"],
)


def sample_normal_arrays(*shapes):
    """Returns one standard normal float32 array for each of `shapes`, from a fixed seed."""
    rng = np.random.default_rng(0)
    return [np.float32(rng.normal(size=shape)) for shape in shapes]


def limit_chunk_rows(row_count):
    """Returns a context manager that sets the current tuning's `max_chunk_rows` to `row_count`."""
    return override_tuning(dataclasses.replace(get_tuning(), max_chunk_rows=row_count))


def assert_same_values_and_gradients(function, reference_function, arguments, tolerance=FLOAT32_TOLERANCE):
    """Asserts that both functions have the same result at `arguments`, and the same VJP for a random cotangent.

    `tolerance` is relative to the largest magnitude in each expected array, and absolute if that is less than 1.
    A module-level `reference_function` is compiled only once for all tunings and dtypes.
    """
    with jax.default_matmul_precision("highest"):
        actual_leaves = _compute_result_and_gradients(function, *arguments)
        with override_tuning(CPU):
            expected_leaves = _compute_result_and_gradients(reference_function, *arguments)
    for actual, expected in zip(actual_leaves, jax.device_get(expected_leaves), strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance * max(1, np.abs(expected).max()), rtol=0)


@functools.partial(jax.jit, static_argnums=0)
def _compute_result_and_gradients(function, *arguments):
    result, pull_back = jax.vjp(function, *arguments)
    cotangent = jax.tree.map(lambda leaf: sample_normal_arrays(leaf.shape)[0], result)
    return jax.tree.leaves((result, pull_back(cotangent)))
