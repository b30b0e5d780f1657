"""Banned, biased and required tokens, and the history of a reply, in searches of a Markov chain."""

import itertools

import numpy as np
import pytest

from emojax.ops.padded_sequences import PaddedSequences
from emojax.search.config import SearchConfig
from emojax.search.constraints import NO_TOKEN, TokenBias
from tests.search.markov_chain import END, make_sampling_parameters, search_chain

pytestmark = pytest.mark.usefixtures("tuning")


@pytest.mark.parametrize("is_sampled", [False, True], ids=["deterministic", "sampled"])
@pytest.mark.parametrize("independent", [False, True], ids=["competing", "independent"])
def test_every_hypothesis_contains_required_token_and_no_banned_token(is_sampled, independent):
    batch_size = 50
    required_token = 3
    banned_token = 2
    token_bias = TokenBias(
        tokens=np.tile([required_token, NO_TOKEN], (batch_size, 1)),
        bonus=np.zeros(batch_size),
        required=np.arange(batch_size) < batch_size - 1,
    )
    *constrained_beams, unconstrained_beam = search_chain(
        SearchConfig(beam_size=3, min_length=0, max_length=4, block_repeats=2, independent=independent),
        batch_size,
        token_bias=token_bias,
        banned=np.tile([banned_token, NO_TOKEN], (batch_size, 1)),
        sampling=make_sampling_parameters(batch_size) if is_sampled else None,
    )
    for beam in constrained_beams:
        assert beam
        assert all(required_token in reply for reply in beam)
        assert all(banned_token not in reply for reply in beam)
    assert required_token not in unconstrained_beam[0]


@pytest.mark.parametrize(("margin", "expected_reply"), [(-0.5, (1, END)), (0.1, (3, END)), (50, (3, END))])
def test_token_bias_applies_only_until_first_occurrence(margin, expected_reply):
    bonus = np.log(600) + margin  # as the first token, 1 is 600 times as probable as 3
    token_bias = TokenBias(tokens=np.array([[3]]), bonus=np.array([bonus]), required=np.array([False]))
    config = SearchConfig(beam_size=1, min_length=0, max_length=5)
    assert search_chain(config, token_bias=token_bias) == [[expected_reply]]


def test_history_counts_toward_length_limits_and_repeated_ngrams():
    histories = [[1, 2, 1], [2], [1, 1, 1, 1, 2]]
    padded_histories = PaddedSequences(
        items=np.array([np.pad(history, (0, 5 - len(history))) for history in histories]),
        length=np.array([len(history) for history in histories]),
    )
    config = SearchConfig(beam_size=64, min_length=4, max_length=5, length_penalty=0, block_repeats=2)
    beams = search_chain(config, len(histories), padded_histories)
    assert beams[2] == [()]  # that history has `max_length` tokens already
    for history, beam in zip(histories[:2], beams[:2], strict=True):
        expected_replies = {
            (*tokens, END)
            for tokens in itertools.product((1, 2, 3), repeat=4 - len(history))
            if len(set(itertools.pairwise([*history, *tokens]))) == 3
        }
        assert {reply for reply in beam if reply[-1] == END} == expected_replies
