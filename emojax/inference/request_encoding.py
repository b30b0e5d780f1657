"""Converts validated requests to the arrays that a search takes.

An extended id is a vocabulary id, or, for a word outside the vocabulary, the vocabulary's size plus the word's first
position in the context.
"""

import zlib
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

from emojax.data.examples import TokenInterner, join_turns, to_extended_ids
from emojax.errors import UserError, quote_value
from emojax.inference.banned_phrases import BannedPhrases
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.keyword_requests import NO_KEYWORDS, has_emotion_predictor
from emojax.models.family import UNSPECIFIED_EMOTION
from emojax.runs.corpus_statistics import CorpusStatistics
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import RunDirectory
from emojax.search.constraints import NO_TOKEN, DecodingConstraints, TokenBias
from emojax.text.tokenizer import detokenize, normalize_label, normalize_token
from emojax.text.vocabulary import PAD, UNKNOWN, Vocabulary

MIN_PADDED_LENGTH = 64
"""Contexts are padded to 1, 1.5, 2, 3, 4, 6, ... times this length, so that few shapes are compiled."""
MAX_TRIGGER_COUNT = 8
"""The `best` style biases its searches toward this many of the context's last content words."""
TRIGGER_BONUSES = (2.0, 1.0, 0.0, 3.0)
"""The bonus on the log-probability of a requested trigger. The searches of one context cycle through these values."""
CONTEXT_WORD_BONUSES = (0.0, 3.0, 0.0, 2.0)
"""The same, for the context's content words, if the `best` style has no requested trigger."""
BEAM_SEARCH_INDICES = (0, 1)
"""The searches of the `best` style that do not sample. The first is thus a plain beam search."""


class Request(NamedTuple):
    """A tokenized and validated context, with what its reply must express or contain. See `Responder.request`.

    Attributes:
        turns: The tokens of each turn, oldest turn first.
        emotion: The target emotion, or None to select one automatically.
        keywords: The token ids of the emotion keyword and the topic keyword. NO_TOKEN leaves one to the model.
        trigger: A token that the reply must contain, or None.
    """

    turns: Sequence[Sequence[str]]
    emotion: str | None
    keywords: Sequence[int] = NO_KEYWORDS
    trigger: str | None = None


class EncodedRequest(NamedTuple):
    """A request in extended ids.

    Attributes:
        request: The original request.
        context_tokens: The last `max_context_length` tokens of the context, with turn separators.
        context_ids: The ids of `context_tokens`, with UNKNOWN for those that `BannedPhrases.mask_profanity` masks.
        emotion_id: The id of the target emotion, or `UNSPECIFIED_EMOTION` if the model predicts it.
        trigger_ids: The id of `request.trigger`, or else those of the context words that the search is biased toward.
        banned_ids: The ids that the search may not generate, in ascending order.
    """

    request: Request
    context_tokens: Sequence[str]
    context_ids: Int[np.ndarray, " M"]
    emotion_id: int
    trigger_ids: Sequence[int]
    banned_ids: Sequence[int]


class SearchBatch(NamedTuple):
    """The inputs of B searches. Each request occupies `search_count` consecutive rows.

    Attributes:
        context_ids: The padded extended ids of the contexts.
        emotion_ids: The ids of the target emotions.
        context_hashes: A hash of each context's text. Random keys derive from it, so they do not depend on the row.
        search_indices: The index of each search among those of its request.
        sampled_mask: False for the searches that ignore the sampling temperature.
        constraints: The keywords, banned ids, banned phrases and triggers.
    """

    context_ids: Int[np.ndarray, "B M"]
    emotion_ids: Int[np.ndarray, " B"]
    context_hashes: UInt32[np.ndarray, " B"]
    search_indices: Int[np.ndarray, " B"]
    sampled_mask: Bool[np.ndarray, " B"]
    constraints: DecodingConstraints


