"""A `ChatService` without a model, whose replies a test releases."""

import queue
from concurrent.futures import Future
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from emojax.inference.reply import Reply, Trace
from emojax.inference.request_encoding import Request
from tests.support.http import TIMEOUT_SECONDS

EMOTIONS = ("happy", "sad")
MAX_CONTEXT_LENGTH = 60


def build_fake_reply(text, turns, emotion):
    """Returns `text` as a reply to `turns`. Each word is a token, and attends only to the context's last token."""
    tokens = tuple(text.split())
    context_tokens = " <turn> ".join(turns).split()[-MAX_CONTEXT_LENGTH:]
    attention = np.zeros((len(tokens), len(context_tokens)))
    attention[:, -1] = 1
    trace = Trace(
        context=context_tokens,
        reply=tokens,
        attention=attention,
        modes=np.tile([0.25, 0.75, 0.0], (len(tokens), 1)),
        log_probabilities=np.full(len(tokens), np.nan),
    )
    return Reply(text, emotion, tokens, False, trace, kinds=("generic",) * len(tokens), log_probability=0.0)


class PendingCall(NamedTuple):
    """A call of `generate_reply`, which blocks until `future` has its result or exception."""

    turns: list[str]
    emotion: str
    future: Future

    def release_reply(self, text):
        self.future.set_result(build_fake_reply(text, self.turns, self.emotion or EMOTIONS[0]))


class FakeChatService:
    """Has the attributes of a `ChatService` that the web application reads."""

    def __init__(self):
        self.responder = SimpleNamespace(
            emotions=EMOTIONS,
            rare_emotions={},
            request=lambda turns: Request([turn.split() for turn in turns], emotion=None),
            model=SimpleNamespace(run=SimpleNamespace(vocabulary=SimpleNamespace(split_into_subwords=list))),
        )
        self._calls = queue.SimpleQueue()
        self._futures = []

    def generate_reply(self, turns, emotion):
        future = Future()
        self._futures.append(future)
        self._calls.put(PendingCall(turns, emotion, future))
        return future.result(TIMEOUT_SECONDS)

    def wait_for_call(self):
        """Returns the oldest `PendingCall` that this method has not yet returned."""
        return self._calls.get(timeout=TIMEOUT_SECONDS)

    def cancel_calls(self):
        """Unblocks the calls that the test has not released."""
        for future in self._futures:
            future.cancel()
