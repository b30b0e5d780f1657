"""Maps a function over the masked rows of a batch in bounded chunks, although their count is known only at run time."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from emojax.ops.array_types import PyTree, ceil_divide, round_up
from emojax.ops.backend_tuning import get_chunk_sixteenths, get_tuning

ROW_ALIGNMENT = 16
MIN_CHUNK_COUNT = 4
"""Fixed-size chunks are small enough to make this many, since half of the last one is wasted on average."""
ChunkFunction = Callable[[PyTree, Bool[Array, " N"]], tuple[PyTree, PyTree]]
"""`function(chunk, chunk_mask) -> (row_results, sums)`. Only rows where `chunk_mask` is true may add to `sums`."""


def map_masked_rows(
    function: ChunkFunction, rows: PyTree, row_mask: Bool[Array, " N"], weight_count: int, is_segment_head: bool = False
) -> tuple[PyTree, PyTree]:
    """Applies `function` to the rows where `row_mask` is true.

    Args:
        function: The computation for one chunk.
        rows: Arrays whose first axis has one entry for each row.
        row_mask: The rows to compute.
        weight_count: The number of weights by which `function` multiplies each row.
        is_segment_head: Whether the rows hold only one segment of each reply, so that most are masked out.

    Returns:
        The results of all rows, which are 0 where `row_mask` is false, and the sums over all chunks.
    """
    tuning = get_tuning()
    if tuning.variable_chunk_sizes:
        chunk_count = ceil_divide(row_mask.size, tuning.max_chunk_rows)
        sixteenth = ceil_divide(row_mask.size, 16 * chunk_count)
        sizes = [sixteenth * count for count in get_chunk_sixteenths(weight_count, is_segment_head)]
        return _map_chunks(function, rows, row_mask, chunk_size=sizes[-1], last_chunk_sizes=sizes)
    if row_mask.size <= tuning.max_chunk_rows:
        return _map_all_rows(function, rows, row_mask)
    chunk_size = compute_fixed_chunk_size(row_mask.size, tuning.max_chunk_rows)
    return _map_chunks(function, rows, row_mask, chunk_size, last_chunk_sizes=[])


def compute_fixed_chunk_size(row_count: int, max_chunk_rows: int) -> int:
    """Returns the chunk size for a `row_count` above `max_chunk_rows`, when `variable_chunk_sizes` is off."""
    return min(round_up(ceil_divide(row_count, MIN_CHUNK_COUNT), ROW_ALIGNMENT), max_chunk_rows)


def _map_all_rows(function: ChunkFunction, rows: PyTree, row_mask: Bool[Array, " N"]) -> tuple[PyTree, PyTree]:
    """Computes the masked-out rows too, which needs no control flow."""

    def pad_rows(leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, -row_mask.size % ROW_ALIGNMENT)] + [(0, 0)] * (leaf.ndim - 1))

    def mask_rows(leaf: Array) -> Array:
        return jnp.where(jnp.expand_dims(row_mask, range(1, leaf.ndim)), leaf[: row_mask.size], 0)

    results, sums = function(*jax.tree.map(pad_rows, (rows, row_mask)))
    return jax.tree.map(mask_rows, results), sums


def _map_chunks(
    function: ChunkFunction, rows: PyTree, row_mask: Bool[Array, " N"], chunk_size: int, last_chunk_sizes: list[int]
) -> tuple[PyTree, PyTree]:
    """Loops over chunks of the selected rows. The last has the smallest sufficient size in `last_chunk_sizes`."""
    row_count = row_mask.size
    selected_count = row_mask.sum()
    (row_indices,) = jnp.nonzero(row_mask, size=round_up(row_count, chunk_size), fill_value=row_count)

    def run_chunk(size: int, chunk_index: int | Int[Array, ""], results: PyTree = None) -> tuple[PyTree, PyTree]:
        indices = lax.dynamic_slice_in_dim(row_indices, chunk_index * chunk_size, size)
        chunk = jax.tree.map(lambda leaf: jnp.asarray(leaf).at[indices].get(mode="clip"), rows)
        chunk_results, sums = function(chunk, indices < row_count)
        if results is None:
            results = jax.tree.map(lambda leaf: jnp.zeros_like(leaf, shape=(row_count, *leaf.shape[1:])), chunk_results)
        return jax.tree.map(lambda old, new: old.at[indices].set(new, mode="drop"), results, chunk_results), sums

    def add_chunk(chunk_index: Int[Array, ""], carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        results, sums = carry
        results, chunk_sums = run_chunk(chunk_size, chunk_index, results)
        return results, jax.tree.map(jnp.add, sums, chunk_sums)

    if not last_chunk_sizes:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(functools.partial(run_chunk, chunk_size, 0)))
        return lax.fori_loop(0, ceil_divide(selected_count, chunk_size), add_chunk, zeros)

    # The last chunk runs first: when it is the only one, as in most batches, the sums need no second pass.
    last_index = jnp.maximum(selected_count - 1, 0) // chunk_size
    branch_index = (jnp.array(last_chunk_sizes) < selected_count - last_index * chunk_size).sum()
    carry = lax.switch(branch_index, [functools.partial(run_chunk, size) for size in last_chunk_sizes], last_index)
    return lax.fori_loop(0, last_index, add_chunk, carry) if row_count > chunk_size else carry
