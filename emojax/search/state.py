"""The constants and the state of the beam search loop, and their initialization."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from emojax.ops.array_types import PyTree
from emojax.ops.padded_sequences import PaddedSequences
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, Distribution
from emojax.search.sampling import BeamScores

Step = Callable[[PyTree, Int[Array, "B K"], Int[Array, ""]], tuple[PyTree, Distribution, PyTree]]
"""`step(state, previous_tokens, position) -> (state, distribution, extras)`. Every leaf is B x K x ..., for any K."""


class SharedState(NamedTuple):
    """A part of a model's state that belongs to no single hypothesis, so that search never reorders or copies it.

    Attributes:
        value: Arrays of any shape. They must follow at least one ordinary leaf of the state.
    """

    value: PyTree


@dataclasses.dataclass(frozen=True)
class SearchConstants:
    """The loop-invariant inputs of one search.

    Attributes:
        step: One step of the model.
        config: The settings and constraints.
        start_token: The model's input before the first token of a reply.
        end_token: The EOS token.
        banned_tokens: The tokens that the model bans, followed by `config.constraints.banned`.
        history_tokens: The reply's tokens from earlier searches, padded on the left with NO_TOKEN, so that the
            generated tokens follow them at the same index in every row.
        history_length: The number of tokens in `history_tokens`, excluding padding.
    """

    step: Step
    config: SearchConfig
    start_token: int
    end_token: int
    banned_tokens: Int[Array, "B 1 N"]
    history_tokens: Int[Array, "B 1 P"]
    history_length: Int[Array, "B 1"]

    @property
    def history_offset(self) -> int:
        """The index of the first generated token in `BeamState.sequences`."""
        return self.history_tokens.shape[-1]

    def get_reply_length(self, position: Int[Array, ""]) -> Int[Array, "B 1"]:
        """Returns the number of tokens, including the history, that precede the step at `position`."""
        return self.history_length + position

    def is_max_length_reached(self, position: Int[Array, ""]) -> Bool[Array, "B 1"]:
        """Returns whether each example's reply has no room for a token at `position`."""
        return self.get_reply_length(position) >= self.config.length_limits.max_length


class BeamState(NamedTuple):
    """The carry of the search loop. K is 1 before the first step, and `beam_size` after it.

    `model_state` and `extras` stay in the order in which the model computed them, and each hypothesis holds indices
    into them. The other fields are in the order of the hypotheses.

    Attributes:
        model_state: The model's state after the latest step, B x K x ...
        extras: The extras of every step, T x B x K x ..., or None before the first step.
        parent_indices: Each hypothesis's index in `model_state`.
        backpointers: Each hypothesis's index in the `extras` of each step.
        sequences: The history, followed by the generated tokens and then NO_TOKEN.
        token_log_probabilities: The model's log-probability of each generated token.
        total_log_probabilities: The sum of `token_log_probabilities`, or -inf for an empty slot of the beam.
        ended_mask: Whether the hypothesis contains the EOS token.
        scores: The scores by which hypotheses are selected.
    """

    model_state: PyTree
    extras: PyTree
    parent_indices: Int[Array, "B K"]
    backpointers: Int[Array, "B K P+T"]
    sequences: Int[Array, "B K P+T"]
    token_log_probabilities: Float[Array, "B K P+T"]
    total_log_probabilities: Float[Array, "B K"]
    ended_mask: Bool[Array, "B K"]
    scores: BeamScores


def initialize_search(
    step: Step,
    model_state: PyTree,
    config: SearchConfig,
    *,
    start_token: int,
    end_token: int,
    banned_tokens: Sequence[int],
    history: PaddedSequences | None,
) -> tuple[SearchConstants, BeamState]:
    """Returns the constants, and a beam of one empty hypothesis for each example, given `beam_search`'s arguments."""
    batch_size = len(jax.tree.leaves(model_state)[0])
    history_tokens, history_length = _right_align_history(history, batch_size)

    all_banned_tokens = jnp.tile(jnp.array(banned_tokens, int), (batch_size, 1, 1))
    if config.constraints.banned is not None:
        all_banned_tokens = jnp.concatenate([all_banned_tokens, config.constraints.banned[:, None]], -1)

    constants = SearchConstants(step, config, start_token, end_token, all_banned_tokens, history_tokens, history_length)
    return constants, _initialize_beam(model_state, history_tokens, config.max_length)


def _right_align_history(
    history: PaddedSequences | None, batch_size: int
) -> tuple[Int[Array, "B 1 P"], Int[Array, "B 1"]]:
    """Returns the tokens of `history`, padded on the left with NO_TOKEN, and their count."""
    if history is None:
        return jnp.zeros((batch_size, 1, 0), int), jnp.zeros((batch_size, 1), int)
    reversed_tokens = history.reverse_rows().items
    history_length = history.length[:, None]
    token_mask = jnp.arange(history.padded_length) < history_length
    return jnp.where(token_mask, reversed_tokens, NO_TOKEN)[:, None, ::-1], history_length


def _initialize_beam(model_state: PyTree, history_tokens: Int[Array, "B 1 P"], max_length: int) -> BeamState:
    beam_shape = history_tokens.shape[:2]
    sequences = jnp.concatenate([history_tokens, jnp.full((*beam_shape, max_length), NO_TOKEN)], -1)
    return BeamState(
        model_state=model_state,
        extras=None,
        parent_indices=jnp.zeros(beam_shape, int),
        backpointers=jnp.zeros_like(sequences),
        sequences=sequences,
        token_log_probabilities=jnp.zeros(sequences.shape),
        total_log_probabilities=jnp.zeros(beam_shape),
        ended_mask=jnp.zeros(beam_shape, bool),
        scores=BeamScores(*jnp.zeros((2, *beam_shape))),
    )
