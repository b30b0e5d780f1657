"""Generates the replies to a batch of requests that each have their own options, with a fixed set of executables."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from emojax.errors import UserError
from emojax.inference.fixed_shapes import FixedShapes
from emojax.inference.generation_config import STYLES, GenerationConfig
from emojax.inference.reply import Reply
from emojax.inference.request_encoding import EncodedRequest, Request, RequestEncoder
from emojax.inference.reranking import select_distinct_replies
from emojax.inference.responder import Responder
from emojax.inference.search_runner import SearchInputs
from emojax.models.family import Replies

ROW_COUNT_RATIO = 4
"""The ratio between consecutive compiled batch sizes. A smaller one would pad less, and take longer to start."""


class PreparedRequest(NamedTuple):
    """A validated request that is ready for a batch.

    Attributes:
        config: Its options, after `apply_style_defaults`.
        n: The maximum number of replies.
        encoder: The encoder of `config`.
        encoded: The request in extended ids.
        inputs: The rows of its searches, with the fixed shapes.
    """

    config: GenerationConfig
    n: int
    encoder: RequestEncoder
    encoded: EncodedRequest
    inputs: SearchInputs


class BatchGenerator:
    """Generates the same replies as `Responder.nbest`, but compiles nothing after `warm_up`. Threads may share it.

    Attributes:
        row_counts: The numbers of searches for which an executable is compiled, in ascending order.
        max_length: The largest `max_length` that a request may have.
    """

    def __init__(self, responder: Responder, config: GenerationConfig) -> None:
        """Fixes the shapes for requests whose options derive from `config`. See `prepare_request`."""
        self._responder = responder
        self._config = config
        self._run = responder.model.run
        self._shapes = FixedShapes.from_config(self._run, config)
        self._search = config.build_search_config(self._run)
        self.row_counts = _compute_row_counts(config)
        self.max_length = self._search.max_length

    def warm_up(self) -> None:
        """Compiles the executables of all `row_counts`, concurrently."""
        single_search_config = dataclasses.replace(self._config, draws=1)
        request = self.prepare_request(self._responder.request("."), 1, single_search_config)
        with ThreadPoolExecutor() as executor:
            list(executor.map(self.run_batch, [[request] * row_count for row_count in self.row_counts]))

    def prepare_request(self, request: Request, n: int, config: GenerationConfig) -> PreparedRequest:
        """Validates and encodes one request.

        Args:
            request: A result of `Responder.request`.
            n: The maximum number of replies. The beam is never widened for it.
            config: The constructor's `config` with any other `style`, `seed`, `temperature` and `top_p`, a
                `max_length` of at most the attribute's, and up to `MAX_EXTRA_BANNED_COUNT` more `banned` items.

        Returns:
            A request for `run_batch`.

        Raises:
            UserError: If `n` or `max_length` is out of range, or the options contradict each other.
        """
        config = config.apply_style_defaults()
        candidate_count = config.beam_size * config.search_count
        if n > candidate_count:
            raise UserError(f"`n` must be at most {candidate_count} in the {config.style} style, not {n}")
        search = config.build_search_config(self._run)
        keyword_count = len(self._responder.keyword_types)
        if search.max_length < keyword_count:
            raise UserError(f"`max_length` must be at least {keyword_count}, to leave room for the keywords")

        encoder = self._responder.generator.build_encoder(config)
        encoded = encoder.encode_request(request)
        inputs = self._shapes.build_inputs(encoder.build_search_batch([encoded]), config, search)
        return PreparedRequest(config, n, encoder, encoded, inputs)

    def select_batch(self, requests: Sequence[PreparedRequest]) -> list[int]:
        """Returns the indices of the next batch: the first of `requests`, and the earliest others of its style.

        The batch fills more than half of one of `row_counts`, if it can. Otherwise the padding would take longer than
        running its requests in smaller batches.
        """
        config = requests[0].config
        indices = [index for index, request in enumerate(requests) if request.config.style == config.style]
        request_count = 1
        for row_count in self.row_counts:
            if 2 * len(indices) * config.search_count > row_count:
                request_count = max(request_count, row_count // config.search_count)
        return indices[:request_count]

    def run_batch(self, requests: Sequence[PreparedRequest]) -> list[Replies]:
        """Returns the hypotheses of each of `requests`, which must be a batch that `select_batch` can return."""
        config = requests[0].config
        row_count = min(count for count in self.row_counts if count >= len(requests) * config.search_count)

        def concatenate_rows(*leaves: np.ndarray) -> np.ndarray:
            """The padding repeats the rows cyclically, so that it never makes the search take more steps."""
            return np.concatenate(leaves).take(np.arange(row_count), axis=0, mode="wrap")

        inputs = jax.tree.map(concatenate_rows, *(request.inputs for request in requests))
        return self._responder.generator.search_runner.run_searches(inputs, config, self._search)[: len(requests)]

    def select_replies(self, request: PreparedRequest, hypotheses: Replies) -> list[Reply]:
        """Returns from 1 to `request.n` distinct replies among its `hypotheses`, best first.

        Raises:
            UserError: If none satisfies the constraints.
        """
        generator = self._responder.generator
        candidates = generator.iterate_candidates(hypotheses, request.encoded, request.encoder, request.config)
        return select_distinct_replies((candidate.reply for candidate in candidates), request.n)


def _compute_row_counts(config: GenerationConfig) -> list[int]:
    """Returns the sizes of one request in each style, and larger sizes up to `config.batch_size`."""
    row_counts = {dataclasses.replace(config, style=style).search_count for style in STYLES}
    search_count = max(row_counts)  # a multiple of the other style's
    max_row_count = config.batch_size // search_count * search_count
    while max(row_counts) < max_row_count:
        row_counts.add(min(max(row_counts) * ROW_COUNT_RATIO, max_row_count))
    return sorted(row_counts)
