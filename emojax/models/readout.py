"""The output layer, from the decoder's signals to word probabilities: Eq. 19-23 and 35-40 of the ME-VRPG paper."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from emojax.models.encoder import EncoderOutput
from emojax.models.layers import Blueprint, Signals, concatenate_inputs
from emojax.models.shared import SKIPPED_TARGET, compute_head_likelihood
from emojax.models.vocabulary_layer import VocabularyLayer, build_vocabulary_head
from emojax.ops.array_types import MASKED_LOGIT, PyTree
from emojax.ops.backend_tuning import should_fold_memory
from emojax.ops.mixture import Mixture, Softmax, compute_copy_log_probability, find_first_occurrences
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs
from emojax.ops.vocabulary_head.packing import SearchHead, absorb_memory_into_head, compute_logits
from emojax.text.vocabulary import PAD

# The indices on a mode axis, for m_t = 1, 2, 3 in Eq. 36. A disabled mode has probability 0.
COPY_MODE = 0
GENERIC_MODE = 1
EMOTIONAL_MODE = 2
MODE_COUNT = 3


class ReadoutProtocol(Protocol):
    """The output layer's interface. `Network.READOUT` is a Flax module with these methods."""

    def __init__(self, blueprint: Blueprint) -> None: ...

    def start(self, encoder_output: EncoderOutput) -> PyTree:
        """Returns the readout cache: everything that is computed from `encoder_output` once for all steps."""

    def distribution(
        self, signals: Signals, attention: Float[Array, "B K M"], cache: PyTree
    ) -> tuple[Mixture, Float[Array, "B K 3"]]:
        """Computes the next token's distribution, for search.

        Args:
            signals: The inputs and outputs of one decoder step, each of shape B K _.
            attention: The step's attention weights over the context.
            cache: The result of `start`.

        Returns:
            The distribution over each example's extended vocabulary, and the probabilities of the copy, generic and
            emotional modes.
        """

    def log_likelihood(
        self,
        signals: Signals,
        log_attention: Float[Array, "T B M"],
        cache: PyTree,
        targets: Int[Array, "T B"],
        sample_key: Key[Array, ""] | None,
    ) -> tuple[Float[Array, ""], Float[Array, "T B"]]:
        """Computes the logarithm of `distribution` at the targets alone, for training.

        Args:
            signals: The inputs and outputs of all decoder steps, each of shape T B _.
            log_attention: The logarithm of the attention weights over the context.
            cache: The result of `start`.
            targets: The extended ids of the reference tokens, padded with PAD.
            sample_key: The random key of sampled softmax. If None, the result must be exact.

        Returns:
            The sum of the log-probabilities, and each token's, which is 0 at padding. Only the sum carries a gradient.
        """


class ReadoutCache(NamedTuple):
    """The values of `Readout` that are the same in every step.

    Attributes:
        context: The extended ids of the context tokens.
        first_occurrences: For each context position, the first position that holds the same token.
        packed_heads: The vocabulary heads, in their layout for search.
        is_memory_folded: Whether `packed_heads` take the attention weights instead of the context vector c_t.
    """

    context: Int[Array, "B M"]
    first_occurrences: Int[Array, "B M"]
    packed_heads: Sequence[SearchHead]
    is_memory_folded: bool


class _Head(NamedTuple):
    """The softmax of one mode."""

    mode: int
    layer: VocabularyLayer

    def compute_features(self, signals: Signals) -> Float[Array, "... P"]:
        return self.layer.project_features(concatenate_inputs(signals, *self.layer.blocks))


