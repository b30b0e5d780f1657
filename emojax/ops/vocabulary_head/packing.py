"""Packs a vocabulary head's kernel and bias into one aligned matrix, so that its logits take one multiplication."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.backend_tuning import get_tuning
from emojax.ops.matmul import matmul_forward, matmul_transposed
from emojax.ops.vocabulary_head.top_k import BLOCK_SIZE

ROW_MULTIPLE = 16
COLUMN_MULTIPLE = BLOCK_SIZE

PackedHead = Float[Array, "I2 V2"]
"""A kernel above its bias, padded to multiples of ROW_MULTIPLE and COLUMN_MULTIPLE. Padding has masked logits."""


class TransposedHead(NamedTuple):
    """A packed head in transposed layout.

    Attributes:
        matrix: One row for each token.
    """

    matrix: Float[Array, "V2 I2"]


SearchHead = PackedHead | TransposedHead
"""A packed head in either layout."""


def pack_head(kernel: Float[Array, "I V"], bias: Float[Array, " V"], dtype: DTypeLike) -> PackedHead:
    """Returns `kernel` and `bias` as one matrix of `dtype`, which saves a pass over the logits to add the bias.

    The bias takes two rows, its bfloat16 value and the rounding error, so that it keeps 16 significant bits.
    """
    column_padding = (0, -bias.size % COLUMN_MULTIPLE)
    rounded_bias = lax.reduce_precision(bias, exponent_bits=8, mantissa_bits=7)
    bias_rows = jnp.stack([rounded_bias, bias - rounded_bias])
    row_padding = (0, -(len(kernel) + len(bias_rows)) % ROW_MULTIPLE)
    bias_rows = jnp.pad(bias_rows, ((0, 0), column_padding), constant_values=MASKED_LOGIT)
    bias_rows = jnp.pad(bias_rows, (row_padding, (0, 0)))
    # The cast comes last, because XLA:CPU is ten times slower to concatenate bfloat16 arrays.
    return jnp.concatenate([jnp.pad(kernel, ((0, 0), column_padding)), bias_rows]).astype(dtype)


def pack_for_search(kernel: Float[Array, "I V"], bias: Float[Array, " V"], dtype: DTypeLike) -> SearchHead:
    """Returns `pack_head(kernel, bias, dtype)` in the fastest layout for few rows. Only float32 is ever transposed."""
    packed_head = pack_head(kernel, bias, dtype)
    if get_tuning().transpose_search_heads and dtype == jnp.float32:
        return TransposedHead(packed_head.T)
    return packed_head


def absorb_memory_into_head(head: SearchHead, start: int, memory: Float[Array, "M D"]) -> Float[Array, "_ V2"]:
    """Multiplies an attention memory into a head, which then takes attention weights in place of a context vector.

    Args:
        head: A packed head whose features include the context vector `weights @ memory`.
        start: The index of the context vector's first feature.
        memory: The memory of a single example.

    Returns:
        A packed head whose D rows from `start` on are replaced by M rows.
    """
    packed_head = head.matrix.T if isinstance(head, TransposedHead) else head
    leading_rows, context_rows, trailing_rows = jnp.split(packed_head, [start, start + memory.shape[1]])
    attention_rows = matmul_forward(memory, context_rows).astype(packed_head.dtype)
    return jnp.concatenate([leading_rows, attention_rows, trailing_rows])


def append_bias_columns(features: Float[Array, "*N I"], packed_head: PackedHead) -> Float[Array, "*N I2"]:
    """Returns `features` with a column of ones for each bias row and padding row of `packed_head`."""
    ones = jnp.ones((*features.shape[:-1], len(packed_head) - features.shape[-1]))
    return jnp.concatenate([features, ones], axis=-1)


def compute_logits(
    features: Float[Array, "*N I"], head: SearchHead, result_dtype: DTypeLike = jnp.float32
) -> Float[Array, "*N V2"]:
    """Computes `features @ kernel + bias`, without an optimized gradient.

    Args:
        features: The head's input.
        head: The packed kernel and bias.
        result_dtype: The dtype of the logits. A `TransposedHead` always returns float32.

    Returns:
        The logits, which are at most MASKED_LOGIT in the padding columns.
    """
    if isinstance(head, TransposedHead):
        return matmul_transposed(append_bias_columns(features, head.matrix.T), head.matrix)
    is_single_row = features.size == features.shape[-1]
    if is_single_row and get_tuning().pad_matmul_rows:
        return compute_logits(jnp.stack([features, jnp.zeros_like(features)]), head, result_dtype)[0]
    return matmul_forward(append_bias_columns(features, head), head, result_dtype)