class RequestEncoder:
    """Encodes requests for one model under one `GenerationConfig`."""

    def __init__(self, model: LoadedModel, statistics: CorpusStatistics, config: GenerationConfig) -> None:
        """Prepares the banned phrases and allowed emotions of `config` for `model` and its corpus `statistics`."""
        self._run = model.run
        self._statistics = statistics
        self._config = config
        self._emotions = list(model.run.data.emotions)
        self._allowed_emotions = [resolve_emotion(model.run, name) for name in config.allowed_emotions]
        self._is_emotion_predicted = not self._allowed_emotions and has_emotion_predictor(model)
        self._banned = BannedPhrases(model.run, config.banned)

    def encode_request(self, request: Request) -> EncodedRequest:
        """Returns `request` in extended ids, with a target emotion if it has none.

        Raises:
            UserError: If its trigger or one of its keywords is banned.
        """
        context_tokens = build_context_tokens(self._run, request.turns)
        input_tokens = self._banned.mask_profanity(context_tokens)
        interned_ids = _intern_tokens(TokenInterner(self._run.vocabulary), input_tokens)
        context_ids = to_extended_ids(interned_ids, interned_ids, len(self._run.vocabulary))[0]

        self._banned.validate_required_tokens(request.trigger, request.keywords)
        banned_ids = self._banned.encode_tokens(context_tokens)

        trigger_ids = []
        if request.trigger:
            trigger_ids = encode_reply_tokens(self._run, [request.trigger], input_tokens).tolist()
        elif self._config.style == "best":
            trigger_ids = self._select_context_triggers(input_tokens, set(banned_ids))

        emotion_id = self._select_emotion_id(request, context_ids)
        return EncodedRequest(request, context_tokens, context_ids, emotion_id, trigger_ids, banned_ids)

    def build_search_batch(self, requests: Sequence[EncodedRequest]) -> SearchBatch:
        """Returns the padded inputs of `search_count` searches for each of `requests`."""
        search_indices = np.tile(np.arange(self._config.search_count, dtype=np.int32), len(requests))
        padded_length = compute_padded_context_length(self._run, max(len(encoded.context_ids) for encoded in requests))
        context_ids = pad_rows([encoded.context_ids for encoded in requests], padded_length, PAD)
        context_hashes = [_hash_context(encoded.context_tokens) for encoded in requests]
        banned_ids = self._banned.pad_token_ids([encoded.banned_ids for encoded in requests])
        banned_phrases = self._banned.encode_phrases([encoded.context_tokens for encoded in requests])
        return SearchBatch(
            context_ids=self._repeat_per_search(context_ids),
            emotion_ids=self._repeat_per_search([encoded.emotion_id for encoded in requests]),
            context_hashes=self._repeat_per_search(context_hashes, np.uint32),
            search_indices=search_indices,
            sampled_mask=compute_sampled_mask(self._config)[search_indices],
            constraints=DecodingConstraints(
                keywords=self._repeat_per_search([encoded.request.keywords for encoded in requests]),
                banned=None if banned_ids is None else self._repeat_per_search(banned_ids),
                banned_phrases=None if banned_phrases is None else self._repeat_per_search(banned_phrases),
                token_bias=self._build_token_bias(requests, search_indices),
            ),
        )

    def satisfies_constraints(self, text: str, request: Request) -> bool:
        """Returns whether `text` contains `request.trigger` and no banned phrase.

        Token-level constraints are insufficient: several subword sequences decode to the same word, and a hypothesis
        can reach `max_length` before it emits the trigger.
        """
        if request.trigger and normalize_token(detokenize([request.trigger])) not in normalize_token(text):
            return False
        return not self._banned.occur_in_text(text)

    def _select_emotion_id(self, request: Request, context_ids: Int[np.ndarray, " M"]) -> int:
        """Returns the id of `request.emotion`, or else of the allowed emotion that best fits the context."""
        if request.emotion:
            return self._emotions.index(request.emotion)
        if self._is_emotion_predicted:
            return UNSPECIFIED_EMOTION
        scores = self._statistics.score_emotions(context_ids, self._run.data.emotions)
        return self._emotions.index(max(self._allowed_emotions or self._emotions, key=scores.__getitem__))

    def _select_context_triggers(self, context_tokens: Sequence[str], banned_ids: Container[int]) -> list[int]:
        """Returns the distinct ids of the context's last content words that are not banned, latest first."""
        vocab_size = len(self._run.vocabulary)
        token_ids = encode_reply_tokens(self._run, context_tokens, context_tokens).tolist()
        trigger_ids = list[int]()
        for token_id, token in zip(reversed(token_ids), reversed(context_tokens), strict=True):
            is_content_word = self._statistics.content_mask[token_id] if token_id < vocab_size else token.isalpha()
            if is_content_word and token_id not in banned_ids and token_id not in trigger_ids:
                trigger_ids.append(token_id)
            if len(trigger_ids) == MAX_TRIGGER_COUNT:
                break
        return trigger_ids

    def _build_token_bias(
        self, requests: Sequence[EncodedRequest], search_indices: Int[np.ndarray, " B"]
    ) -> TokenBias | None:
        required_mask = self._repeat_per_search([bool(encoded.request.trigger) for encoded in requests], bool)
        # A sampled search always gets the slots for triggers, because its noise depends on the number of slots.
        if self._config.style != "best" and not self._config.temperature and not required_mask.any():
            return None
        trigger_ids = pad_rows([encoded.trigger_ids for encoded in requests], MAX_TRIGGER_COUNT, NO_TOKEN)
        trigger_bonuses = np.take(TRIGGER_BONUSES, search_indices, mode="wrap")
        context_word_bonuses = np.take(CONTEXT_WORD_BONUSES, search_indices, mode="wrap")
        bonuses = np.where(required_mask, trigger_bonuses, context_word_bonuses).astype(np.float32)
        return TokenBias(self._repeat_per_search(trigger_ids), bonuses, required_mask)

    def _repeat_per_search(self, rows: Sequence[object] | np.ndarray, dtype: type = np.int32) -> np.ndarray:
        """Converts one row for each request into one row for each search."""
        return np.repeat(np.array(rows, dtype), self._config.search_count, axis=0)


