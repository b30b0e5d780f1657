"""A Markov chain over four tokens, for which the results of sampled and constrained searches are known."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from emojax.ops.array_types import MASKED_LOGIT
from emojax.ops.mixture import Softmax
from emojax.ops.vocabulary_head.top_k import BLOCK_SIZE
from emojax.search.beam import beam_search
from emojax.search.constraints import NO_TOKEN, DecodingConstraints
from emojax.search.sampling import SamplingParameters

END = 0
"""The EOS token, which is also the start token."""

TRANSITIONS = np.array(
    [
        [0.1, 0.6, 0.299, 0.001],
        [0.5, 0.1, 0.399, 0.001],
        [0.7, 0.2, 0.099, 0.001],
        [0.9, 0.05, 0.04, 0.01],
    ]
)
"""The probability of each next token (column), given the previous token (row)."""

PADDED_LOGITS = np.pad(
    np.log(TRANSITIONS, dtype=np.float32), ((0, 0), (0, BLOCK_SIZE - len(TRANSITIONS))), constant_values=MASKED_LOGIT
)


def make_sampling_parameters(batch_size, temperature=1.0, top_p=1.0):
    """Returns `SamplingParameters` with a different fixed key for each of `batch_size` examples."""
    keys = jax.random.split(jax.random.key(0), batch_size)
    return SamplingParameters(keys, np.float32(temperature), np.float32(top_p))


def search_chain(config, batch_size=1, history=None, **constraints):
    """Returns each example's hypotheses as tuples of tokens. `constraints` are fields of `DecodingConstraints`."""
    hypotheses = jax.device_get(_run_search(config, batch_size, history, DecodingConstraints(**constraints)))
    return [
        [tuple(tokens[tokens != NO_TOKEN].tolist()) for tokens in beam_tokens[np.isfinite(beam_scores)]]
        for beam_tokens, beam_scores in zip(hypotheses.tokens, hypotheses.scores, strict=True)
    ]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_search(config, batch_size, history, constraints):
    def step(state, previous_tokens, _):
        return state, Softmax.from_logits(0, jnp.asarray(PADDED_LOGITS)[previous_tokens]), ()

    config = dataclasses.replace(config, constraints=constraints)
    return beam_search(step, jnp.zeros((batch_size, 1)), config, start=END, end=END, history=history)
