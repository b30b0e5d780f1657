"""Perplexities of stub models whose losses are known."""

import math
from types import SimpleNamespace

import pytest

from emojax.runtime.sharding import make_mesh
from emojax.text.vocabulary import PAD, UNKNOWN
from tests.support import tiny
from tests.support.scores import compute_perplexities


def build_stub_model(compute_losses, compute_unknown_mask=lambda reply_ids: 0 * reply_ids):
    """Returns a stand-in for `LoadedModel`.

    Args:
        compute_losses: Returns the loss of each reply in a batch of reply ids.
        compute_unknown_mask: Returns which tokens of that batch are scored as the UNK token.
    """

    class StubFamily:
        def features(self, batch):
            return batch.reply

        def is_stochastic(self, phase):
            return True

        def log_weights(self, params, reply_ids, keys, phase):
            log_likelihoods = -1.0 * compute_losses(reply_ids)
            return {
                "log_weight": log_likelihoods,
                "reconstruction": log_likelihoods,
                "kl": 0.0 * log_likelihoods,
                "unknown": compute_unknown_mask(reply_ids).sum(1),
            }

    run = SimpleNamespace(vocabulary=tiny.VOCABULARY)
    return SimpleNamespace(family=StubFamily(), phase=None, params=None, mesh=make_mesh(), run=run)


def test_perplexity_weights_tokens_equally_at_any_batch_size():
    def compute_losses(reply_ids):
        """Gives the only token of an empty reply a loss of 5, and every other token a loss of 1."""
        is_empty = reply_ids[:, 1] == PAD
        return (reply_ids != PAD).sum(1) + 4 * is_empty

    model = build_stub_model(compute_losses)
    examples = tiny.build_examples([(["i"], "", "happy"), (["i"], "i " * 8, "happy")])
    for batch_size in (1, 2, 8):
        assert compute_perplexities(model, examples, batch_size=batch_size)["ppl"] == pytest.approx(4.06, abs=0.005)


def test_perplexity_divides_unk_probability_among_unknown_words():
    """Each of four replies is one unknown word from its context, followed by the EOS token."""
    examples = tiny.build_examples([([f"{word} i"], word, "happy") for word in "abcd"])

    # This model predicts the UNK token with probability 1.
    unk_model = build_stub_model(
        lambda reply_ids: 0 * reply_ids[:, 0], lambda reply_ids: reply_ids >= len(tiny.VOCABULARY)
    )
    unk_perplexities = compute_perplexities(unk_model, examples)
    assert unk_perplexities["ppl_marks"] == pytest.approx(1)
    assert unk_perplexities["ppl"] == pytest.approx(4**0.5)

    # This model copies the word with probability 1/2.
    copy_model = build_stub_model(
        lambda reply_ids: 0 * reply_ids[:, 0] + math.log(2), lambda reply_ids: reply_ids == UNKNOWN
    )
    assert compute_perplexities(copy_model, examples)["ppl"] == pytest.approx(2**0.5)