def compute_sampled_mask(config: GenerationConfig) -> Bool[np.ndarray, " searches"]:
    """Returns whether each of one request's searches samples, under `config` after `apply_style_defaults`."""
    beam_search_mask = np.isin(np.arange(config.search_count), BEAM_SEARCH_INDICES if config.style == "best" else ())
    return ~beam_search_mask & bool(config.temperature)


def resolve_emotion(run: RunDirectory, name: str) -> str:
    """Returns the normalized form of the emotion `name`, or raises `UserError` if `run` has no such label."""
    emotion = normalize_label(str(name))
    if emotion not in run.data.emotions:
        raise UserError(f"this model has no emotion {quote_value(name)}; it has {', '.join(run.data.emotions)}")
    return emotion


def build_context_tokens(run: RunDirectory, turns: Sequence[Sequence[str]]) -> list[str]:
    """Returns the input of the model of `run`: the last `max_context_length` tokens of `turns`, with separators."""
    return join_turns(map(run.vocabulary.split_into_subwords, turns), run.settings.max_context_length)


def encode_reply_tokens(
    run: RunDirectory, tokens: Sequence[str], context_tokens: Sequence[str]
) -> Int[np.ndarray, " N"]:
    """Encodes tokens as the model would emit them.

    Args:
        run: The model's run.
        tokens: The tokens to encode.
        context_tokens: The result of `build_context_tokens`.

    Returns:
        The extended ids, with UNKNOWN for a token that the model can neither generate nor copy from the context.
    """
    token_ids = _look_up_extended_ids(run.vocabulary, tokens, context_tokens)
    return token_ids if run.settings.copy else np.where(token_ids < len(run.vocabulary), token_ids, UNKNOWN)


def pad_rows(rows: Sequence[Sequence[int] | np.ndarray], padded_length: int, pad_value: int) -> Int[np.ndarray, "B W"]:
    """Returns `rows` as one array, with each row extended by `pad_value` to `padded_length`."""
    padded_rows = np.full((len(rows), padded_length), pad_value, np.int32)
    for padded_row, row in zip(padded_rows, rows, strict=True):
        padded_row[: len(row)] = row
    return padded_rows


def round_up_length(length: int) -> int:
    """Returns the smallest of `MIN_PADDED_LENGTH` times 1, 1.5, 2, 3, 4, 6, ... that is at least `length`."""
    power_of_two = 1 << (length - 1).bit_length()
    three_quarters = power_of_two * 3 // 4
    return max(MIN_PADDED_LENGTH, power_of_two if length > three_quarters else three_quarters)


def compute_padded_context_length(run: RunDirectory, length: int) -> int:
    """Returns the length to which a context of `length` tokens is padded for the model of `run`."""
    return min(run.settings.max_context_length, round_up_length(length))


def _look_up_extended_ids(
    vocabulary: Vocabulary, tokens: Sequence[str], context_tokens: Sequence[str]
) -> Int[np.ndarray, " N"]:
    """Returns the extended ids of `tokens`, with UNKNOWN for one in neither `vocabulary` nor `context_tokens`."""
    interner = TokenInterner(vocabulary)
    context_ids = _intern_tokens(interner, context_tokens)
    return to_extended_ids(_intern_tokens(interner, tokens), context_ids, len(vocabulary))[0]


def _intern_tokens(interner: TokenInterner, tokens: Sequence[str]) -> Int[np.ndarray, "1 N"]:
    return np.array([[interner[token] for token in tokens]], np.int32)


def _hash_context(context_tokens: Sequence[str]) -> int:
    return zlib.crc32(normalize_token(" ".join(context_tokens)).encode())
