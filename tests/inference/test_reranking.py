"""The candidates of the `best` style, and their features."""

import math

import pytest

from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply_generator import ReplyGenerator

CONTEXT = "Yesterday I met Zoë at the market."


@pytest.fixture(scope="module")
def candidates(responder):
    config = GenerationConfig().apply_style_defaults()
    (candidates,) = ReplyGenerator(responder.model).generate_candidates([responder.request(CONTEXT, "sad")], config)
    return list(candidates)


def test_first_search_is_plain_beam_search(responder, candidates):
    expected = responder.nbest(CONTEXT, "sad", style="paper", latent_temperature=0, min_length=3)
    replies_by_index = {candidate.hypothesis_index: candidate.reply for candidate in candidates}
    assert [replies_by_index[index] for index in range(5)] == expected


def test_features_agree_with_each_reply(candidates):
    for reply, hypothesis_index, features in candidates:
        token_count = len(reply.trace.reply)
        expected_mean = reply.log_probability / (token_count + (not reply.cut_off))
        assert features["mean_log_probability"] == pytest.approx(expected_mean, abs=1e-5)
        assert features["log_length"] == pytest.approx(math.log(token_count))
        assert features["is_sampled"] == (hypothesis_index // 5 in (2, 3))
        content_words = {"yesterday", "met", "zoë", "market"}
        assert features["has_context_word"] == any(token.lower() in content_words for token in reply.tokens)
