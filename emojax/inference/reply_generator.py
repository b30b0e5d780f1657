"""Turns requests into replies: it batches them, runs the searches, and selects among the candidates."""

import dataclasses
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.keyword_requests import get_reply_emotion_id, validate_left_to_right
from emojax.inference.reply import Reply, build_reply
from emojax.inference.request_encoding import (
    EncodedRequest,
    Request,
    RequestEncoder,
    encode_reply_tokens,
    pad_rows,
    round_up_length,
)
from emojax.inference.reranking import compute_features, get_feature_weights, rank_hypotheses, select_distinct_replies
from emojax.inference.search_runner import SearchInputs, SearchRunner
from emojax.models.family import Replies
from emojax.runs.loaded_model import LoadedModel
from emojax.search.constraints import NO_TOKEN
from emojax.text.tokenizer import tokenize
from emojax.text.vocabulary import END

BATCHES_PER_WINDOW = 16
"""Requests are sorted by length within windows of this many batches. A window's replies are yielded together."""
MAX_SCORED_LENGTH = 1023
"""The maximum number of tokens in a reply to score, without its EOS token."""


class Candidate(NamedTuple):
    """A possible reply to a request."""

    reply: Reply
    hypothesis_index: int  # its index in the results of all searches; 0 is the first search's best reply
    features: dict[str, float]  # the values by which the `best` style ranks it


class ReplyGenerator:
    """Generates and scores replies to validated requests. It has no mutable state, so threads may share it.

    Attributes:
        model: The run, its model family and its parameters.
        search_runner: Runs the searches of `model`.
    """

    def __init__(self, model: LoadedModel) -> None:
        """Loads the corpus statistics of `model`, and converts its parameters for search."""
        self.model = model
        self._emotions = tuple(model.run.data.emotions)
        self._statistics = model.run.load_statistics()
        self._feature_weights = get_feature_weights(model.run.vocabulary)
        self.search_runner = SearchRunner(model)

    def generate_replies(self, requests: Sequence[Request], n: int, config: GenerationConfig) -> Iterator[list[Reply]]:
        """Yields up to `n` distinct replies under `config`, best first, for each of `requests` in order."""
        config = config.apply_style_defaults().widen_beam(n)
        for candidates in self.generate_candidates(requests, config):
            yield select_distinct_replies((candidate.reply for candidate in candidates), n)

    def generate_candidates(
        self, requests: Sequence[Request], config: GenerationConfig
    ) -> Iterator[Iterator[Candidate]]:
        """Yields the candidates of each of `requests` in order: those that satisfy the constraints, best first.

        Args:
            requests: Validated requests.
            config: The options, after `apply_style_defaults`.
        """
        encoder = self.build_encoder(config)
        search = config.build_search_config(self.model.run)
        requests_per_batch = _compute_requests_per_batch(len(requests), config)

        for window in itertools.batched(requests, BATCHES_PER_WINDOW * requests_per_batch):
            encoded_requests = [encoder.encode_request(request) for request in window]
            candidates_by_index = dict[int, Iterator[Candidate]]()
            for indices in _batch_indices_by_length(encoded_requests, requests_per_batch):
                batch = [encoded_requests[index] for index in indices]
                # An incomplete batch repeats its last request, so that its shape needs no compilation of its own.
                batch += batch[-1:] * (requests_per_batch - len(batch))
                inputs = SearchInputs.from_config(encoder.build_search_batch(batch), config)
                results = self.search_runner.run_searches(inputs, config, search)
                for index, encoded, hypotheses in zip(indices, batch, results, strict=False):
                    candidates_by_index[index] = self.iterate_candidates(hypotheses, encoded, encoder, config)
            yield from (candidates_by_index[index] for index in range(len(window)))

    def score_reply(self, request: Request, text: str) -> Reply:
        """Returns `text` as the reply to `request`, with its log-probability and trace. See `Responder.score`."""
        validate_left_to_right(self.model)
        run = self.model.run
        encoder = self.build_encoder(GenerationConfig(style="paper"))
        encoded = encoder.encode_request(request)

        tokens = run.vocabulary.split_into_subwords(tokenize(text, run.settings.tokenizer))
        if len(tokens) > MAX_SCORED_LENGTH:
            raise UserError(f"`reply` must have at most {MAX_SCORED_LENGTH:,} tokens, not {len(tokens):,}")
        target_ids = [*encode_reply_tokens(run, tokens, encoded.context_tokens), END]
        padded_ids = pad_rows([target_ids], round_up_length(len(target_ids)), NO_TOKEN)

        batch = encoder.build_search_batch([encoded])
        hypotheses = self.search_runner.score_sequences(batch.context_ids, batch.emotion_ids, padded_ids)
        hypothesis = jax.tree.map(operator.itemgetter(0), hypotheses)
        reply = build_reply(self.model, encoded, hypothesis, self._emotions[encoded.emotion_id], length_penalty=0)
        return dataclasses.replace(reply, text=text)

    def build_encoder(self, config: GenerationConfig) -> RequestEncoder:
        """Returns the encoder of requests under `config`, after `apply_style_defaults`."""
        return RequestEncoder(self.model, self._statistics, config)

    def iterate_candidates(
        self, hypotheses: Replies, encoded: EncodedRequest, encoder: RequestEncoder, config: GenerationConfig
    ) -> Iterator[Candidate]:
        """Yields the `hypotheses` that satisfy the constraints, best first, converting them to text lazily."""
        emotion_id = get_reply_emotion_id(hypotheses, encoded.emotion_id)
        features = compute_features(hypotheses, encoded, emotion_id, self._statistics, config)
        for index in rank_hypotheses(hypotheses, features, self._feature_weights, config).tolist():
            hypothesis = jax.tree.map(operator.itemgetter(index), hypotheses)
            reply = build_reply(self.model, encoded, hypothesis, self._emotions[emotion_id], config.length_penalty)
            if encoder.satisfies_constraints(reply.text, encoded.request):
                yield Candidate(reply, index, {name: float(values[index]) for name, values in features.items()})


def _compute_requests_per_batch(request_count: int, config: GenerationConfig) -> int:
    """Returns how many requests fit in `config.batch_size` searches, up to `request_count` rounded to a power of 2."""
    capacity = max(1, config.batch_size // config.search_count)
    return min(capacity, 1 << (request_count - 1).bit_length())


def _batch_indices_by_length(requests: Sequence[EncodedRequest], requests_per_batch: int) -> Iterator[tuple[int, ...]]:
    """Yields batches of indices into `requests`, by ascending context length, which minimizes padding."""
    sorted_indices = sorted(range(len(requests)), key=lambda index: len(requests[index].context_ids))
    return itertools.batched(sorted_indices, requests_per_batch)
