"""Banned phrases, in searches of a Markov chain whose allowed replies can be enumerated."""

import itertools

import numpy as np
import pytest

from emojax.ops.padded_sequences import PaddedSequences
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, TokenBias
from emojax.search.phrases import reverse_phrases
from tests.search.markov_chain import END, TRANSITIONS, make_sampling_parameters, search_chain

PHRASE_LISTS = [[(1, 2)], [(1, 1), (2, 1, 2), (3, 2, 1, 3)], []]


def pad_phrases(phrase_lists):
    padded_phrases = np.full((len(phrase_lists), 4, 4), NO_TOKEN)
    for rows, phrases in zip(padded_phrases, phrase_lists, strict=True):
        for row, phrase in zip(rows, phrases, strict=False):
            row[-len(phrase) :] = phrase
    return padded_phrases


def enumerate_allowed_replies(phrases, max_length, history=()):
    """Returns the ended replies that contain none of `phrases` after `history`, the most probable first."""

    def is_allowed(tokens):
        return not any(tokens[start : start + len(phrase)] == phrase for phrase in phrases for start in range(9))

    lengths = range(max_length - len(history))
    replies = [(*tokens, END) for length in lengths for tokens in itertools.product((1, 2, 3), repeat=length)]
    return sorted((reply for reply in replies if is_allowed((*history, *reply))), key=compute_probability, reverse=True)


def compute_probability(reply):
    return np.prod([TRANSITIONS[bigram] for bigram in itertools.pairwise((END, *reply))])


def select_ended_replies(beam):
    return [reply for reply in beam if reply[-1] == END]


def test_beam_search_with_banned_phrases_matches_exhaustive_search(tuning):
    config = SearchConfig(beam_size=400, min_length=0, max_length=5, length_penalty=0)
    beams = search_chain(config, len(PHRASE_LISTS), banned_phrases=pad_phrases(PHRASE_LISTS))
    for phrases, beam in zip(PHRASE_LISTS, beams, strict=True):
        actual = select_ended_replies(beam)
        expected = enumerate_allowed_replies(phrases, config.max_length)
        assert sorted(actual) == sorted(expected)
        np.testing.assert_allclose(list(map(compute_probability, actual)), list(map(compute_probability, expected)))


def test_sampling_with_banned_phrases_draws_exactly_the_allowed_replies():
    config = SearchConfig(beam_size=128, min_length=0, max_length=4)
    sampling = make_sampling_parameters(len(PHRASE_LISTS))
    beams = search_chain(config, len(PHRASE_LISTS), banned_phrases=pad_phrases(PHRASE_LISTS), sampling=sampling)
    for phrases, beam in zip(PHRASE_LISTS, beams, strict=True):
        assert sorted(select_ended_replies(beam)) == sorted(enumerate_allowed_replies(phrases, config.max_length))


def test_banned_phrase_spans_the_history_and_blocks_a_required_token():
    phrases = [(2, 1, 3)]
    history = PaddedSequences(items=np.array([[2, 1, 0]]), length=np.array([2]))
    token_bias = TokenBias(tokens=np.array([[3]]), bonus=np.zeros(1), required=np.array([True]))
    config = SearchConfig(beam_size=64, min_length=0, max_length=5)
    (beam,) = search_chain(config, history=history, banned_phrases=pad_phrases([phrases]), token_bias=token_bias)
    expected = {reply for reply in enumerate_allowed_replies(phrases, config.max_length, (2, 1)) if 3 in reply}
    assert set(select_ended_replies(beam)) == expected


@pytest.mark.parametrize("phrases", PHRASE_LISTS)
def test_reverse_phrases_keeps_the_padding_on_the_left(phrases):
    expected = pad_phrases([[phrase[::-1] for phrase in phrases]])
    np.testing.assert_array_equal(reverse_phrases(pad_phrases([phrases])), expected)
