"""The sublayers of T5 v1.1 (Raffel et al., 2020; Shazeer, 2020). None has a bias.

In the shapes, G is the number of attention heads, Q the number of queries, and S the number of keys.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from emojax.models.layers import SEARCH_CACHE_COLLECTION, cache_for_search
from emojax.ops.few_row_matmul import (
    MAX_BLOCKED_ROW_COUNT,
    multiply_by_blocks,
    should_stream_weights,
    split_kernel_columns,
)
from emojax.ops.matmul import matmul
from emojax.text.backbone.architecture import Architecture


class KeyValues(NamedTuple):
    """What one attention layer attends to.

    Attributes:
        keys: The keys, transposed for their multiplication with the queries.
        values: The values.
    """

    keys: Float[Array, "B G A S"]
    values: Float[Array, "B G S A"]

    def insert_entries(self, entries: Self, start_index: Int[Array, ""]) -> Self:
        """Returns a copy in which `entries` replace the keys and values from `start_index` on."""
        return self._replace(
            keys=lax.dynamic_update_slice_in_dim(self.keys, entries.keys.astype(self.keys.dtype), start_index, 3),
            values=lax.dynamic_update_slice_in_dim(self.values, entries.values.astype(self.keys.dtype), start_index, 2),
        )


class Layer(nn.Module):
    """The base class of the Transformer's modules.

    Attributes:
        architecture: The dimensions.
        dtype: The compute dtype of matrix multiplications. The residual stream is float32.
        is_stepwise: Whether search runs the module in every step, and therefore on few rows.
    """

    architecture: Architecture
    dtype: DTypeLike
    is_stepwise: bool = dataclasses.field(default=False, kw_only=True)

    def apply_kernel(self, name: str, inputs: Float[Array, "*N I"], output_size: int) -> Float[Array, "*N O"]:
        """Declares the kernel `name`, and returns `inputs` multiplied by it."""
        input_size = inputs.shape[-1]
        kernel = self.param(name, nn.initializers.normal(input_size**-0.5), (input_size, output_size))
        if self.dtype != kernel.dtype:
            kernel = cache_for_search(self, name, kernel, self.dtype)
        elif self.is_stepwise and should_stream_weights(self.dtype):
            blocks = cache_for_search(self, name, split_kernel_columns(kernel))
            is_search = self.has_variable(SEARCH_CACHE_COLLECTION, name)
            if is_search and math.prod(inputs.shape[:-1]) <= MAX_BLOCKED_ROW_COUNT:
                return multiply_by_blocks(inputs, blocks)[..., :output_size]
        return matmul(inputs, kernel, self.dtype)

    def normalize_inputs(self, inputs: Float[Array, "*N D"]) -> Float[Array, "*N D"]:
        """Declares the parameter `scale`, and returns T5's layer normalization of `inputs`, which keeps their mean."""
        scale = self.param("scale", nn.initializers.ones, inputs.shape[-1:])
        return scale * normalize_rms(inputs, self.architecture.epsilon)

    def project_to_heads(self, name: str, inputs: Float[Array, "B Q D"], count: int) -> list[Float[Array, "B G Q A"]]:
        """Returns `count` projections of `inputs`, each split into heads, from one multiplication by kernel `name`."""
        head_shape = (self.architecture.head_count, self.architecture.head_size)
        projections = jnp.split(self.apply_kernel(name, inputs, count * math.prod(head_shape)), count, axis=-1)
        return [projection.reshape(*inputs.shape[:2], *head_shape).swapaxes(1, 2) for projection in projections]

    def apply_attention(
        self, queries: Float[Array, "B G Q A"], key_values: KeyValues, bias: Float[Array, "#B #G #Q S"]
    ) -> tuple[Float[Array, "B Q D"], Float[Array, "B G Q S"]]:
        """Returns the output and the weights of dot-product attention, whose scores T5 does not scale."""
        weights = jax.nn.softmax(matmul(queries, key_values.keys, self.dtype) + bias)
        head_outputs = matmul(weights, key_values.values, self.dtype).swapaxes(1, 2)
        return self.apply_kernel("output", lax.collapse(head_outputs, 2), self.architecture.model_size), weights


