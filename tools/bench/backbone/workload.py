"""The model dimensions and the token ids that both libraries are timed on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MODEL_CONFIG = {
    "model_type": "t5",
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "vocab_size": 32_128,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 1024,
    "num_heads": 6,
    "num_layers": 8,
    "num_decoder_layers": 8,
}
"""The config.json of google/flan-t5-small."""
EMOTION_WORD_COUNT = 1500
EMOTION_COUNT = 6
CONTEXT_LENGTH = 48
"""The length of every context, without the emotion token and the EOS token that both libraries' encoders also read."""
REPLY_LENGTHS = range(12, 25)
"""The lengths of the training replies, as in one length bucket. All are padded to the longest."""
BEAM_SIZE = 5
SEARCH_LENGTH = 20
"""Every search generates exactly this many tokens, so its speed does not depend on the weights."""
LEARNING_RATE = 1e-4
CLIP_NORM = 20.0

_FIRST_TOKEN_ID = 5

TimedCall = Callable[[], None]
"""Runs one training step or one search, and returns when the device has finished it."""


class TokenBatch(NamedTuple):
    """Random token ids. Replies are padded with 0, the padding id of both libraries."""

    context: np.ndarray
    reply: np.ndarray


def generate_batch(batch_size: int) -> TokenBatch:
    """Returns the same `batch_size` examples in every process."""
    rng = np.random.default_rng(0)
    context, reply = (
        rng.integers(_FIRST_TOKEN_ID, MODEL_CONFIG["vocab_size"], (batch_size, length), np.int32)
        for length in (CONTEXT_LENGTH, max(REPLY_LENGTHS))
    )
    reply[np.arange(reply.shape[1]) >= rng.choice(REPLY_LENGTHS, (batch_size, 1))] = 0
    return TokenBatch(context, reply)
