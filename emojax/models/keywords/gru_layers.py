"""The GRU encoders, GRU decoders and vocabulary heads of the keyword models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from emojax.models.layers import Blueprint, Signals, concatenate_inputs
from emojax.models.shared import (
    SKIPPED_TARGET,
    build_score_vector,
    compute_head_likelihood,
)
from emojax.models.vocabulary_layer import build_vocabulary_head
from emojax.ops.array_types import MASKED_LOGIT, PyTree
from emojax.ops.attention import AdditiveScorer, compute_log_weights
from emojax.ops.gru import gru_cell
from emojax.ops.operators import Matrix
from emojax.ops.recurrence import InputProjections, Kernels, Multiply, run_rnn_step, scan_rnn
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs
from emojax.ops.vocabulary_head.packing import SearchHead
from emojax.text.vocabulary import PAD

STATE_SUM_SCALE = 1 / 8
"""The factor on the sums of states in Eq. 1, 2 and 11.

The weights that multiply a sum absorb the factor, and then have the same effective learning rate as all other weights.
"""


class ForwardOptions(NamedTuple):
    """The random parts of a forward pass in training. The defaults give an exact, deterministic pass.

    Attributes:
        apply_dropout: Maps an input name, such as "word", and its array to the array after dropout.
        sample_key: The random key of the sampled softmax. None outside training.
    """

    apply_dropout: Callable[[str, Array], Array] = lambda _, signal: signal
    sample_key: Key[Array, ""] | None = None

    @property
    def is_training(self) -> bool:
        """Whether the pass belongs to a training step."""
        return self.sample_key is not None


class Gru(nn.Module):
    """One GRU layer.

    Attributes:
        blueprint: The model's dimensions and dtype.
        hidden_size: The dimension of the state.
        input_names: The signals that the cell takes in addition to its state.
    """

    blueprint: Blueprint
    hidden_size: int
    input_names: tuple[str, ...]

    def setup(self) -> None:
        affine = self.blueprint.with_widths(state=self.hidden_size).affine
        self.gates = affine(2 * self.hidden_size, *self.input_names, "state")
        self.candidate = affine(self.hidden_size, *self.input_names, "state")

    def build_cell_arguments(self, inputs: Signals) -> tuple[Kernels, InputProjections]:
        """Returns the recurrent kernels of `gru_cell`, and the projections of `inputs`, which precede the time loop."""
        layers = {"gates": self.gates, "candidate": self.candidate}
        kernels = {name: layer.kernel("state", "context") for name, layer in layers.items()}
        projections = {name: layer(inputs) for name, layer in layers.items()}
        return kernels, projections

    def __call__(
        self, embeddings: Float[Array, "T B I"], token_mask: Bool[Array, "T B"], initial_state: Float[Array, "B H"]
    ) -> Float[Array, "T B H"]:
        """Returns the state after each of `embeddings`, from `initial_state`. It is 0 where `token_mask` is false."""
        return _run_grus([self], [embeddings], token_mask[None], initial_state[None])[0]


def _run_grus(
    grus: Sequence[Gru],
    embeddings: Sequence[Float[Array, "T B I"]],
    token_mask: Bool[Array, "G T B"],
    initial_states: Float[Array, "G B H"],
) -> Float[Array, "G T B H"]:
    """Runs G independent GRUs of one size, each on its own `embeddings`, as one batched recurrence."""

    def step(multiply: Multiply, _: None, state: Array, mask: Array) -> tuple[Array, Array]:
        state = jnp.where(mask, gru_cell(multiply, state), 0)
        return state, state

    arguments = [gru.build_cell_arguments({"word": inputs}) for gru, inputs in zip(grus, embeddings, strict=True)]
    kernels, projections = jax.tree.map(lambda *leaves: jnp.stack(leaves), *arguments)
    matrices = {name: Matrix(kernel) for name, kernel in kernels.items()}
    dtype = grus[0].blueprint.dtype
    _, states = scan_rnn(step, dtype, matrices, projections, None, initial_states, token_mask[..., None], time_axis=1)
    return states


class BiGruOutput(NamedTuple):
    """The result of a `BiGruEncoder`.

    Attributes:
        states: The forward and backward states at each token, concatenated.
        state_sum: The sum of `states` over the tokens, times `STATE_SUM_SCALE`. It is h~ in Eq. 1, 2 and 11.
        final_states: The signals "forward" and "backward": each direction's state after all tokens.
    """

    states: Float[Array, "B T D"]
    state_sum: Float[Array, "B D"]
    final_states: Signals


class BiGruEncoder(nn.Module):
    """A bidirectional encoder of two GRUs that share no parameters."""

    blueprint: Blueprint

    @nn.compact
    def __call__(self, embeddings: Float[Array, "T B I"], token_mask: Bool[Array, "T B"]) -> BiGruOutput:
        """Encodes `embeddings`. `token_mask` is false at the padding, which follows each row's tokens."""
        hidden_size = self.blueprint.config.encoder_size
        batch_size = embeddings.shape[1]
        grus = [Gru(self.blueprint, hidden_size, ("word",), name=name) for name in ("forward", "backward")]
        initial_states = jnp.zeros((len(grus), batch_size, hidden_size))
        token_masks = jnp.stack([token_mask, token_mask[::-1]])
        stacked_states = _run_grus(grus, [embeddings, embeddings[::-1]], token_masks, initial_states)

        forward_states = stacked_states[0]
        backward_states = stacked_states[1, ::-1]
        final_states = {
            "forward": forward_states[token_mask.sum(0) - 1, jnp.arange(batch_size)],
            "backward": backward_states[0],
        }
        states = jnp.concatenate([forward_states, backward_states], axis=-1)
        return BiGruOutput(states.swapaxes(0, 1), STATE_SUM_SCALE * states.sum(0), final_states)


