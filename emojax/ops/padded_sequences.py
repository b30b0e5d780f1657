"""Batches of variable-length sequences that can be sliced, reversed and concatenated under `jax.jit`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from emojax.ops.array_types import PyTree


class PaddedSequences(NamedTuple):
    """One sequence in each row, padded on the right with zeros.

    Attributes:
        items: A pytree whose leaves are B x T x ...
        length: The number of items in each row, excluding padding.
    """

    items: PyTree
    length: Int[Array, " B"]

    @classmethod
    def from_single_item(cls, item: PyTree) -> "PaddedSequences":
        """Returns sequences of length 1, given an `item` whose leaves are B x ..."""
        batch_size = len(jax.tree.leaves(item)[0])
        return cls(jax.tree.map(lambda leaf: leaf[:, None], item), jnp.ones(batch_size, int))

    @property
    def padded_length(self) -> int:
        """The static size T of the sequence axis."""
        return jax.tree.leaves(self.items)[0].shape[1]

    def gather_items(self, indices: Int[Array, "#B N"], length: Int[Array, " B"]) -> "PaddedSequences":
        """Returns the items at the first `length` of each row's `indices`. `length` is clipped to the range 0 to N."""
        length = jnp.clip(length, 0, indices.shape[1])
        item_mask = jnp.arange(indices.shape[1]) < length[:, None]

        @jax.vmap
        def gather_rows(row: Array, row_indices: Array) -> Array:
            return row.at[row_indices].get(mode="clip")

        def gather_leaf(leaf: Array) -> Array:
            gathered = gather_rows(leaf, jnp.broadcast_to(indices, item_mask.shape))
            mask_shape = item_mask.shape + (1,) * (leaf.ndim - 2)
            return jnp.where(item_mask.reshape(mask_shape), gathered, 0)

        return PaddedSequences(jax.tree.map(gather_leaf, self.items), length)

    def slice_range(self, start: Int[Array, " B"], stop: Int[Array, " B"]) -> "PaddedSequences":
        """Returns `row[start:stop]` for each row, at the same padded length."""
        return self.gather_items(start[:, None] + jnp.arange(self.padded_length), stop - start)

    def split_at_index(self, index: Int[Array, " B"]) -> tuple["PaddedSequences", "PaddedSequences"]:
        """Returns the items before `index` in reverse order, and the items after `index`."""
        items_before = self.slice_range(0 * index, index).reverse_rows()
        items_after = self.slice_range(index + 1, self.length)
        return items_before, items_after

    def reverse_rows(self, row_mask: Bool[Array, " B"] | bool = True) -> "PaddedSequences":
        """Reverses the sequences where `row_mask` is true. The padding stays on the right."""
        positions = jnp.arange(self.padded_length)
        indices = jnp.where(jnp.reshape(row_mask, (-1, 1)), self.length[:, None] - 1 - positions, positions)
        return self.gather_items(indices, self.length)

    def append_sequences(self, other: "PaddedSequences", padded_length: int) -> "PaddedSequences":
        """Returns each sequence followed by the same row of `other`, padded or truncated to `padded_length`."""
        items = jax.tree.map(lambda *leaves: jnp.concatenate(leaves, axis=1), self.items, other.items)
        positions = jnp.arange(padded_length)
        left_length = self.length[:, None]
        # The indices skip the padding between the two sequences.
        indices = jnp.where(positions < left_length, positions, positions - left_length + self.padded_length)
        return self._replace(items=items).gather_items(indices, self.length + other.length)

    def repeat_rows(self, count: int) -> "PaddedSequences":
        """Returns a batch in which each row occurs `count` times consecutively."""
        return jax.tree.map(lambda leaf: jnp.repeat(leaf, count, axis=0), self)
