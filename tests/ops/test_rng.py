"""Per-example random numbers."""

import functools

import jax
import numpy as np

from emojax.ops.rng import make_example_keys, sample_normal


@functools.partial(jax.jit, static_argnames="length")
def sample_noise(seed, sample_index, example_ids, length):
    return sample_normal(make_example_keys(seed, sample_index, example_ids), length, 3)


def test_sample_normal_differs_by_position_example_sample_index_and_seed():
    example_ids = np.array([5, 9])
    noise = np.array(
        [sample_noise(seed, sample_index, example_ids, length=4) for seed, sample_index in [(0, 1), (1, 1), (0, 2)]]
    )
    assert np.unique(noise).size == noise.size


def test_sample_normal_is_independent_of_row_order_batch_size_and_length():
    expected = sample_noise(0, 1, np.array([5, 9]), length=4)
    larger_batch_noise = np.asarray(sample_noise(0, 1, np.array([9, 2, 5]), length=6))
    np.testing.assert_array_equal(larger_batch_noise[:4, [2, 0]], expected)