class SelfAttention(Layer):
    """A residual block of self-attention."""

    @nn.compact
    def __call__(
        self,
        hidden: Float[Array, "B Q D"],
        bias: Float[Array, "#B G Q S"],
        cache: KeyValues | None = None,
        cache_index: Int[Array, ""] | None = None,
    ) -> tuple[Float[Array, "B Q D"], KeyValues]:
        """Applies the block.

        Args:
            hidden: The residual stream.
            bias: The position bias, with MASKED_LOGIT at the keys that a query may not attend to.
            cache: The keys and values of earlier steps. Default: `hidden` attends only to itself.
            cache_index: The index in `cache` at which the keys and values of `hidden` are stored.

        Returns:
            The new residual stream, and the keys and values that it attended to.
        """
        queries, keys, values = self.project_to_heads("query_key_value", self.normalize_inputs(hidden), 3)
        key_values = KeyValues(keys.mT, values)
        if cache is not None and cache_index is not None:
            key_values = cache.insert_entries(key_values, cache_index)
        output, _ = self.apply_attention(queries, key_values, bias)
        return hidden + output, key_values


class MemoryProjection(Layer):
    """The keys and values of one cross-attention block. All steps and hypotheses of an example share them."""

    @nn.compact
    def __call__(self, memory: Float[Array, "B S D"]) -> KeyValues:
        """Returns the keys and values of the encoder's output `memory`."""
        keys, values = self.project_to_heads("key_value", memory, 2)
        return KeyValues(keys.mT, values)


class CrossAttention(Layer):
    """A residual block of attention over the encoder's output."""

    @nn.compact
    def __call__(
        self, hidden: Float[Array, "B Q D"], key_values: KeyValues, bias: Float[Array, "B 1 1 S"]
    ) -> tuple[Float[Array, "B Q D"], Float[Array, "B G Q S"]]:
        """Returns the new residual stream and the attention weights. `bias` masks the padding of `key_values`."""
        (queries,) = self.project_to_heads("query", self.normalize_inputs(hidden), 1)
        output, weights = self.apply_attention(queries, key_values, bias)
        return hidden + output, weights


class FeedForward(Layer):
    """A residual block with a gated GELU."""

    @nn.compact
    def __call__(self, hidden: Float[Array, "B Q D"]) -> Float[Array, "B Q D"]:
        """Returns the new residual stream."""
        inputs = self.normalize_inputs(hidden)
        gates = jax.nn.gelu(self.apply_kernel("gate", inputs, self.architecture.feed_forward_size), approximate=True)
        values = self.apply_kernel("value", inputs, self.architecture.feed_forward_size)
        return hidden + self.apply_kernel("output", gates * values, self.architecture.model_size)


class FinalNormalization(Layer):
    """The normalization after the last block of a stack."""

    @nn.compact
    def __call__(self, hidden: Float[Array, "B Q D"]) -> Float[Array, "B Q D"]:
        """Returns the stack's output for the residual stream `hidden`."""
        return self.normalize_inputs(hidden)


class PositionBias(Layer):
    """A bias on attention scores for each bucket of relative positions. All layers of a stack share it.

    Attributes:
        is_bidirectional: Whether later keys have buckets of their own.
    """

    is_bidirectional: bool = dataclasses.field(kw_only=True)

    @nn.compact
    def __call__(self, offsets: Int[Array, "Q S"]) -> Float[Array, "G Q S"]:
        """Returns the bias of each of `offsets`, a key's position minus its query's."""
        architecture = self.architecture
        table = self.param("table", nn.initializers.zeros, (architecture.bucket_count, architecture.head_count))
        return jnp.asarray(table).T[:, self._compute_buckets(offsets)]

    def _compute_buckets(self, offsets: Int[Array, "Q S"]) -> Int[Array, "Q S"]:
        """Half of a direction's buckets hold one distance each, and the others grow logarithmically."""
        bucket_count = self.architecture.bucket_count
        if self.is_bidirectional:
            bucket_count //= 2
            first_buckets = jnp.where(offsets > 0, bucket_count, 0)
            distances = jnp.abs(offsets)
        else:
            first_buckets = jnp.zeros_like(offsets)
            distances = jnp.maximum(-offsets, 0)
        # The bounds are computed on the host, because a logarithm's rounding differs between devices.
        exact_count = bucket_count // 2
        growth = (self.architecture.max_distance / exact_count) ** (1 / (bucket_count - exact_count))
        lower_bounds = [*range(1, exact_count)]
        lower_bounds += [
            math.ceil(round(exact_count * growth**index, 6)) for index in range(bucket_count - exact_count)
        ]
        return first_buckets + (distances[..., None] >= jnp.array(lower_bounds)).sum(-1)


def normalize_rms(inputs: Float[Array, "*N D"], epsilon: float = 1e-6) -> Float[Array, "*N D"]:
    """Returns `inputs` divided by the root of `epsilon` plus their mean square."""
    return inputs * lax.rsqrt(jnp.square(inputs).mean(-1, keepdims=True) + epsilon)
