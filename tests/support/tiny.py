"""A tiny ME-VRPG network with random parameters, and batches for it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emojax.data.config import DataConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.examples import BatchShape, encode_dialogues
from emojax.models.config import NetworkConfig, Sizes
from emojax.models.layers import Blueprint
from emojax.models.network import Network
from emojax.models.network_family import NetworkFamily
from emojax.runtime.precision import resolve_compute_dtype
from emojax.text.vocabulary import PAD, SPECIAL_TOKENS, START, Vocabulary

GENERIC_WORDS = [*SPECIAL_TOKENS, "i", "you", "it", "is", "likes", "flew", "the", "."]
EMOTION_WORDS = ["love", "hate", "sad"]
VOCABULARY = Vocabulary((*GENERIC_WORDS, *EMOTION_WORDS), len(EMOTION_WORDS))
EMOTIONS = ["anger", "happy", "other"]
LATENT_SIZE = 4

EXAMPLES = [
    (["zork likes zork .", "you love blip"], "zork is sad . blip likes zork", "happy"),
    (["i flew"], "i hate quux", "anger"),
    (["a b c", "d e", "it is the a ."], "e . you love the a", "other"),
]
"""Rows of (context turns, reply, emotion), with unequal lengths.

Out-of-vocabulary words repeat in contexts and in replies. "quux" is in no context, so it cannot be copied.
"""


def build_family(precision="float32", **overrides):
    """Returns the tiny network's family, with the compute dtype `precision` and `overrides` of `NetworkConfig`."""
    config = NetworkConfig(
        word_size=6,
        emotion_size=3,
        encoder_size=5,
        decoder_size=7,
        attention_size=8,
        latent_size=LATENT_SIZE,
        latent_hidden_size=9,
        **({"tie_embeddings": False} | overrides),  # as in the paper
    )
    sizes = Sizes(len(VOCABULARY), len(EMOTION_WORDS), len(EMOTIONS))
    return NetworkFamily(Blueprint(config, sizes, resolve_compute_dtype(precision)))


@functools.cache
def compute_param_shapes(family):
    """Returns the abstract parameters of `family`."""
    return jax.eval_shape(family.init, jax.random.key(0))


def sample_params(family):
    """Returns NumPy parameters for `family` with variance 1 / fan-in, including those that `init` sets to zero."""
    rng = np.random.default_rng(0)

    def compute_fan_in(layer):
        return sum(leaf.shape[0] for leaf in layer.values() if not isinstance(leaf, dict) and leaf.ndim == 2)

    def sample_module(shapes, fan_in):
        params = {}
        for name, child in shapes.items():
            if isinstance(child, dict):
                params[name] = sample_module(child, compute_fan_in(child))
            else:
                params[name] = np.float32(rng.normal(size=child.shape) / np.sqrt(fan_in))
        return params

    return sample_module(compute_param_shapes(family), fan_in=1)  # the top level holds the embedding tables


def build_examples(rows=EXAMPLES):
    """Returns the encoded `Examples` for `rows`, which have the format of EXAMPLES."""
    dialogues = [Dialogue((*map(Turn, turns), Turn(reply, emotion)), len(turns)) for turns, reply, emotion in rows]
    return encode_dialogues(dialogues, VOCABULARY, EMOTIONS, DataConfig(max_context_length=200)).examples


def build_batch(rows=EXAMPLES, context_length=14, reply_length=10):
    """Returns `rows` as one batch, padded to `context_length` and `reply_length`."""
    return build_examples(rows).build_batch(
        np.arange(len(rows)), BatchShape(context_length, reply_length), len(VOCABULARY)
    )


def sample_noise(batch):
    """Returns standard normal latent noise for `batch`, of shape T B Z."""
    return np.float32(np.random.default_rng(1).normal(size=(*batch.reply.T.shape, LATENT_SIZE)))


@functools.partial(jax.jit, static_argnames="family")
def run_teacher_forcing(family, params, batch, noise):
    """Returns the `Score` of the replies of `batch`. A `family` without the latent variable ignores `noise`."""
    noise = noise if family.blueprint.config.latent else None
    return Network(family.blueprint).apply({"params": params}, batch.context, batch.reply, batch.emotion, noise)


class StepwiseOutput(NamedTuple):
    """The predictions of all steps, with the leading axes T B.

    Attributes:
        probabilities: The distribution over the whole extended vocabulary.
        modes: The probabilities of the copy, generic and emotional modes.
        attention: The attention weights over the context.
    """

    probabilities: np.ndarray
    modes: np.ndarray
    attention: np.ndarray


@functools.partial(jax.jit, static_argnames=("family", "use_posterior"))
def run_stepwise(family, params, batch, noise, use_posterior=False):
    """Returns the `StepwiseOutput` of `Network.step`, which search uses, along the replies of `batch`."""
    apply_network = functools.partial(Network(family.blueprint).apply, {"params": params})
    encoded, initial_carry = apply_network(batch.context, batch.emotion, method=Network.start)
    batch_size, context_length = batch.context.shape
    all_token_ids = jnp.tile(jnp.arange(len(VOCABULARY) + context_length), (batch_size, 1, 1))

    def step(carry, step_inputs):
        # Each example has one hypothesis, so the axis K is added here and removed from the output.
        previous, target, step_noise = (leaf[:, None] for leaf in step_inputs)
        target = target if use_posterior else None
        carry, prediction = apply_network(encoded, carry, previous, step_noise, target, method=Network.step)
        probabilities = jnp.exp(prediction.distribution.log_probabilities(all_token_ids))
        return carry, StepwiseOutput(probabilities[:, 0], prediction.modes[:, 0], prediction.attention[:, 0])

    targets = batch.reply.T
    previous_tokens = jnp.pad(targets[:-1], ((1, 0), (0, 0)), constant_values=START)
    _, outputs = jax.lax.scan(step, initial_carry, (previous_tokens, targets, noise))
    return outputs


def gather_target_log_probabilities(stepwise_output, batch):
    """Returns the log-probability in `stepwise_output` of each reply token of `batch`, and 0 at padding."""
    targets = batch.reply.T
    probabilities = np.take_along_axis(np.asarray(stepwise_output.probabilities), targets[..., None], -1)[..., 0]
    return np.where(targets != PAD, np.log(probabilities), 0)
