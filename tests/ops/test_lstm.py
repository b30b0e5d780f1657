"""The LSTM cell and batched LSTMs, compared with autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.lstm import lstm_cell, run_lstms
from tests.ops.helpers import assert_same_values_and_gradients, sample_normal_arrays

GROUP_COUNT = 2
BATCH_SIZE = 3
INPUT_SIZE = 4
HIDDEN_SIZE = 5
GATE_SIZE = 4 * HIDDEN_SIZE


def test_lstm_cell_matches_reference_equations():
    def run_reference_cell(gates, cell):
        input_gate, forget_gate, output_gate, candidate = jnp.split(gates, 4, axis=-1)
        cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        return jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell

    arguments = sample_normal_arrays((BATCH_SIZE, 2, GATE_SIZE), (BATCH_SIZE, 2, HIDDEN_SIZE))
    assert_same_values_and_gradients(lstm_cell, run_reference_cell, arguments)


def sample_token_mask(length):
    return np.random.default_rng(1).random((GROUP_COUNT, length, BATCH_SIZE)) < 0.8


def run_reference_lstm(inputs, token_mask, input_kernel, recurrent_kernel):
    def step(carry, step_inputs):
        state, cell = carry
        step_input, step_mask = step_inputs
        state, cell = lstm_cell(step_input @ input_kernel + state @ recurrent_kernel, cell)
        return (state * step_mask, cell * step_mask), state * step_mask

    zeros = jnp.zeros((BATCH_SIZE, HIDDEN_SIZE))
    _, states = jax.lax.scan(step, (zeros, zeros), (inputs, token_mask[..., None]))
    return states


def run_reference_lstms(inputs, *kernels):
    return jax.vmap(run_reference_lstm)(inputs, sample_token_mask(inputs.shape[1]), *kernels)


@pytest.mark.usefixtures("tuning")
@pytest.mark.parametrize("length", [1, 11, 19])  # less than a block of steps, and blocks with a remainder
def test_run_lstms_matches_one_autodiff_scan_for_each_group(length):
    def run_optimized_lstms(inputs, *kernels):
        return run_lstms(inputs, sample_token_mask(length), *kernels, jnp.float32)

    arguments = sample_normal_arrays(
        (GROUP_COUNT, length, BATCH_SIZE, INPUT_SIZE),
        (GROUP_COUNT, INPUT_SIZE, GATE_SIZE),
        (GROUP_COUNT, HIDDEN_SIZE, GATE_SIZE),
    )
    assert_same_values_and_gradients(run_optimized_lstms, run_reference_lstms, arguments)
