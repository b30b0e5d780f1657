"""`scan_rnn` and its operators, compared with autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.attention import AdditiveScorer
from emojax.ops.recurrence import scan_rnn
from tests.ops.helpers import assert_same_values_and_gradients, parametrize_precision, sample_normal_arrays

pytestmark = pytest.mark.usefixtures("tuning")


def run_two_kernel_step(multiply, constant, carry, step_input):
    hidden = jnp.tanh(0.3 * multiply("shared", carry) + step_input)
    carry = jnp.tanh(0.3 * multiply("per_example", hidden) + constant)
    return carry, carry * carry


def run_reference_scan(shared_kernel, per_example_kernel, projections, constant, carry, inputs):
    def step(carry, step_inputs):
        projection, step_input = step_inputs

        def apply_kernel(name, operand):
            return operand @ shared_kernel + projection if name == "shared" else operand @ per_example_kernel

        return run_two_kernel_step(apply_kernel, constant, carry, step_input)

    return jax.lax.scan(step, carry, (projections, inputs))


@parametrize_precision
def test_scan_rnn_matches_autodiff_with_shared_and_per_example_kernels(dtype, tolerance):
    def run_optimized_scan(shared_kernel, per_example_kernel, projections, constant, carry, inputs):
        kernels = {"shared": shared_kernel, "per_example": per_example_kernel}
        return scan_rnn(run_two_kernel_step, dtype, kernels, {"shared": projections}, constant, carry, inputs)

    arguments = sample_normal_arrays((4, 5), (3, 5, 4), (6, 3, 2, 5), (4,), (3, 2, 4), (6, 3, 2, 5))
    assert_same_values_and_gradients(run_optimized_scan, run_reference_scan, arguments, tolerance)


def run_reference_attention(queries, keys, v, memory):
    scores = jnp.tanh(queries[:, :, :, None] + keys[:, None]) @ v
    step_numbers = np.arange(1, len(queries) + 1).reshape(-1, 1, 1, 1)
    return scores @ memory * step_numbers


@pytest.mark.parametrize("hypothesis_count", [1, 2])
def test_scan_rnn_matches_autodiff_with_attention_operators_and_integer_carry(hypothesis_count):
    def step(multiply, increment, step_number, query):
        context = multiply("memory", multiply("scores", query))
        return step_number + increment, (context * step_number, step_number)

    def run_optimized_attention(queries, keys, v, memory):
        kernels = {"scores": AdditiveScorer(keys, v), "memory": memory}
        _, (contexts, _) = scan_rnn(step, jnp.float32, kernels, {}, jnp.int32(1), jnp.int32(1), queries)
        return contexts

    arguments = sample_normal_arrays((6, 3, hypothesis_count, 5), (3, 4, 5), (5,), (3, 4, 7))
    assert_same_values_and_gradients(run_optimized_attention, run_reference_attention, arguments)
