"""Stochastic beam search, compared with the exact probabilities of a Markov chain."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.ops.mixture import Softmax
from emojax.search.beam import beam_search
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, DecodingConstraints
from emojax.search.sampling import SamplingParameters
from tests.search.markov_chain import END, PADDED_LOGITS, TRANSITIONS, make_sampling_parameters, search_chain

pytestmark = pytest.mark.usefixtures("tuning")

SAMPLE_COUNT = 4000


def compute_reply_probabilities(transition_weights):
    """Returns the probability of every reply of at most two tokens."""
    transitions = transition_weights / transition_weights.sum(1, keepdims=True)
    probabilities = {(END,): transitions[END, END]}
    for first_token in (1, 2, 3):
        for second_token in range(4):
            probability = transitions[END, first_token] * transitions[first_token, second_token]
            probabilities[first_token, second_token] = probability
    return probabilities


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "expected_weights"),
    [
        (1, 4, 1, TRANSITIONS),
        (2, 4, 1, np.sqrt(TRANSITIONS)),
        (1, 2, 1, TRANSITIONS * np.array([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 0, 0]])),
        (1, 4, 0.65, TRANSITIONS * np.array([[0, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0]])),
    ],
    ids=["unmodified", "temperature", "top_k", "top_p"],
)
def test_sampling_follows_tempered_and_truncated_distribution(temperature, top_k, top_p, expected_weights):
    config = SearchConfig(beam_size=1, min_length=0, max_length=2, top_k=top_k)
    beams = search_chain(config, SAMPLE_COUNT, sampling=make_sampling_parameters(SAMPLE_COUNT, temperature, top_p))
    reply_counts = collections.Counter(reply for (reply,) in beams)
    for reply, probability in compute_reply_probabilities(expected_weights).items():
        standard_error = np.sqrt(probability * (1 - probability) / SAMPLE_COUNT)
        assert abs(reply_counts[reply] / SAMPLE_COUNT - probability) <= 4 * standard_error


def test_sampling_is_without_replacement_within_beam():
    config = SearchConfig(beam_size=2, min_length=0, max_length=2, top_k=4)
    beams = search_chain(config, SAMPLE_COUNT, sampling=make_sampling_parameters(SAMPLE_COUNT))
    assert all(len(set(beam)) == 2 for beam in beams)
    probabilities = compute_reply_probabilities(TRANSITIONS)
    for reply, probability in probabilities.items():
        second_sample_probability = sum(
            other_probability * probability / (1 - other_probability)
            for other_reply, other_probability in probabilities.items()
            if other_reply != reply
        )
        inclusion_probability = probability + second_sample_probability
        inclusion_rate = np.mean([reply in beam for beam in beams])
        assert abs(inclusion_rate - inclusion_probability) < 4 * np.sqrt(inclusion_probability / SAMPLE_COUNT) + 1e-3


def test_variable_beam_widths_do_not_change_samples(tuning):
    """A single example's beam narrows as its hypotheses end. In a large batch, some example needs the full width."""
    step_shapes = set()

    def step(token_sum, previous_tokens, _):
        jax.debug.callback(lambda: step_shapes.add(previous_tokens.shape))
        token_sum = token_sum + previous_tokens
        logits = jnp.asarray(PADDED_LOGITS[[0, 1, 0]])[token_sum % 3]
        return token_sum, Softmax.from_logits(0, logits), token_sum

    @jax.jit
    def sample_hypotheses(keys):
        constraints = DecodingConstraints(sampling=SamplingParameters(keys, temperature=1.0, top_p=1.0))
        config = SearchConfig(beam_size=5, min_length=0, max_length=8, top_k=4, constraints=constraints)
        return beam_search(step, jnp.zeros((len(keys), 1), int), config, start=END, end=END)

    keys = jax.random.split(jax.random.key(0), 300)
    batched = jax.device_get(sample_hypotheses(keys))
    for example_index in range(20):
        single = jax.device_get(sample_hypotheses(keys[example_index, None]))
        np.testing.assert_array_equal(single.tokens[0], batched.tokens[example_index])
        np.testing.assert_allclose(single.scores[0], batched.scores[example_index], rtol=1e-5)
        token_mask = single.tokens != NO_TOKEN
        expected_token_sums = single.tokens.cumsum(-1) - single.tokens
        np.testing.assert_array_equal(single.extras[token_mask], expected_token_sums[token_mask])
    assert {(1, 5), (300, 5)} <= step_shapes
    assert ((1, 3) in step_shapes) == tuning.variable_beam_widths


def test_example_with_temperature_zero_gets_the_result_of_beam_search():
    config = SearchConfig(beam_size=3, min_length=1, max_length=4, top_k=4)
    (expected,) = search_chain(config)
    beams = search_chain(config, 20, sampling=make_sampling_parameters(20, temperature=[0, 1] * 10, top_p=0.8))
    assert beams[::2] == [expected] * 10
    assert any(beam != expected for beam in beams[1::2])
