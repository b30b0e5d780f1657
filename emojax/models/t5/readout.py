"""The output layer on a pretrained vocabulary head: Eq. 19-23 and 35-40 of the ME-VRPG paper, as corrections to it.

Every trained layer here starts at zero. The mixture is then the pretrained softmax, apart from a small copy mode.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from emojax.models.layers import Affine, Blueprint, Signals, cache_for_search
from emojax.models.readout import COPY_MODE, GENERIC_MODE, MODE_COUNT
from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.few_row_matmul import multiply_by_rows, should_stream_weights
from emojax.ops.matmul import matmul
from emojax.ops.mixture import Mixture, Softmax, compute_copy_log_probability
from emojax.ops.vocabulary_head.frozen_head import compute_log_normalizers
from emojax.ops.vocabulary_head.packing import compute_logits, pack_for_search
from emojax.ops.vocabulary_head.top_k import BLOCK_SIZE
from emojax.text.vocabulary import PAD

INITIAL_COPY_ODDS = 0.05
"""The ratio of the copy mode's probability to that of the vocabulary, before training."""
CORRECTION_SCALE = 0.01
"""The factor on a correction to a head's input. A pretrained head's weights are about 30 times those of a new layer."""


class FrozenHead(NamedTuple):
    """The rows of the pretrained head that form the softmax of one mode.

    Attributes:
        vocab_offset: The token id of the first row.
        matrix: One row for each token.
    """

    vocab_offset: int
    matrix: Float[Array, "V D"]


def build_zero_affine(blueprint: Blueprint, features: int, *input_names: str) -> Affine:
    """Returns `blueprint.affine(features, *input_names)` with initial weights of zero."""
    zero_config = dataclasses.replace(blueprint.config, init_std=0.0)
    return dataclasses.replace(blueprint, config=zero_config).affine(features, *input_names)


def has_emotional_mode(blueprint: Blueprint) -> bool:
    """Returns whether the emotion words of `blueprint` have a softmax of their own."""
    return blueprint.config.mode_controller and blueprint.sizes.emotion_words > 0


