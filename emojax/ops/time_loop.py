"""The loop over time steps that `scan_rnn` runs forward and backward."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from emojax.ops.array_types import PyTree
from emojax.ops.backend_tuning import get_tuning


def scan_time_axis(
    body: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    inputs: PyTree,
    time_axis: int,
    reverse: bool = False,
) -> tuple[PyTree, PyTree]:
    """Runs a non-differentiable `lax.scan` over any axis of the inputs and outputs, without transposing them.

    Each iteration runs a block of up to `scan_unroll` steps, and stores each output once for the whole block.

    Args:
        body: `body(carry, step_inputs) -> (carry, step_outputs)`.
        carry: The initial carry.
        inputs: The inputs of all steps.
        time_axis: The index of the time axis in the inputs and outputs.
        reverse: Whether to run from the last step to the first.

    Returns:
        The final carry and the stacked outputs.
    """
    length = jax.tree.leaves(inputs)[0].shape[time_axis]
    block_size = _choose_block_size(length, get_tuning().scan_unroll)
    block_count, remainder = divmod(length, block_size)
    body = jax.jit(body)  # so that it is traced once

    def get_step_inputs(index: int | Array) -> PyTree:
        return jax.tree.map(
            lambda leaf: lax.dynamic_index_in_dim(leaf, index, time_axis, False, allow_negative_indices=False), inputs
        )

    def run_block(completed_count: int | Array, size: int, carry: PyTree, outputs: PyTree) -> tuple[PyTree, PyTree]:
        start = length - completed_count - size if reverse else completed_count
        step_outputs: list[PyTree] = [None] * size
        offsets = reversed(range(size)) if reverse else range(size)
        for offset in offsets:
            carry, step_outputs[offset] = body(carry, get_step_inputs(start + offset))

        def store_block(buffer: Array, *values: Array) -> Array:
            block = jnp.stack(values, time_axis)
            return lax.dynamic_update_slice_in_dim(buffer, block, start, time_axis, allow_negative_indices=False)

        return carry, jax.tree.map(store_block, outputs, *step_outputs)

    def allocate_buffer(output: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((*output.shape[:time_axis], length, *output.shape[time_axis:]), output.dtype)

    def run_full_block(block_index: Array, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return run_block(block_index * block_size, block_size, *state)

    _, output_shapes = jax.eval_shape(body, carry, get_step_inputs(0))
    outputs = jax.tree.map(allocate_buffer, output_shapes)
    carry, outputs = lax.fori_loop(0, block_count, run_full_block, (carry, outputs))
    if remainder:
        carry, outputs = run_block(length - remainder, remainder, carry, outputs)
    return carry, outputs


def _choose_block_size(length: int, limit: int) -> int:
    """Returns a size over half of `limit` that leaves few iterations to run, and few steps to compile."""
    limit = min(limit, length)
    return min(range(limit, limit // 2, -1), key=lambda size: length // size + size + length % size)
