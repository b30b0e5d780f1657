"""The options of generation, and their defaults that depend on the style or on the training data."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from emojax.config import BaseConfig, define_field, get_config_fields, validate_setting_name
from emojax.errors import UserError, quote_value
from emojax.ops.array_types import ceil_divide
from emojax.runs.run_directory import RunDirectory
from emojax.search.config import SearchConfig

STYLES: dict[str, dict[str, Any]] = {
    "best": {"draws": 4, "temperature": 0.8, "latent_temperature": 0.0},
    "paper": {"draws": 1, "temperature": 0.0, "latent_temperature": 1.0},
}
"""The decoding presets: for each `style`, the values of the fields that are left as None."""

DEFAULT_MIN_LENGTHS = {"best": 3, "paper": 5}
"""In tokens, for each style. Without a minimum, beam search prefers replies of one or two words."""

MAX_BEAM_SIZE = 256
MAX_HYPOTHESIS_COUNT = 1024
"""The limit on `beam_size` * `draws`, which is the number of candidates for one context."""
MAX_BANNED_COUNT = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerationConfig(BaseConfig):
    """The options of generation. Each field is a flag, a keyword of `Responder.respond`, and a key of saved scores."""

    style: str = define_field(
        "best",
        "the decoding preset: best reranks beam searches and samples, and paper runs one beam search",
        choices=tuple(STYLES),
    )
    beam_size: int = define_field(5, "the number of hypotheses in each search", minimum=1, maximum=MAX_BEAM_SIZE)
    draws: int | None = define_field(
        None,
        "the number of searches for each context, each with its own random key (default: 4 for best, 1 for paper)",
        minimum=1,
        maximum=256,
    )
    min_length: int | None = define_field(
        None,
        "the minimum number of tokens in a reply (default: 3 for best and 5 for paper, or less if the training replies"
        " are short)",
        maximum=2047,
    )
    max_length: int | None = define_field(
        None,
        "the number of tokens at which a reply is truncated (default: the run's maximum reply length, plus 1)",
        minimum=1,
        maximum=2048,
    )
    length_penalty: float = define_field(
        1.0, "the exponent X in a hypothesis's score, log-probability / length ** X", maximum=10
    )
    block_repeats: int = define_field(
        2, "the length of the n-grams that may not occur twice in a reply; 0 allows all repetition", maximum=16
    )
    temperature: float | None = define_field(
        None, "the sampling temperature; 0 disables sampling (default: 0.8 for best, 0 for paper)", maximum=100
    )
    top_k: int = define_field(24, "sample from only the N most probable tokens", minimum=1, maximum=256)
    top_p: float = define_field(
        0.9, "sample from only the most probable tokens that hold this fraction of the top-k probability", maximum=1
    )
    latent_temperature: float | None = define_field(
        None,
        "the scale of the latent variables' noise; 0 uses the prior's mean (default: 0 for best, 1 for paper)",
        maximum=100,
    )
    banned: tuple[str, ...] = define_field(
        (), "words or phrases that no reply may contain, separated by commas or line breaks"
    )
    allowed_emotions: tuple[str, ...] = define_field(
        (), "comma-separated emotions to select from when a request names none (default: all)"
    )
    seed: int = define_field(0, "the random seed of the latent variables and of sampling")
    batch_size: int = define_field(
        32, "the number of searches that run at once, which does not affect the replies", minimum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beam_size * self.search_count > MAX_HYPOTHESIS_COUNT:
            raise UserError(
                f"`beam_size`={self.beam_size} times `draws`={self.search_count} must be at most"
                f" {MAX_HYPOTHESIS_COUNT:,}"
            )
        if len(self.banned) > MAX_BANNED_COUNT:
            raise UserError(f"`banned` must have at most {MAX_BANNED_COUNT:,} items, not {len(self.banned):,}")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Returns the config with the fields in `options`, and raises `UserError` for an unknown name."""
        for name in options:
            validate_setting_name(name, get_config_fields(cls))
        return cls(**options)

    @property
    def search_count(self) -> int:
        """The number of searches for each context: `draws`, or the style's default."""
        return self.draws or STYLES[self.style]["draws"]

    def apply_style_defaults(self) -> Self:
        """Returns a copy in which each field of `STYLES` that is None has the value of the style."""
        defaults = {name: value for name, value in STYLES[self.style].items() if getattr(self, name) is None}
        return dataclasses.replace(self, **defaults)

    def widen_beam(self, n: int) -> Self:
        """Returns a copy whose `beam_size` is raised, if necessary, so that a context has at least `n` candidates.

        Raises:
            UserError: If `n` is not an integer from 1 to `MAX_BEAM_SIZE`.
        """
        if type(n) is not int or not 1 <= n <= MAX_BEAM_SIZE:
            raise UserError(f"`n` must be from 1 to {MAX_BEAM_SIZE}, not {quote_value(n)}")
        return dataclasses.replace(self, beam_size=max(self.beam_size, ceil_divide(n, self.search_count)))

    def build_search_config(self, run: RunDirectory) -> SearchConfig:
        """Returns the static settings of one search. A length limit that is None is derived from the data of `run`."""
        max_length = self.max_length
        if max_length is None:
            max_length = max(run.settings.max_reply_length, self.min_length or 0) + 1  # the EOS token takes a step
        min_length = self.min_length
        if min_length is None:
            min_length = min(DEFAULT_MIN_LENGTHS[self.style], run.data.short_reply_length, max_length - 1)
        return SearchConfig(
            beam_size=self.beam_size,
            min_length=min_length,
            max_length=max_length,
            length_penalty=self.length_penalty,
            block_repeats=self.block_repeats * run.vocabulary.tokens_per_word,
            top_k=self.top_k,
        )
