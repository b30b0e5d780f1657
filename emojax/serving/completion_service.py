"""Turns chat completion requests into replies: it applies the guard and each request's options, and batches them."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from emojax.config import INT32_MAX
from emojax.data.cleaning import merge_speaker_turns
from emojax.data.dialogue import Dialogue, Turn
from emojax.inference.batch_generator import BatchGenerator, PreparedRequest
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply import Reply, build_fixed_reply
from emojax.inference.responder import Responder
from emojax.models.family import Replies
from emojax.safety.guard import SELF_HARM_FLAG, Guard
from emojax.serving.batcher import Batcher
from emojax.serving.metrics import ServerMetrics
from emojax.serving.schema import CompletionRequest


class CompletionService:
    """Generates the replies of the server, in threads, so that the event loop stays responsive.

    Attributes:
        responder: The model.
        metrics: The metrics of the server.
        is_ready: Whether `warm_up` has finished.
    """

    def __init__(self, responder: Responder, config: GenerationConfig, guard: Guard, worker_count: int) -> None:
        """Starts the threads, which run until `close`.

        Args:
            responder: The model.
            config: The options that a request does not set. Its `banned` items apply to every request.
            guard: Replaces or restricts the replies.
            worker_count: The number of batches that run concurrently.
        """
        self.responder = responder
        self.metrics = ServerMetrics()
        self.is_ready = False
        self._guard = guard
        self._config = guard.restrict_config(config)
        self._generator = BatchGenerator(responder, self._config)
        self._preparation_executor = ThreadPoolExecutor(1)  # this work holds the GIL, so more threads gain nothing
        full_batch_size = max(self._generator.row_counts) // config.search_count
        self._batcher = Batcher(self._generator.select_batch, self._run_batch, full_batch_size, worker_count)

    def warm_up(self) -> None:
        """Compiles every executable that a request can need."""
        self._generator.warm_up()
        self.is_ready = True

    def close(self) -> None:
        """Stops the threads, after their remaining work."""
        self._preparation_executor.shutdown()
        self._batcher.close()

    async def generate_replies(self, request: CompletionRequest) -> list[Reply]:
        """Returns from 1 to `request.n` distinct replies, best first, or else the guard's fixed message.

        Raises:
            UserError: If the model cannot satisfy the options of `request`.
        """
        prepared = await asyncio.wrap_future(self._preparation_executor.submit(self._prepare_request, request))
        if isinstance(prepared, Reply):
            self.metrics.flagged_replies.inc()
            return [prepared]
        hypotheses = await asyncio.wrap_future(self._batcher.submit_item(prepared))
        return self._generator.select_replies(prepared, hypotheses)

    def _prepare_request(self, request: CompletionRequest) -> PreparedRequest | Reply:
        """Returns the search for `request`, or the guard's fixed reply if there is to be no search."""
        dialogue = Dialogue(tuple(Turn(message.content, speaker=message.role) for message in request.messages))
        dialogue = merge_speaker_turns(dialogue, self.responder.model.run.settings, Counter())
        turns = [turn.text for turn in dialogue.turns]
        if fixed_message := self._guard.get_fixed_message(turns):
            return build_fixed_reply(fixed_message, SELF_HARM_FLAG)
        model_request = self.responder.request(
            self._guard.select_context(turns),
            emotion=request.emotion,
            emotion_keyword=request.emotion_keyword,
            topic_keyword=request.topic_keyword,
            trigger=request.trigger,
        )
        return self._generator.prepare_request(model_request, request.n, self._build_config(request))

    def _build_config(self, request: CompletionRequest) -> GenerationConfig:
        length_limits = [self._generator.max_length, request.max_tokens, request.max_completion_tokens]
        options = {
            "style": request.style,
            "seed": None if request.seed is None else request.seed % (INT32_MAX + 1),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "max_length": min(filter(None, length_limits)),
            "banned": (*self._config.banned, *request.banned),
        }
        overrides: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        return dataclasses.replace(self._config, **overrides)

    def _run_batch(self, requests: Sequence[PreparedRequest]) -> list[Replies]:
        self.metrics.batch_size.observe(len(requests))
        return self._generator.run_batch(requests)
