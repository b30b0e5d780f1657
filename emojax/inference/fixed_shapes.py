"""Pads the search inputs of any request to one set of shapes, so that requests with different options share a batch."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from emojax.errors import UserError
from emojax.inference.banned_phrases import MAX_PHRASE_LENGTH, BannedPhrases
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.request_encoding import MAX_TRIGGER_COUNT, SearchBatch, pad_rows
from emojax.inference.search_runner import SearchInputs
from emojax.runs.run_directory import RunDirectory
from emojax.search.config import LengthLimits, SearchConfig
from emojax.search.constraints import NO_TOKEN, TokenBias
from emojax.text.vocabulary import PAD

MAX_EXTRA_BANNED_COUNT = 32
"""The number of items that a request may add to `banned`. Every search step pays for their slots."""

_MAX_CASED_SPELLING_COUNT = 4
"""`BannedPhrases` spells an item in up to this many letter cases, if the vocabulary is case-sensitive."""


class FixedShapes(NamedTuple):
    """The padded sizes of each row of `SearchInputs`.

    Attributes:
        context_length: The number of context tokens.
        banned_token_count: The number of banned tokens.
        banned_phrase_count: The number of banned phrases, each of `MAX_PHRASE_LENGTH` tokens.
    """

    context_length: int
    banned_token_count: int
    banned_phrase_count: int

    @classmethod
    def from_config(cls, run: RunDirectory, config: GenerationConfig) -> Self:
        """Returns the sizes that fit any context of `run`, and `config.banned` with `MAX_EXTRA_BANNED_COUNT` more."""
        banned_phrases = BannedPhrases(run, config.banned)
        token_ids = banned_phrases.pad_token_ids([()])
        phrase_ids = banned_phrases.encode_phrases([()])
        extra_count = MAX_EXTRA_BANNED_COUNT * (_MAX_CASED_SPELLING_COUNT if run.vocabulary.backbone else 1)
        return cls(
            context_length=run.settings.max_context_length,
            banned_token_count=extra_count + (0 if token_ids is None else token_ids.shape[1]),
            banned_phrase_count=extra_count + (0 if phrase_ids is None else phrase_ids.shape[1]),
        )

    def build_inputs(self, batch: SearchBatch, config: GenerationConfig, search: SearchConfig) -> SearchInputs:
        """Returns the inputs of one request with these sizes. An optional input that it lacks gets a neutral value.

        Args:
            batch: The searches of the request, which all have the same context and banned ids.
            config: Its options, after `apply_style_defaults`.
            search: Supplies its length limits.

        Raises:
            UserError: If its banned tokens or phrases do not fit.
        """

        def repeat_row(row: object, dtype: type = np.int32) -> np.ndarray:
            return np.array([row] * config.search_count, dtype)

        neutral_bias = TokenBias(
            tokens=repeat_row([NO_TOKEN] * MAX_TRIGGER_COUNT),
            bonus=repeat_row(0, np.float32),
            required=repeat_row(False, bool),
        )
        constraints = batch.constraints._replace(
            banned=repeat_row(self._pad_banned_tokens(batch)),
            banned_phrases=repeat_row(self._pad_banned_phrases(batch)),
            token_bias=batch.constraints.token_bias or neutral_bias,
        )
        context_ids = pad_rows(list(batch.context_ids), self.context_length, PAD)
        return SearchInputs(
            batch=batch._replace(context_ids=context_ids, constraints=constraints),
            seeds=repeat_row(config.seed),
            sampling=repeat_row([config.temperature, config.top_p], np.float32),
            length_limits=LengthLimits(repeat_row([search.min_length]), repeat_row([search.max_length])),
        )

    def _pad_banned_tokens(self, batch: SearchBatch) -> Int[np.ndarray, " N"]:
        padded_ids = np.full(self.banned_token_count, NO_TOKEN)
        if batch.constraints.banned is not None:
            token_ids = np.asarray(batch.constraints.banned[0])
            _copy_banned_ids(token_ids[token_ids != NO_TOKEN], padded_ids)
        return padded_ids

    def _pad_banned_phrases(self, batch: SearchBatch) -> Int[np.ndarray, "N L"]:
        padded_ids = np.full((self.banned_phrase_count, MAX_PHRASE_LENGTH), NO_TOKEN)
        if batch.constraints.banned_phrases is not None:
            phrase_ids = np.asarray(batch.constraints.banned_phrases[0])
            # A phrase is padded on the left, so it fills the last columns.
            _copy_banned_ids(phrase_ids[phrase_ids[:, -1] != NO_TOKEN], padded_ids[:, -phrase_ids.shape[1] :])
        return padded_ids


def _copy_banned_ids(source: np.ndarray, destination: np.ndarray) -> None:
    if len(source) > len(destination):
        raise UserError(f"`banned` expands to {len(source)} tokens or phrases, but at most {len(destination)} fit")
    destination[: len(source)] = source
