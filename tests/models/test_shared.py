"""`compute_head_likelihood`, which every model's vocabulary head uses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.models.config import NetworkConfig, Sizes
from emojax.models.layers import Blueprint
from emojax.models.shared import compute_head_likelihood
from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.vocabulary_head.log_likelihood import HeadLossInputs

GENERIC_COUNT = 900
EMOTION_WORD_COUNT = 100
FREQUENT_GENERIC_COUNT = 4


@pytest.mark.parametrize("head_size", [GENERIC_COUNT, GENERIC_COUNT + EMOTION_WORD_COUNT])
def test_sampled_softmax_includes_the_frequent_generic_words_and_every_emotion_word(head_size):
    sizes = Sizes(words=GENERIC_COUNT + EMOTION_WORD_COUNT, emotion_words=EMOTION_WORD_COUNT, emotions=2)
    blueprint = Blueprint(NetworkConfig(sampled_softmax=64), sizes, jnp.float32)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3, 5)).astype(np.float32)
    kernel = rng.normal(size=(5, head_size)).astype(np.float32)
    bias = np.zeros(head_size, np.float32)
    bias[FREQUENT_GENERIC_COUNT:GENERIC_COUNT] = -100  # so the sample of rare words does not affect the result
    targets = np.array([0, 3, head_size - 1])
    loss_inputs = HeadLossInputs(features, targets, np.zeros(3), np.full(3, MASKED_LOGIT))

    _, actual = compute_head_likelihood(blueprint, loss_inputs, kernel, bias, jax.random.key(0))

    logits = np.float64(features @ kernel + bias)
    expected = logits[np.arange(3), targets] - np.log(np.exp(logits).sum(axis=1))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
