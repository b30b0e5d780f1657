"""The LSTM cell, and LSTMs over padded sequences."""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from emojax.ops.activations import sigmoid
from emojax.ops.array_types import PyTree
from emojax.ops.backend_tuning import get_tuning
from emojax.ops.matmul import get_activation_dtype, matmul
from emojax.ops.operators import Matrix
from emojax.ops.recurrence import Multiply, scan_rnn

GATE_COUNT = 4


def lstm_cell(gates: Float[Array, "*N 4*H"], cell: Float[Array, "*N H"]) -> tuple[Float[Array, "*N H"], ...]:
    """Computes one step of an LSTM (Eq. 1-6 and 10-15).

    Args:
        gates: The concatenated pre-activations of the input gate, forget gate, output gate and candidate.
        cell: The previous cell state.

    Returns:
        The new hidden state and the new cell state.
    """
    input_gate, forget_gate, output_gate, candidate = jnp.split(gates, GATE_COUNT, axis=-1)
    cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * jnp.tanh(candidate)
    return sigmoid(output_gate) * jnp.tanh(cell), cell


def run_lstms(
    inputs: Float[Array, "G M B I"],
    token_mask: Bool[Array, "G M B"],
    input_kernels: Float[Array, "G I 4*H"],
    recurrent_kernels: Float[Array, "G H 4*H"],
    dtype: DTypeLike,
) -> Float[Array, "G M B H"]:
    """Runs G independent LSTMs from a zero state, as one batched recurrence.

    Args:
        inputs: The input sequences of each LSTM.
        token_mask: False at padding positions, which reset the state to zero.
        input_kernels: The weights that multiply `inputs`.
        recurrent_kernels: The weights that multiply the previous hidden state.
        dtype: The compute dtype of the matrix multiplications.

    Returns:
        The hidden state at each position, in float32.
    """
    group_count, _, batch_size, input_size = inputs.shape
    hidden_size = recurrent_kernels.shape[1]
    # A unit whose weights are all zero keeps a zero state, so padding changes no result.
    multiple = get_tuning().hidden_size_multiple
    input_padding = -input_size % multiple
    hidden_padding = -hidden_size % multiple
    inputs = jnp.pad(inputs, ((0, 0), (0, 0), (0, 0), (0, input_padding)))
    input_kernels = _pad_kernels(input_kernels, input_padding, hidden_padding)
    recurrent_kernels = _pad_kernels(recurrent_kernels, hidden_padding, hidden_padding)

    def step(multiply: Multiply, _: None, carry: PyTree, mask: Array) -> tuple[PyTree, Array]:
        state, cell = carry
        state, cell = lstm_cell(multiply("gates", state), cell)
        state = jnp.where(mask, state, 0)
        return (state, jnp.where(mask, cell, 0)), state.astype(get_activation_dtype(dtype))

    projections = matmul(inputs, input_kernels, dtype, get_activation_dtype(dtype))
    zeros = jnp.zeros((group_count, batch_size, hidden_size + hidden_padding))
    masks = token_mask[..., None]
    kernels = {"gates": Matrix(recurrent_kernels)}
    _, states = scan_rnn(step, dtype, kernels, {"gates": projections}, None, (zeros, zeros), masks, time_axis=1)
    return states[..., :hidden_size].astype(jnp.float32)


def _pad_kernels(kernels: Float[Array, "G I 4*H"], row_padding: int, gate_padding: int) -> Float[Array, "G I2 _"]:
    """Appends `row_padding` rows of zeros to `kernels`, and `gate_padding` columns of zeros to each gate."""
    gates = kernels.reshape(*kernels.shape[:2], GATE_COUNT, -1)
    gates = jnp.pad(gates, ((0, 0), (0, row_padding), (0, 0), (0, gate_padding)))
    return gates.reshape(*gates.shape[:2], -1)
