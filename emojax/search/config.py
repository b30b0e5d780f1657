"""The settings of a search."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from emojax.errors import UserError
from emojax.search.constraints import DecodingConstraints, Phrases


class LengthLimits(NamedTuple):
    """The `min_length` and `max_length` of a `SearchConfig`, for all examples or for each."""

    min_length: Int[Array | np.ndarray, "B 1"] | int
    max_length: Int[Array | np.ndarray, "B 1"] | int


@dataclasses.dataclass(frozen=True)
class SearchConfig:
    """The static settings of a search, and its per-example constraints.

    Every field except `constraints` determines shapes or Python control flow, so a config is a static argument of
    `jax.jit`. `constraints` holds arrays that change with each call, and must not cause recompilation. Both are in one
    object because `Family.generate` takes a single `search` parameter.

    To use both, pass `jax.jit` a config with the default `constraints`, which is hashable, and pass the constraints as
    a separate, traced argument. Inside the jitted function, combine them with
    `dataclasses.replace(config, constraints=constraints)`. The result holds tracers, so it is no longer hashable, and
    must not be the static argument of a nested `jax.jit`.

    Attributes:
        beam_size: The number of hypotheses for each example.
        min_length: The minimum number of tokens before the EOS token.
        max_length: The maximum number of tokens, including the EOS token.
        length_penalty: Hypotheses are ranked by `log_probability / length ** length_penalty`.
        block_repeats: No n-gram of this size occurs twice in a hypothesis. 0 allows all repetitions.
        independent: Whether each of the `beam_size` best first tokens is continued greedily, without competing with
            the other hypotheses.
        top_k: The number of most probable tokens that sampling considers at each step.
        is_last_segment: Whether no other search extends the reply after this one. Only the last segment must
            contain a required token that the reply lacks.
        constraints: The per-example constraints and the sampling parameters.
        example_limits: Each example's own length limits, which are traced like `constraints`. They replace
            `min_length` and `max_length`, and the latter then only bounds them and sizes the arrays.

    Raises:
        UserError: If `min_length` is greater than `max_length`.
    """

    beam_size: int
    min_length: int
    max_length: int
    length_penalty: float = 1.0
    block_repeats: int = 0
    independent: bool = False
    top_k: int = 40
    is_last_segment: bool = True
    constraints: DecodingConstraints = dataclasses.field(default_factory=DecodingConstraints)
    example_limits: LengthLimits | None = None

    def __post_init__(self) -> None:
        if self.min_length > self.max_length:
            raise UserError(f"`min_length`={self.min_length} is greater than `max_length`={self.max_length}")

    @property
    def length_limits(self) -> LengthLimits:
        """The limits that the search enforces."""
        return self.example_limits or LengthLimits(self.min_length, self.max_length)

    def for_inner_segment(self, max_length: int | None = None, banned: Int[Array, "B N"] | None = None) -> Self:
        """Returns the config for a segment of a reply that another search extends afterward.

        Args:
            max_length: The `max_length` for the segment (default: unchanged). `example_limits` change by as much.
            banned: Token ids to ban in addition to `constraints.banned`.

        Returns:
            A config that enforces neither a minimum length nor a required token.
        """
        banned_arrays = [tokens for tokens in (self.constraints.banned, banned) if tokens is not None]
        all_banned = jnp.concatenate(banned_arrays, -1) if banned_arrays else None
        max_length = max_length or self.max_length
        example_limits = None
        if self.example_limits:
            example_limits = LengthLimits(0, self.example_limits.max_length - (self.max_length - max_length))
        return dataclasses.replace(
            self,
            min_length=0,
            max_length=max_length,
            is_last_segment=False,
            constraints=self.constraints._replace(banned=all_banned),
            example_limits=example_limits,
        )

    def map_banned_phrases(self, transform: Callable[[Phrases], Phrases | None]) -> Self:
        """Returns a copy with `transform` applied to any banned phrases, for a decoder that is not left to right."""
        if self.constraints.banned_phrases is None:
            return self
        constraints = self.constraints._replace(banned_phrases=transform(self.constraints.banned_phrases))
        return dataclasses.replace(self, constraints=constraints)
