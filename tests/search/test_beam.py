"""Deterministic beam search on probability tables, for which the expected result can be enumerated."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.search.beam import beam_search
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, DecodingConstraints

pytestmark = pytest.mark.usefixtures("tuning")

END = 0
"""The EOS token, which is also the start token."""


class DenseDistribution(NamedTuple):
    """A `Distribution` that stores the log-probability of every token."""

    values: jax.Array

    def log_probabilities(self, tokens):
        return jnp.take_along_axis(self.values, tokens, -1)

    def top_k(self, count, blocked):
        tokens = jnp.arange(self.values.shape[-1])
        allowed_mask = (tokens[:, None] != blocked[..., None, :]).all(-1)
        return jax.lax.top_k(jnp.where(allowed_mask, self.values, -jnp.inf), min(count, len(tokens)))


def search_table(table, config, banned=(), on_step=None):
    """Returns the `Hypotheses` of one example, whose next-token distribution is `table[position, previous_token]`.

    The model's state, which is also its extra output, is an integer whose decimal digits are the previous tokens.
    """

    @jax.jit
    def run_search(log_table):
        def step(digits, previous_tokens, position):
            if on_step:
                jax.debug.callback(on_step, position)
            digits = (digits * 10 + previous_tokens) % 10**6
            return digits, DenseDistribution(log_table[position, previous_tokens]), digits

        return beam_search(step, jnp.zeros((1, 1), int), config, start=END, end=END, banned=banned)

    with np.errstate(divide="ignore"):
        log_table = np.float32(np.log(table))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], run_search(log_table))


def get_replies(hypotheses):
    """Returns the tokens of each non-empty hypothesis, as a tuple."""
    rows = zip(hypotheses.tokens.tolist(), hypotheses.lengths, strict=True)
    return [tuple(tokens[:length]) for tokens, length in rows if length]


def sample_table(length, vocab_size, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(vocab_size), (length, vocab_size))


def look_up_log_probabilities(table, reply):
    bigrams = itertools.pairwise((END, *reply))
    return [np.log(table[position, previous, token]) for position, (previous, token) in enumerate(bigrams)]


def test_beam_search_matches_exhaustive_search_when_longest_hypothesis_ranks_first():
    table = sample_table(length=4, vocab_size=3)
    table[0] = 0.6, 0.3, 0.1
    all_replies = [(*tokens, END) for length in range(4) for tokens in itertools.product((1, 2), repeat=length)]
    log_probabilities = {reply: sum(look_up_log_probabilities(table, reply)) for reply in all_replies}
    scores = {reply: log_probabilities[reply] / len(reply) ** 2 for reply in all_replies}
    expected_replies = sorted(all_replies, key=scores.get, reverse=True)
    assert len(expected_replies[0]) == 4
    assert max(all_replies, key=log_probabilities.get) == (END,)

    hypotheses = search_table(table, SearchConfig(beam_size=40, min_length=0, max_length=4, length_penalty=2))
    assert get_replies(hypotheses)[: hypotheses.ended.sum()] == expected_replies
    expected_scores = [scores[reply] for reply in expected_replies]
    np.testing.assert_allclose(hypotheses.scores[: len(all_replies)], expected_scores, rtol=1e-5)


def test_beam_search_stops_when_all_hypotheses_have_ended(tuning):
    table = sample_table(length=20, vocab_size=6)
    table[2:] = 0.995, 0.001, 0.001, 0.001, 0.001, 0.001
    positions = []
    hypotheses = search_table(table, SearchConfig(beam_size=4, min_length=2, max_length=20), on_step=positions.append)
    assert hypotheses.ended.all()
    assert len(set(get_replies(hypotheses))) == 4
    assert hypotheses.lengths.tolist() == [3, 3, 3, 3]
    assert (hypotheses.tokens[:, 3:] == NO_TOKEN).all()
    assert (np.diff(hypotheses.scores) <= 0).all()
    step_counts_by_check_interval = {1: 3, 5: 6}
    assert len(positions) == step_counts_by_check_interval[tuning.steps_per_stop_check]


def test_beam_search_leaves_slots_empty_when_few_hypotheses_are_possible():
    table = np.zeros((6, 3, 3))
    table[0] = 0, 0.7, 0.3
    table[1:] = 1, 0, 0
    hypotheses = search_table(table, SearchConfig(beam_size=5, min_length=0, max_length=6))
    assert get_replies(hypotheses) == [(1, END), (2, END)]
    assert hypotheses.ended.tolist() == [True, True, False, False, False]
    assert np.isneginf(hypotheses.scores[2:]).all()


def test_beam_search_marks_truncated_hypotheses_as_not_ended():
    table = np.broadcast_to([0, 0.6, 0.4], (5, 3, 3))
    hypotheses = search_table(table, SearchConfig(beam_size=3, min_length=0, max_length=5))
    assert get_replies(hypotheses)[0] == (1, 1, 1, 1, 1)
    assert not hypotheses.ended.any()
    assert np.isfinite(hypotheses.scores).all()


def test_beam_search_returns_matching_log_probabilities_and_extras_when_ranks_change():
    table = sample_table(length=5, vocab_size=6)
    table[0] = 0.05, 0.4, 0.35, 0.1, 0.05, 0.05
    table[1, 1] = 0.95, 0.01, 0.01, 0.01, 0.01, 0.01
    hypotheses = search_table(table, SearchConfig(beam_size=4, min_length=3, max_length=5))
    replies = get_replies(hypotheses)
    assert replies[0][0] != 1  # the best hypothesis does not begin with the most probable token
    for reply, log_probabilities, extras in zip(replies, hypotheses.log_probabilities, hypotheses.extras, strict=True):
        np.testing.assert_allclose(log_probabilities[: len(reply)], look_up_log_probabilities(table, reply), rtol=1e-5)
        expected_extras = [int("0" + "".join(map(str, reply[:position]))) for position in range(len(reply))]
        assert extras[: len(reply)].tolist() == expected_extras


@pytest.mark.parametrize("ngram_size", [1, 2, 3])
def test_beam_search_blocks_exactly_the_repeated_ngrams(ngram_size):
    ngram_count = 3
    length = ngram_size + ngram_count - 1
    table = np.broadcast_to([0, 0.6, 0.3, 0.1], (length + 1, 4, 4))
    config = SearchConfig(beam_size=256, min_length=0, max_length=length, block_repeats=ngram_size)
    expected_replies = {
        reply
        for reply in itertools.product((1, 2, 3), repeat=length)
        if len({reply[start : start + ngram_size] for start in range(ngram_count)}) == ngram_count
    }
    assert set(get_replies(search_table(table, config))) == expected_replies


def test_beam_search_forces_prefix_and_excludes_banned_tokens_after_it():
    table = sample_table(length=6, vocab_size=6)
    constraints = DecodingConstraints(prefix=np.array([[2, 2, NO_TOKEN]]))
    config = SearchConfig(beam_size=3, min_length=4, max_length=6, constraints=constraints)
    hypotheses = search_table(table, config, banned=(1, 2))
    replies = get_replies(hypotheses)
    assert len(set(replies)) == 3
    for reply, log_probabilities in zip(replies, hypotheses.log_probabilities, strict=True):
        assert reply[:2] == (2, 2)
        assert set(reply[2:]).isdisjoint({1, 2})
        assert END not in reply[:4]
        np.testing.assert_allclose(log_probabilities[: len(reply)], look_up_log_probabilities(table, reply), rtol=1e-5)


def test_independent_search_continues_best_first_tokens_greedily():
    table = sample_table(length=5, vocab_size=8, seed=3)
    expected_replies = set()
    for first_token in np.argsort(-table[0, END])[:4]:
        reply = [first_token]
        while reply[-1] != END and len(reply) < 5:
            reply.append(table[len(reply), reply[-1]].argmax())
        expected_replies.add(tuple(reply))

    independent_config = SearchConfig(beam_size=4, min_length=0, max_length=5, independent=True)
    assert set(get_replies(search_table(table, independent_config))) == expected_replies
    default_config = SearchConfig(beam_size=4, min_length=0, max_length=5)
    assert set(get_replies(search_table(table, default_config))) != expected_replies