class PretrainedReadout(nn.Module):
    """A mixture of copying and the softmaxes of the generic head and, if there is one, the emotional head.

    The `signals` of its methods are those of `models.layers.Signals`, and `decoder_state`, the input that the
    pretrained head expects. Their second axis is the beam in search, and time in teacher forcing.
    """

    blueprint: Blueprint

    def setup(self) -> None:
        blueprint = self.blueprint
        model_size = blueprint.widths["state"]
        inputs = ("state", "context", "latent") if blueprint.config.copy else ("state", "latent")
        self.controller = build_zero_affine(blueprint, MODE_COUNT, "previous", *inputs, "emotion")  # Eq. 35 or 36
        if has_emotional_mode(blueprint):
            self.corrections = [
                build_zero_affine(blueprint, model_size, *inputs),  # Eq. 39
                build_zero_affine(blueprint, model_size, *inputs, "emotion"),  # Eq. 40
            ]
        else:
            self.corrections = [build_zero_affine(blueprint, model_size, *inputs, "emotion")]  # Eq. 19

    def compute_distribution(
        self,
        signals: Signals,
        attention: Float[Array, "B K M"],
        heads: Sequence[FrozenHead],
        context: Int[Array, "B M"],
        first_occurrences: Int[Array, "B M"],
    ) -> tuple[Mixture, Float[Array, "B K 3"]]:
        """Computes the next token's distribution, for search.

        Args:
            signals: The inputs and outputs of one decoder step.
            attention: The pointer's weights over the context.
            heads: The generic head, and any emotional head.
            context: The extended ids of the context tokens.
            first_occurrences: `find_first_occurrences(context)`.

        Returns:
            The mixture of Eq. 23 or 37, and the probabilities of the copy, generic and emotional modes.
        """
        softmaxes = [
            Softmax.from_logits(head.vocab_offset, self._compute_search_logits(features, head))
            for head, features in zip(heads, self._compute_head_inputs(signals), strict=True)
        ]
        log_normalizers = -jnp.concatenate([softmax.logit_offset for softmax in softmaxes], axis=-1)
        log_modes = self._compute_mode_log_probabilities(signals, log_normalizers)
        weighted_softmaxes = [
            softmax._replace(logit_offset=softmax.logit_offset + log_modes[..., mode, None])
            for mode, softmax in enumerate(softmaxes, start=GENERIC_MODE)
        ]
        modes = jnp.exp(log_modes)
        copy_probabilities = modes[..., COPY_MODE, None] * attention  # Eq. 22 and 38
        return Mixture(weighted_softmaxes, copy_probabilities, context, first_occurrences), modes

    def compute_log_probabilities(
        self,
        signals: Signals,
        log_attention: Float[Array, "B T M"],
        heads: Sequence[FrozenHead],
        context: Int[Array, "B M"],
        targets: Int[Array, "B T"],
    ) -> Float[Array, "B T"]:
        """Computes the logarithm of `compute_distribution` at the targets alone, for training.

        Args:
            signals: The inputs and outputs of all decoder steps.
            log_attention: The logarithm of the pointer's weights over the context.
            heads: The generic head, and any emotional head.
            context: The extended ids of the context tokens.
            targets: The extended ids of the reference tokens. No logits are computed where they are PAD.

        Returns:
            The log-probability of each target, which is 0 at padding.
        """
        token_mask = targets != PAD
        log_normalizers = []
        target_logits = []
        for head, features in zip(heads, self._compute_head_inputs(signals), strict=True):
            rows = features.reshape(targets.size, -1)
            row_normalizers = compute_log_normalizers(rows, head.matrix, token_mask.ravel(), self.blueprint.dtype)
            log_normalizers.append(row_normalizers.reshape(targets.shape))
            target_logits.append(self._compute_target_logits(features, head, targets))

        stacked_normalizers = jnp.stack(log_normalizers, axis=-1)
        log_modes = self._compute_mode_log_probabilities(signals, stacked_normalizers)
        log_copied = compute_copy_log_probability(log_attention.swapaxes(0, 1), context, targets.T).T  # Eq. 38
        log_generated = jnp.stack(target_logits, axis=-1) - stacked_normalizers  # Eq. 20, 39 and 40
        log_terms = log_modes[..., : 1 + len(heads)] + jnp.concatenate([log_copied[..., None], log_generated], axis=-1)
        return jnp.where(token_mask, jax.nn.logsumexp(log_terms, axis=-1), 0)  # Eq. 23 or 37

    def _compute_head_inputs(self, signals: Signals) -> list[Float[Array, "B Q D"]]:
        return [signals["decoder_state"] + CORRECTION_SCALE * correction(signals) for correction in self.corrections]

    def _compute_search_logits(self, features: Float[Array, "B K D"], head: FrozenHead) -> Float[Array, "B K V2"]:
        """Returns the logits of `head`, padded with MASKED_LOGIT to a multiple of BLOCK_SIZE."""
        if should_stream_weights(self.blueprint.dtype):
            padding = ((0, 0), (0, 0), (0, -len(head.matrix) % BLOCK_SIZE))
            return jnp.pad(multiply_by_rows(features, head.matrix), padding, constant_values=MASKED_LOGIT)
        packed_head = pack_for_search(head.matrix.T, jnp.zeros(len(head.matrix)), self.blueprint.dtype)
        return compute_logits(features, cache_for_search(self, f"head_{head.vocab_offset}", packed_head))

    def _compute_target_logits(
        self, features: Float[Array, "B T D"], head: FrozenHead, targets: Int[Array, "B T"]
    ) -> Float[Array, "B T"]:
        """Returns the logit of each target, or MASKED_LOGIT if it is not in `head`."""
        rows = targets - head.vocab_offset
        target_weights = jnp.take(head.matrix, rows, axis=0, mode="clip")
        # The operands are rounded as in the log-normalizer, which must not be less than the logit.
        logits = matmul(features[..., None, :], target_weights[..., None], self.blueprint.dtype)[..., 0, 0]
        return jnp.where((rows >= 0) & (rows < len(head.matrix)), logits, MASKED_LOGIT)

    def _compute_mode_log_probabilities(
        self, signals: Signals, log_normalizers: Float[Array, "B Q _"]
    ) -> Float[Array, "B Q 3"]:
        """Returns Eq. 36, or Eq. 21 and 35, with each head's share of the softmax over all heads added to its logit."""
        zeros = jnp.zeros_like(log_normalizers[..., :1])
        copy_logit = zeros + (math.log(INITIAL_COPY_ODDS) if self.blueprint.config.copy else MASKED_LOGIT)
        logits = [copy_logit, jax.nn.log_softmax(log_normalizers)]
        if not has_emotional_mode(self.blueprint):
            logits.append(zeros + MASKED_LOGIT)
        return jax.nn.log_softmax(jnp.concatenate(logits, axis=-1) + self.controller(signals))
