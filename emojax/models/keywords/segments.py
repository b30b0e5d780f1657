"""Segments: the parts of a reply that a keyword model decodes one at a time, each outward from a keyword."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from emojax.models.keywords.gru_layers import GruDecoder, VocabularyHead
from emojax.models.layers import Blueprint
from emojax.ops.padded_sequences import PaddedSequences
from emojax.search.beam import Hypotheses
from emojax.text.vocabulary import END


class SegmentDecoder(nn.Module):
    """The layers that decode one segment: a GRU decoder and a vocabulary head of its own.

    Attributes:
        blueprint: The model's dimensions and dtype.
        head_input_names: The inputs of the head. The decoder has attention if they include "context".
        bridge_input_names: The final states of an encoder from which the initial state is computed.
        is_segment_head: False if the decoder is trained on complete replies. See `VocabularyHead`.
    """

    blueprint: Blueprint
    head_input_names: tuple[str, ...]
    bridge_input_names: tuple[str, ...] = ("forward", "backward")
    is_segment_head: bool = True

    def setup(self) -> None:
        input_names = ("previous", "context") if "context" in self.head_input_names else ("previous",)
        self.gru = GruDecoder(self.blueprint, input_names, self.bridge_input_names)
        self.head = VocabularyHead(self.blueprint, self.head_input_names, self.is_segment_head)


class TokenOutputs(NamedTuple):
    """The items of a `PaddedSequences` of decoded tokens. Slicing and reversing keep the three arrays aligned.

    Attributes:
        ids: The token ids.
        log_probabilities: The log-probability of each token.
        attention: The attention weights over the post, or 0 for a decoder that does not attend to the post.
    """

    ids: Int[Array, "B T"]
    log_probabilities: Float[Array, "B T"]
    attention: Float[Array, "B T M"]


class DecodedSegment(NamedTuple):
    """The K hypotheses of each example for a segment or a complete reply, flattened to N = B * K rows.

    Attributes:
        tokens: Sequences of `TokenOutputs`, without EOS tokens.
        log_probability: The log-probability of each hypothesis, including its EOS tokens. -inf for an empty beam slot.
        ended: False where the hypothesis was truncated at the maximum length.
    """

    tokens: PaddedSequences
    log_probability: Float[Array, " N"]
    ended: Bool[Array, " N"]

    @classmethod
    def from_hypotheses(cls, hypotheses: Hypotheses) -> "DecodedSegment":
        """Flattens the `hypotheses` of `beam_search`, whose extras are attention weights, and removes EOS tokens."""
        rows = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), hypotheses)
        tokens = PaddedSequences(TokenOutputs(rows.tokens, rows.log_probabilities, rows.extras), rows.lengths)
        tokens_without_eos = tokens.slice_range(0 * rows.lengths, rows.lengths - rows.ended)
        log_probability = jnp.where(rows.scores > -jnp.inf, rows.log_probabilities.sum(-1), -jnp.inf)
        return cls(tokens_without_eos, log_probability, rows.ended)

    def select_best(self, beam_size: int) -> "DecodedSegment":
        """Returns the best of each example's `beam_size` hypotheses, as B rows."""
        return jax.tree.map(lambda leaf: leaf[::beam_size], self)


def build_segment_targets(
    segment: PaddedSequences, example_mask: Bool[Array, " B"], padded_length: int
) -> Int[Array, "T B"]:
    """Builds the teacher-forcing targets of a segment.

    Args:
        segment: The segment's token ids, in decoding order.
        example_mask: False for a row that only pads the batch. All of its targets are PAD.
        padded_length: The number of steps, T.

    Returns:
        The ids of `segment` followed by an EOS token, time-major.
    """
    eos_tokens = PaddedSequences.from_single_item(jnp.full(len(example_mask), END))
    targets = segment.append_sequences(eos_tokens, padded_length).items
    return (targets * example_mask[:, None]).T