class AttentionMemory(NamedTuple):
    """The sequence that a decoder attends to.

    Attributes:
        values: The states that the attention averages: s_i in Eq. 5.
        keys: Their projections: U s_i in Eq. 7.
        attention_mask: True at the positions that may be attended to.
    """

    values: Float[Array, "B M D"]
    keys: Float[Array, "B M A"]
    attention_mask: Bool[Array, "B M"]


class DecoderStart(NamedTuple):
    """What a `GruDecoder` is conditioned on.

    Attributes:
        memory: The sequence to attend to, or None for a decoder without attention.
        state: The state before the first step.
    """

    memory: AttentionMemory | None
    state: Float[Array, "B 1 H"]


class GruDecoder(nn.Module):
    """The recurrence s_j = GRU(s_{j-1}, [inputs; c_j]), where c_j is an optional attention queried by s_{j-1}.

    Attributes:
        blueprint: The model's dimensions and dtype.
        input_names: The inputs of the cell. The decoder has attention if they include "context", which is c_j.
        bridge_input_names: The final states of an encoder from which the initial state is computed.
    """

    blueprint: Blueprint
    input_names: tuple[str, ...]
    bridge_input_names: tuple[str, ...] = ("forward", "backward")

    def setup(self) -> None:
        config = self.blueprint.config
        self.bridge = self.blueprint.affine(config.decoder_size, *self.bridge_input_names)
        self.gru = Gru(self.blueprint, config.decoder_size, self.input_names)
        if "context" in self.input_names:
            self.attention = self.blueprint.affine(config.attention_size, "memory", "state")  # U and W of Eq. 7
            self.score = build_score_vector(config)  # v of Eq. 7

    def build_memory(self, values: Float[Array, "B M D"], attention_mask: Bool[Array, "B M"]) -> AttentionMemory:
        """Returns the memory through which this decoder attends to `values` where `attention_mask` is true."""
        return AttentionMemory(values, self.attention({"memory": values}), attention_mask)

    def build_start(self, encoder_output: BiGruOutput, memory: AttentionMemory | None) -> DecoderStart:
        """Returns `memory`, with the initial state that the bridge computes from `encoder_output`."""
        return DecoderStart(memory, jnp.tanh(self.bridge(encoder_output.final_states))[:, None])

    def run_teacher_forcing(self, start: DecoderStart, inputs: Signals) -> Signals:
        """Runs all steps on known inputs.

        Args:
            start: The memory and the initial state.
            inputs: The cell's inputs other than "context", each of shape T B _.

        Returns:
            The signal "state" and, with attention, "context", each of shape T B _.
        """
        single_beam_inputs = {name: signal[:, :, None] for name, signal in inputs.items()}
        arguments = self._build_step_arguments(start.memory, single_beam_inputs)
        _, outputs = scan_rnn(_compute_decoder_step, self.blueprint.dtype, *arguments, start.state, None)
        return {name: signal[:, :, 0] for name, signal in outputs.items() if name != "attention"}

    def step(self, memory: AttentionMemory | None, state: Float[Array, "B K H"], inputs: Signals) -> Signals:
        """Runs one step of K hypotheses.

        Args:
            memory: The sequence to attend to, or None.
            state: The previous state.
            inputs: The cell's inputs other than "context", each of shape B K _.

        Returns:
            The signal "state" and, with attention, "context" and the weights "attention", each of shape B K _.
        """
        arguments = self._build_step_arguments(memory, inputs)
        _, outputs = run_rnn_step(_compute_decoder_step, self.blueprint.dtype, *arguments, state, None)
        return outputs

    def _build_step_arguments(
        self, memory: AttentionMemory | None, inputs: Signals
    ) -> tuple[Kernels, InputProjections, PyTree]:
        """Returns the kernels, the input projections and the attention mask of `_compute_decoder_step`."""
        kernels, projections = self.gru.build_cell_arguments(inputs)
        if memory is None:
            return kernels, projections, None
        attention_kernels: Kernels = {
            "query": self.attention.kernel("state"),
            "scores": AdditiveScorer(memory.keys, self.score.kernel()[:, 0]),
            "memory": memory.values,
        }
        return {**kernels, **attention_kernels}, projections, memory.attention_mask