class Readout(nn.Module):
    """ME-VRPG's output layer: a mixture of copying and vocabulary softmaxes. It implements `ReadoutProtocol`.

    With the mode controller, generic and emotion words have separate softmaxes (Eq. 36-40). Without it, a soft switch
    mixes copying with one softmax over the whole vocabulary (Eq. 19-23 and 35).
    """

    blueprint: Blueprint

    def setup(self) -> None:
        config = self.blueprint.config
        sizes = self.blueprint.sizes
        mode_inputs = ("previous", "state", "context", "latent", "emotion")

        def build_head(start_id: int, end_id: int, *input_names: str) -> VocabularyLayer:
            return build_vocabulary_head(self.blueprint, input_names, range(start_id, end_id))

        if config.mode_controller:
            generic_count = sizes.words - sizes.emotion_words
            enabled_mode_count = 1 + int(config.copy) + int(self._has_emotional_mode())
            self.controller = self.blueprint.affine(enabled_mode_count, *mode_inputs)  # Eq. 36
            self.generic = build_head(0, generic_count, "state", "context", "latent")  # Eq. 39
            if self._has_emotional_mode():  # Eq. 40
                self.emotional = build_head(generic_count, sizes.words, "state", "context", "emotion", "latent")
        else:
            self.switch = self.blueprint.affine(1, *mode_inputs)  # Eq. 21 and 35
            self.generic = build_head(0, sizes.words, "state", "context", "emotion", "latent")  # Eq. 19, with z_t added

    def start(self, encoder_output: EncoderOutput) -> ReadoutCache:
        """Returns the values that are computed from `encoder_output` once for all steps."""
        memory = encoder_output.memory
        packed_heads = [head.layer.get_packed_head() for head in self._get_heads()]
        is_tied = self.blueprint.config.tie_embeddings  # a tied head has no rows for the context vector
        is_memory_folded = not is_tied and should_fold_memory(memory.shape, self.blueprint.dtype)
        if is_memory_folded:
            context_offset = self.blueprint.widths["state"]  # every head takes `state` and then `context`
            packed_heads = [absorb_memory_into_head(head, context_offset, memory[0]) for head in packed_heads]
        context = encoder_output.context
        return ReadoutCache(context, find_first_occurrences(context), packed_heads, is_memory_folded)

    def compute_mode_log_probabilities(self, signals: Signals) -> Float[Array, "... 3"]:
        """Returns the log-probability of each mode for `signals`: Eq. 36, or without the controller, Eq. 21 and 35."""
        config = self.blueprint.config
        zero_logit = jnp.zeros_like(signals["state"][..., :1])
        disabled_logit = zero_logit + MASKED_LOGIT
        if config.mode_controller:
            logits = [self.controller(signals)]
            if not config.copy:
                logits.insert(COPY_MODE, disabled_logit)
            if not self._has_emotional_mode():
                logits.append(disabled_logit)
        elif config.copy:
            logits = [zero_logit, self.switch(signals), disabled_logit]  # the switch's sigmoid, as a softmax
        else:
            logits = [disabled_logit, zero_logit, disabled_logit]
        return jax.nn.log_softmax(jnp.concatenate(logits, axis=-1))

    def distribution(
        self, signals: Signals, attention: Float[Array, "B K M"], cache: ReadoutCache
    ) -> tuple[Mixture, Float[Array, "B K 3"]]:
        """Returns the mixture of Eq. 23 or 37, and the mode probabilities. See `ReadoutProtocol.distribution`."""
        mode_log_probabilities = self.compute_mode_log_probabilities(signals)
        head_inputs = {**signals, "context": attention} if cache.is_memory_folded else signals
        softmaxes = []
        for head, packed_head in zip(self._get_heads(), cache.packed_heads, strict=True):
            logits = compute_logits(head.compute_features(head_inputs), packed_head)
            log_mixture_weight = mode_log_probabilities[..., head.mode, None]
            softmax = Softmax.from_logits(head.layer.vocab_offset, logits, log_mixture_weight)  # Eq. 20, 39 and 40
            softmaxes.append(softmax)
        mode_probabilities = jnp.exp(mode_log_probabilities)
        copy_probabilities = mode_probabilities[..., COPY_MODE : COPY_MODE + 1] * attention  # Eq. 22 and 38
        return Mixture(softmaxes, copy_probabilities, cache.context, cache.first_occurrences), mode_probabilities

    def log_likelihood(
        self,
        signals: Signals,
        log_attention: Float[Array, "T B M"],
        cache: ReadoutCache,
        targets: Int[Array, "T B"],
        sample_key: Key[Array, ""] | None,
    ) -> tuple[Float[Array, ""], Float[Array, "T B"]]:
        """Returns the logarithm of Eq. 23 or 37, summed and for each target. See `ReadoutProtocol.log_likelihood`."""
        mode_log_probabilities = self.compute_mode_log_probabilities(signals)
        log_copy_weight = mode_log_probabilities[..., COPY_MODE]
        log_copied = log_copy_weight + compute_copy_log_probability(log_attention, cache.context, targets)  # Eq. 38

        # Only copying can emit a target outside the vocabulary. Every other target is in exactly one head.
        token_log_probabilities = jnp.where(targets >= self.blueprint.sizes.words, log_copied, 0)
        log_likelihood_sum = token_log_probabilities.sum()
        for head in self._get_heads():
            loss_inputs = HeadLossInputs(
                features=head.compute_features(signals).reshape(targets.size, -1),
                targets=jnp.where(targets == PAD, SKIPPED_TARGET, targets - head.layer.vocab_offset).ravel(),
                log_mixture_weight=mode_log_probabilities[..., head.mode].ravel(),
                log_other_probability=log_copied.ravel(),
            )
            head_sample_key = sample_key if head.mode == GENERIC_MODE else None
            head_sum, head_log_probabilities = compute_head_likelihood(
                self.blueprint, loss_inputs, head.layer.get_output_kernel(), head.layer.bias, head_sample_key
            )
            log_likelihood_sum += head_sum
            token_log_probabilities += head_log_probabilities.reshape(targets.shape)
        return log_likelihood_sum, jax.lax.stop_gradient(token_log_probabilities)

    def _get_heads(self) -> list[_Head]:
        heads = [_Head(GENERIC_MODE, self.generic)]
        if self._has_emotional_mode():
            heads.append(_Head(EMOTIONAL_MODE, self.emotional))
        return heads

    def _has_emotional_mode(self) -> bool:
        return self.blueprint.config.mode_controller and self.blueprint.sizes.emotion_words > 0
