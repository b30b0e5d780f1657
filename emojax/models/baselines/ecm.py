"""The Emotional Chatting Machine (Zhou et al., 2018): an emotion embedding, and internal and external memories."""

from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from emojax.models.baselines.emotion_readout import EmotionReadout, compute_emotion_word_mask, set_emotion_words
from emojax.models.decoder import Arguments, Carry, Decoder, Output, Source
from emojax.models.encoder import EncoderOutput
from emojax.models.family import TrainingData
from emojax.models.layers import Blueprint, Signals, concatenate_inputs
from emojax.models.network import Encoded, Network, Score
from emojax.models.shared import create_embedding_table
from emojax.ops.array_types import PyTree
from emojax.ops.recurrence import Multiply
from emojax.text.vocabulary import END, PAD

NORM_EPSILON = 1e-12
"""Keeps the gradient of the internal memory's norm finite at zero."""


class MemoryDecoder(Decoder):
    """A decoder with ECM's internal memory, which starts as the target emotion's row of the table `feelings`.

    In each step, a read gate selects the part of the memory that the LSTM takes as `aid`, and a write gate decays it.
    """

    def setup(self) -> None:
        super().setup()
        blueprint = self.blueprint
        memory_size = blueprint.widths["aid"]
        bias_init = nn.initializers.ones
        self.feelings = create_embedding_table(self, "feelings", blueprint.sizes.emotions, memory_size)
        self.reading = blueprint.affine(memory_size, "previous", "emotion", "state", "context", bias_init=bias_init)
        self.writing = blueprint.affine(memory_size, "state", bias_init=bias_init)

    def start(self, encoder_output: EncoderOutput) -> tuple[Source, Carry]:
        """Extends `Decoder.start` with the initial internal memory."""
        source, carry = super().start(encoder_output)
        del carry["aid"]  # each step computes it anew
        return source, carry | {"internal_memory": jnp.asarray(self.feelings)[encoder_output.emotion][:, None]}

    def arguments(self, source: Source, step_inputs: Signals) -> Arguments:
        """Extends `Decoder.arguments` with the read and write gates."""
        arguments = super().arguments(source, step_inputs)
        arguments.kernels["read_gate"] = self.reading.kernel("state", "context")
        arguments.kernels["write_gate"] = self.writing.kernel()
        arguments.projections["read_gate"] = self.reading(step_inputs)
        arguments.constants["write_gate_bias"] = self.writing.bias
        return arguments

    @staticmethod
    def core(
        multiply: Multiply, constants: dict[str, Array], carry: Carry, noise: Float[Array, "B K Z"]
    ) -> tuple[Carry, Output]:
        """Reads the internal memory, runs `Decoder.core`, and decays the memory."""
        internal_memory = carry["internal_memory"]
        read_gate = jax.nn.sigmoid(multiply("read_gate", concatenate_inputs(carry, "state", "context")))
        next_carry, output = Decoder.core(multiply, constants, carry | {"aid": read_gate * internal_memory}, noise)
        write_gate = jax.nn.sigmoid(multiply("write_gate", next_carry["state"]) + constants["write_gate_bias"])
        memory_update = {"internal_memory": write_gate * internal_memory}
        return next_carry | memory_update, output._replace(signals={**output.signals, **memory_update})


class Ecm(Network):
    """ECM's network. `MemoryDecoder` has the internal memory, and `EmotionReadout` is the external memory."""

    DECODER = MemoryDecoder
    READOUT = EmotionReadout

    @staticmethod
    def for_parts(blueprint: Blueprint) -> Blueprint:
        """Returns `blueprint` with `aid`, the gated internal memory."""
        return blueprint.with_widths(aid=blueprint.config.decoder_size)

    @staticmethod
    def with_data(params: PyTree, data: TrainingData, blueprint: Blueprint) -> PyTree:
        """Returns `params` with each emotion's words, induced from `data`."""
        return set_emotion_words(params, data)

    def finish(self, score: Score, signals: Signals, encoded: Encoded, targets: Int[Array, "T B"]) -> Score:
        """Adds the selector's cross-entropy, and the norm of the internal memory that remains at the EOS token."""
        readout = cast(EmotionReadout, self.readout)
        log_weights = readout.compute_log_mixture_weights(signals, encoded.readout)
        emotion_word_mask = compute_emotion_word_mask(targets, encoded.readout)
        selector_log_probabilities = jnp.where(emotion_word_mask, log_weights[..., 1], log_weights[..., 0])
        memory_norms = jnp.sqrt(jnp.square(signals["internal_memory"]).sum(-1) + NORM_EPSILON)
        penalties = {
            "selector": -selector_log_probabilities.sum(where=targets != PAD),
            "memory": memory_norms.sum(where=targets == END),
        }
        return score._replace(penalties=penalties)