def _compute_decoder_step(
    multiply: Multiply, attention_mask: Array | None, state: Array, _: None
) -> tuple[Array, Signals]:
    """Returns the next state and the output signals of a `GruDecoder`, with attention if there is a mask."""
    if attention_mask is None:
        state = gru_cell(multiply, state)
        return state, {"state": state}
    scores = multiply("scores", multiply("query", state))  # Eq. 7
    weights = jnp.exp(compute_log_weights(scores, attention_mask))  # Eq. 6
    context = multiply("memory", weights)  # Eq. 3 and 5
    state = gru_cell(multiply, state, context)
    return state, {"state": state, "context": context, "attention": weights}


class VocabularyHead(nn.Module):
    """A softmax layer over the vocabulary.

    Attributes:
        blueprint: The model's dimensions and dtype.
        input_names: The signals from which the logits are computed.
        is_segment_head: Whether the head decodes only a segment of each reply. Most of its targets are then padding,
            so its loss is computed in smaller chunks.
    """

    blueprint: Blueprint
    input_names: tuple[str, ...]
    is_segment_head: bool = True

    def setup(self) -> None:
        self.scores = build_vocabulary_head(self.blueprint, self.input_names)

    def pack_for_search(self) -> SearchHead:
        """Returns the layer in the form that `compute_logits` takes."""
        return self.scores.get_packed_head()

    def compute_features(self, signals: Signals) -> Float[Array, "... P"]:
        """Returns what the result of `pack_for_search` multiplies, for the head's input `signals`."""
        return self.scores.project_features(concatenate_inputs(signals, *self.input_names))

    def compute_log_likelihood(
        self, signals: Signals, targets: Int[Array, "T B"], options: ForwardOptions
    ) -> tuple[Float[Array, ""], Float[Array, "T B"]]:
        """Computes the log-probabilities of target tokens.

        Args:
            signals: The head's inputs, each of shape T B _. The caller has applied dropout to "previous".
            targets: The token ids. PAD is skipped.
            options: The dropout and the key of the sampled softmax.

        Returns:
            The sum of the log-probabilities, and each log-probability without a gradient.
        """
        inputs = {
            name: signal if name == "previous" else options.apply_dropout(name, signal)
            for name, signal in signals.items()
        }
        features = self.compute_features(inputs).reshape(targets.size, -1)
        target_ids = jnp.where(targets == PAD, SKIPPED_TARGET, targets).ravel()
        # The softmax is the only component of the mixture.
        log_mixture_weight = jnp.zeros(targets.size)
        log_other_probability = log_mixture_weight + MASKED_LOGIT
        rows = HeadLossInputs(features, target_ids, log_mixture_weight, log_other_probability)
        log_likelihood_sum, token_log_probabilities = compute_head_likelihood(
            self.blueprint,
            rows,
            self.scores.get_output_kernel(),
            self.scores.bias,
            options.sample_key,
            self.is_segment_head,
        )
        return log_likelihood_sum, jax.lax.stop_gradient(token_log_probabilities.reshape(targets.shape))
