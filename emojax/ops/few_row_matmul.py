"""Multiplies a few float32 rows by large weights, as a Transformer's search step does, for `stream_search_weights`.

XLA:CPU repacks the right operand of every multiplication, which for a few rows takes longer than reading it. Both
forms here avoid that, and are about twice as fast for one beam.
"""

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from emojax.ops.backend_tuning import get_tuning
from emojax.ops.matmul import matmul_forward

BLOCK_COLUMN_COUNT = 16
"""The width of the tile into which XLA:CPU would repack a kernel."""
MAX_BLOCKED_ROW_COUNT = 24
"""With more rows, repeating them for every block costs more than repacking the kernel."""


def should_stream_weights(dtype: DTypeLike) -> bool:
    """Returns whether search uses this module for multiplications in the compute `dtype`."""
    return get_tuning().stream_search_weights and dtype == jnp.float32


def split_kernel_columns(kernel: Float[Array, "I O"]) -> Float[Array, "G I 16"]:
    """Returns `kernel` in contiguous blocks of BLOCK_COLUMN_COUNT columns, the last of which is padded with zeros."""
    padded_kernel = jnp.pad(kernel, ((0, 0), (0, -kernel.shape[1] % BLOCK_COLUMN_COUNT)))
    return padded_kernel.reshape(len(kernel), -1, BLOCK_COLUMN_COUNT).swapaxes(0, 1)


def multiply_by_blocks(inputs: Float[Array, "*N I"], blocks: Float[Array, "G I 16"]) -> Float[Array, "*N O"]:
    """Returns `inputs @ kernel`, with any padding columns, where `blocks` is `split_kernel_columns(kernel)`."""
    products = matmul_forward(jnp.broadcast_to(inputs, (len(blocks), *inputs.shape)), blocks)
    return jnp.moveaxis(products, 0, -2).reshape(*inputs.shape[:-1], -1)


def multiply_by_rows(inputs: Float[Array, "*N I"], matrix: Float[Array, "O I"]) -> Float[Array, "*N O"]:
    """Returns `inputs @ matrix.T`, computed with `matrix` as the left operand."""
    columns = _materialize_transpose(inputs.reshape(-1, inputs.shape[-1]))
    return _materialize_transpose(matmul_forward(matrix, columns)).reshape(*inputs.shape[:-1], -1)


def _materialize_transpose(matrix: Float[Array, "N O"]) -> Float[Array, "O N"]:
    """Between barriers on flattened arrays, the transpose cannot be folded into a multiplication."""
    matrix = lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
    return lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.T.shape)
