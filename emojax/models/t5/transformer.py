"""The encoder and decoder stacks of T5 v1.1, from embeddings to final states, and the decoder's key-value cache."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from emojax.models.t5.layers import (
    CrossAttention,
    FeedForward,
    FinalNormalization,
    KeyValues,
    Layer,
    MemoryProjection,
    PositionBias,
    SelfAttention,
)
from emojax.ops.array_types import MASKED_LOGIT
from emojax.search.state import SharedState

_NO_SLOT = -1


class Memory(NamedTuple):
    """The encoder's output, as the decoder attends to it.

    Attributes:
        key_values: The keys and values of each decoder layer.
        bias: MASKED_LOGIT at padding, and 0 elsewhere.
    """

    key_values: Sequence[KeyValues]
    bias: Float[Array, "B 1 1 S"]


class DecoderOutput(NamedTuple):
    """The decoder's output for Q queries: the positions of a reply, or the hypotheses of one step.

    Attributes:
        states: The normalized final states.
        attention: The cross-attention weights of the last layer, averaged over its heads.
    """

    states: Float[Array, "B Q D"]
    attention: Float[Array, "B Q S"]


class DecoderCache(NamedTuple):
    """The key-value cache, which search reorders without moving any key or value.

    Each example has one slot for each position and each row of the beam. A step writes to the slots of its position,
    and a hypothesis attends to those that its ancestors wrote. Search reorders only the indices of those slots.

    Attributes:
        ancestor_slots: For each hypothesis and position, the row that computed it, or _NO_SLOT for later positions.
        shared: The position of the next step, and each layer's keys and values, in which S is T times the beam size.
    """

    ancestor_slots: Int[Array, "B K T"]
    shared: SharedState


class TransformerEncoder(Layer):
    """The encoder stack."""

    @nn.compact
    def __call__(self, embeddings: Float[Array, "B S D"], token_mask: Bool[Array, "B S"]) -> Float[Array, "B S D"]:
        """Returns the final states of `embeddings`. No position attends to those where `token_mask` is false."""
        arguments = (self.architecture, self.dtype)
        positions = jnp.arange(token_mask.shape[1])
        position_bias = PositionBias(*arguments, is_bidirectional=True, name="position_bias")
        bias = position_bias(positions - positions[:, None]) + _convert_mask_to_bias(token_mask)[:, None, None]
        hidden = embeddings
        for index in range(self.architecture.encoder_layer_count):
            hidden, _ = SelfAttention(*arguments, name=f"self_attention_{index}")(hidden, bias)
            hidden = FeedForward(*arguments, name=f"feed_forward_{index}")(hidden)
        return FinalNormalization(*arguments, name="final")(hidden)


class TransformerDecoder(Layer):
    """The decoder stack. Teacher forcing and search differ only in the bias and the cache of self-attention."""

    def setup(self) -> None:
        arguments = (self.architecture, self.dtype)
        layer_indices = range(self.architecture.decoder_layer_count)
        self.position_bias = PositionBias(*arguments, is_bidirectional=False)
        self.self_attention = [SelfAttention(*arguments, is_stepwise=True) for _ in layer_indices]
        self.memory = [MemoryProjection(*arguments) for _ in layer_indices]
        self.cross_attention = [CrossAttention(*arguments, is_stepwise=True) for _ in layer_indices]
        self.feed_forward = [FeedForward(*arguments, is_stepwise=True) for _ in layer_indices]
        self.final = FinalNormalization(*arguments)

    def project_memory(self, encoder_states: Float[Array, "B S D"], token_mask: Bool[Array, "B S"]) -> Memory:
        """Returns what cross-attention needs of `encoder_states`, which are padding where `token_mask` is false."""
        key_values = [projection(encoder_states) for projection in self.memory]
        return Memory(key_values, _convert_mask_to_bias(token_mask)[:, None, None])

    def __call__(self, embeddings: Float[Array, "B T D"], memory: Memory) -> DecoderOutput:
        """Decodes all positions in parallel, from the `embeddings` of the tokens that precede them."""
        positions = jnp.arange(embeddings.shape[1])
        offsets = positions - positions[:, None]
        bias = self.position_bias(offsets) + _convert_mask_to_bias(offsets <= 0)
        output, _ = self._run_layers(embeddings, memory, bias[None], [None] * len(self.self_attention), None)
        return output

    def create_cache(self, batch_size: int, max_length: int, beam_size: int) -> DecoderCache:
        """Returns an empty cache for `max_length` steps of up to `beam_size` hypotheses, with one in each example."""
        architecture = self.architecture
        shape = (batch_size, architecture.head_count, max_length * beam_size, architecture.head_size)
        zeros = jnp.zeros(shape, self.dtype)
        key_values = [KeyValues(zeros.mT, zeros)] * architecture.decoder_layer_count
        return DecoderCache(jnp.full((batch_size, 1, max_length), _NO_SLOT), SharedState((jnp.int32(0), key_values)))

    def step(
        self, embeddings: Float[Array, "B K D"], memory: Memory, cache: DecoderCache
    ) -> tuple[DecoderOutput, DecoderCache]:
        """Decodes one position of each hypothesis, from the `embeddings` of the previous tokens."""
        position, key_values = cache.shared.value
        _, beam_width, max_length = cache.ancestor_slots.shape
        slot_count = key_values[0].values.shape[2] // max_length
        offsets = jnp.arange(max_length) - position
        ancestor_slots = jnp.where(offsets == 0, jnp.arange(beam_width)[:, None], cache.ancestor_slots)

        ancestor_mask = ancestor_slots[..., None] == jnp.arange(slot_count)
        bias = self.position_bias(offsets[None])[..., None] + _convert_mask_to_bias(ancestor_mask)[:, None]
        output, key_values = self._run_layers(
            embeddings, memory, lax.collapse(bias, 3), key_values, cache_index=position * slot_count
        )
        return output, DecoderCache(ancestor_slots, SharedState((position + 1, key_values)))

    def _run_layers(
        self,
        hidden: Float[Array, "B Q D"],
        memory: Memory,
        bias: Float[Array, "#B G Q S"],
        caches: Sequence[KeyValues | None],
        cache_index: Int[Array, ""] | None,
    ) -> tuple[DecoderOutput, list[KeyValues]]:
        new_caches = []
        for index, cache in enumerate(caches):
            hidden, key_values = self.self_attention[index](hidden, bias, cache, cache_index)
            hidden, attention = self.cross_attention[index](hidden, memory.key_values[index], memory.bias)
            hidden = self.feed_forward[index](hidden)
            new_caches.append(key_values)
        return DecoderOutput(self.final(hidden), attention.mean(1)), new_caches


def _convert_mask_to_bias(mask: Bool[Array, "*N"]) -> Float[Array, "*N"]:
    return jnp.where(mask, 0, MASKED_LOGIT)
