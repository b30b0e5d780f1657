"""Top-k selection, optimized for short rows and for rows as long as a vocabulary."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from emojax.ops.backend_tuning import get_tuning

BLOCK_SIZE = 128
TopK = tuple[Float[Array, "*rows k"], Int[Array, "*rows k"]]
"""The values, largest first, and their indices."""


def top_k(values: Float[Array, "*rows N"], k: int) -> TopK:
    """Returns the `k` largest of `values` and their indices, as `lax.top_k` does.

    For short rows, a GPU counts each value's rank in two fused kernels instead of sorting.
    """
    length = values.shape[-1]
    if values.size * length > get_tuning().max_rank_comparisons:
        top_values, indices = lax.top_k(values, k)
        return top_values, indices
    positions = jnp.arange(length)
    value = values[..., :, None]
    other = values[..., None, :]
    ranks = jnp.where(positions < positions[:, None], other >= value, other > value).sum(-1)
    rank_mask = ranks[..., None, :] == jnp.arange(k)[:, None]
    return jnp.where(rank_mask, other, -jnp.inf).max(-1), jnp.where(rank_mask, positions, 0).max(-1)


def split_into_blocks(values: Float[Array, "*rows V2"]) -> Float[Array, "*rows X 128"]:
    """Splits the last axis of `values`, whose size is a multiple of BLOCK_SIZE, into blocks."""
    return values.reshape(*values.shape[:-1], -1, BLOCK_SIZE)


def compute_blockwise_top_k(blocks: Float[Array, "*rows X 128"], k: int) -> TopK:
    """Returns the top `k` of each row of `blocks`, which are within the `k` blocks that have the largest maxima."""
    _, block_indices = top_k(blocks.max(-1), min(k, blocks.shape[-2]))
    candidates = jnp.take_along_axis(blocks, block_indices[..., None], -2, mode="clip")
    return _select_from_blocks(candidates, block_indices, k)


@functools.partial(jnp.vectorize, excluded=(3,), signature="(b,w),(b),(n)->(k),(k)")
def compute_unblocked_top_k(
    blocks: Float[Array, "*rows X 128"], maxima: Float[Array, "*rows X"], blocked: Int[Array, "*rows N"], k: int
) -> TopK:
    """Returns the top `k` of each row, excluding some indices. It reads only the best blocks and the affected ones.

    Args:
        blocks: The rows, split into blocks.
        maxima: The maximum of each block.
        blocked: Indices whose values count as -inf. An index outside the row is ignored.
        k: The number of values to return.

    Returns:
        The values, largest first, and their indices in the flattened row.
    """
    if k + len(blocked) >= len(blocks):  # that would read as much as the whole row
        row = blocks.ravel().at[blocked].set(-jnp.inf, mode="drop", wrap_negative_indices=False)
        return top_k(row, min(k, row.size))
    blocked_blocks = jnp.where((blocked >= 0) & (blocked < blocks.size), blocked // BLOCK_SIZE, len(blocks))

    def gather_masked_blocks(indices: Int[Array, " C"]) -> Float[Array, "C 128"]:
        """Returns the blocks at `indices`, masked. If an index occurs twice, only one of the copies is masked."""
        slots = jnp.full(len(blocks) + 1, len(indices)).at[indices].set(jnp.arange(len(indices)))
        gathered = blocks.at[indices].get(mode="clip")
        return gathered.at[slots[blocked_blocks], blocked % BLOCK_SIZE].set(-jnp.inf, mode="drop")

    maxima = maxima.at[blocked_blocks].min(gather_masked_blocks(blocked_blocks).max(-1), mode="drop")
    _, block_indices = lax.top_k(maxima, k)
    block_indices = jnp.sort(block_indices)
    return _select_from_blocks(gather_masked_blocks(block_indices), block_indices, k)


def _select_from_blocks(candidates: Float[Array, "*rows C 128"], block_indices: Int[Array, "*rows C"], k: int) -> TopK:
    """Returns the top `k` of the blocks `candidates`, with indices into the row that they were gathered from."""
    candidates = candidates.reshape(*block_indices.shape[:-1], -1)
    values, indices = top_k(candidates, min(k, candidates.shape[-1]))
    source_blocks = jnp.take_along_axis(block_indices, indices // BLOCK_SIZE, -1, mode="clip")
    return values, source_blocks * BLOCK_SIZE + indices % BLOCK_SIZE
