"""A custom model: a pointer-generator that accumulates its context vectors, and is penalized for repeated attention.

    python -m emojax.train --model=examples.own_model:MODEL --coverage-weight=0.3

The penalty is the coverage loss of See et al. (2017).
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from emojax.config import BaseConfig, define_field
from emojax.models.decoder import Arguments, Carry, Decoder, Output, Source
from emojax.models.layers import Blueprint, Signals
from emojax.models.network import Encoded, Network, Score
from emojax.models.table import model_of
from emojax.ops.recurrence import Multiply
from emojax.text.vocabulary import PAD


@dataclasses.dataclass(frozen=True, kw_only=True)
class CoverageConfig(BaseConfig):
    """The model's own hyperparameters. Each is a flag of `train`, and is saved in the run."""

    history_size: int = define_field(32, "the dimension of the summary of earlier context vectors", minimum=1)
    coverage_weight: float = define_field(0.1, "the weight of the coverage loss")


class HistoryDecoder(Decoder):
    """A decoder that keeps a summary of its earlier context vectors in `aid`, the LSTM's auxiliary input."""

    def setup(self) -> None:
        super().setup()
        # The attribute's name is the parameter's path in checkpoints.
        self.remember = self.blueprint.affine(self.blueprint.custom_config.history_size, "context", use_bias=False)

    def arguments(self, source: Source, step_inputs: Signals) -> Arguments:
        """Adds a kernel for `core` to multiply by. Its gradient is one matrix multiplication after the time loop."""
        arguments = super().arguments(source, step_inputs)
        arguments.kernels["remember"] = self.remember.kernel()
        return arguments

    @staticmethod
    def core(
        multiply: Multiply, constants: dict[str, Array], carry: Carry, noise: Float[Array, "B K Z"]
    ) -> tuple[Carry, Output]:
        """Computes one step, for training and search alike, and adds its context vector to the history."""
        next_carry, output = Decoder.core(multiply, constants, carry, noise)
        history = jnp.tanh(carry["aid"] + multiply("remember", next_carry["context"]))
        return next_carry | {"aid": history}, output


class CoverageNetwork(Network):
    """A network with `HistoryDecoder` and the coverage loss."""

    DECODER = HistoryDecoder

    @staticmethod
    def for_parts(blueprint: Blueprint) -> Blueprint:
        """Declares `aid`, which makes it an input of the LSTM and an entry of the carry. It starts at zero."""
        return blueprint.with_widths(aid=blueprint.custom_config.history_size)

    def finish(self, score: Score, signals: Signals, encoded: Encoded, targets: Int[Array, "T B"]) -> Score:
        """Adds the coverage loss, which is part of the objective and of metrics.jsonl, but not of the perplexity."""
        attention = jnp.exp(signals["log_attention"])
        coverage = attention.cumsum(0) - attention  # the attention of all earlier steps
        repeated_attention = jnp.minimum(attention, coverage).sum(-1)
        penalty = self.blueprint.custom_config.coverage_weight * repeated_attention.sum(where=targets != PAD)
        return score._replace(penalties={"coverage": penalty})


MODEL = model_of(CoverageNetwork, "emotion", "copy", config=CoverageConfig)
