"""ECM, EmoDS, MojiTalk and TA-Seq2Seq, against independent NumPy implementations of their papers' mechanisms."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from emojax import conformance
from emojax.conformance import EMOTIONS, TOPICS, VOCABULARY
from emojax.data.examples import BatchShape
from emojax.models.family import Update
from emojax.models.network_family import NetworkFamily
from emojax.ops.backend_tuning import CPU, override_tuning
from emojax.ops.rng import make_example_keys
from emojax.search.config import SearchConfig
from emojax.text.vocabulary import PAD, UNKNOWN
from tests.reference.baselines import SCORE_FUNCTIONS

TOLERANCE = 1e-4
BATCH = conformance.build_tiny_data().examples.build_batch(np.arange(6), BatchShape(11, 7), len(VOCABULARY))
NOISE = np.float32(np.random.default_rng(1).normal(size=(*BATCH.reply.T.shape, conformance.SIZES["latent"])))
MECHANISMS = {
    "ecm": ["embedding", "internal memory", "read gate", "write gate", "external memory"],
    "emods": ["lexicon attention", "emotion softmax", "classifier loss"],
    "mojitalk": ["embedding", "sentence latent", "reply encoder", "bag of words"],
    "ta_seq2seq": ["topic of the context", "joint attention", "biased output"],
}

build_tiny_model = functools.cache(functools.partial(conformance.build_tiny_model, tie_embeddings=False))


@pytest.fixture(scope="module")
def keys():
    return make_example_keys(0, 0, BATCH.number)


@functools.cache
def compute_actual(model_name, tuning):
    """Returns the network's `Score` of BATCH."""
    family, params = build_tiny_model(model_name)
    noise = NOISE if family.blueprint.config.latent else None
    apply_network = jax.jit(family.network(family.blueprint).apply)
    with override_tuning(tuning):
        return jax.device_get(apply_network({"params": params}, BATCH.context, BATCH.reply, BATCH.emotion, noise))


def to_reference_ids(extended_ids):
    """Returns one row of `extended_ids` without padding, and with UNKNOWN for out-of-vocabulary words."""
    return np.where(extended_ids < len(VOCABULARY), extended_ids, UNKNOWN)[extended_ids != PAD]


def compute_max_error(model_name, ablation=None, tuning=CPU):
    """Returns the largest difference from the reference in a token's log-probability or a summed loss term."""
    _, params = build_tiny_model(model_name)
    params = jax.tree.map(np.float64, jax.device_get(params))
    score = compute_actual(model_name, tuning)
    token_errors = np.float64(score.log_probabilities)
    term_errors = {"kl": score.kl.sum(), "log_ratio": score.log_ratio.sum(), **score.penalties}
    for row, emotion_id in enumerate(BATCH.emotion):
        context = to_reference_ids(BATCH.context[row])
        reply = to_reference_ids(BATCH.reply[row])
        log_probabilities, terms = SCORE_FUNCTIONS[model_name](
            params, context, reply, emotion_id, NOISE[0, row], ablation
        )
        token_errors[: len(reply), row] -= log_probabilities
        for name, term in terms.items():
            term_errors[name] = term_errors[name] - term
    return np.abs([*token_errors.ravel(), *term_errors.values()]).max()


def get_word_lists(model_name):
    """Returns the set of words in each of the readout's lists."""
    _, params = build_tiny_model(model_name)
    padded_lists = np.asarray(params["readout"]["lists"]["words"]).astype(int)
    return [{VOCABULARY.words[token_id] for token_id in token_ids if token_id != PAD} for token_ids in padded_lists]


@pytest.mark.parametrize("model_name", MECHANISMS)
def test_teacher_forcing_matches_reference(model_name, tuning):
    assert compute_max_error(model_name, tuning=tuning) < TOLERANCE


@pytest.mark.parametrize(
    ("model_name", "mechanism"),
    [(model_name, mechanism) for model_name, mechanisms in MECHANISMS.items() for mechanism in mechanisms],
)
def test_teacher_forcing_differs_from_reference_when_mechanism_is_removed(model_name, mechanism):
    assert compute_max_error(model_name, ablation=mechanism) > 100 * TOLERANCE


def test_loss_includes_auxiliary_losses_in_objective_but_not_in_bound(keys):
    family, params = build_tiny_model("mojitalk")
    update = Update(jax.random.key(0), kl_weight=0.5)
    totals = jax.jit(lambda: family.loss(params, BATCH, keys, family.phases[-1], update))()
    sums = {name: float(total.sum) for name, total in totals.items()}
    reconstruction_loss = sums["loss"] - sums["kl"]
    assert sums["objective"] == pytest.approx(reconstruction_loss + 0.48 * 0.5 * sums["kl"] + sums["bag_of_words"])
    assert sums["kl"] > 0.1
    assert sums["bag_of_words"] > 0.1


@pytest.mark.parametrize("model_name", ["ecm", "emods"])
def test_with_data_induces_the_words_of_each_emotion(model_name):
    assert get_word_lists(model_name) == [set(EMOTIONS["anger"]), set(EMOTIONS["happy"]), set()]


def test_with_data_puts_words_of_only_one_topic_in_each_list():
    topic_words = [words & {*TOPICS[0], *TOPICS[1]} for words in get_word_lists("ta_seq2seq")]
    assert any(topic_words)
    for words in topic_words:
        assert words <= set(TOPICS[0]) or words <= set(TOPICS[1])


def test_emods_with_data_fits_a_reranker_that_classifies_emotion_words():
    _, params = build_tiny_model("emods")
    kernel = np.asarray(params["ranking"])
    for emotion_id, words in enumerate(EMOTIONS.values()):
        assert kernel[VOCABULARY.ids[words[0]]].argmax() == emotion_id


def test_emods_generate_returns_the_candidate_with_the_highest_emotion_probability(keys):
    family, params = build_tiny_model("emods")
    weights = family.for_search(params)
    search = SearchConfig(beam_size=2, min_length=2, max_length=5)
    diverse_search = SearchConfig(beam_size=8, min_length=2, max_length=5, independent=True)

    @jax.jit
    def generate_replies_and_candidates():
        inputs = (weights, BATCH.context, BATCH.emotion, keys)
        return family.generate(*inputs, search, 1.0), NetworkFamily.generate(family, *inputs, diverse_search, 1.0)

    replies, candidates = jax.device_get(generate_replies_and_candidates())
    kernel = np.asarray(params["ranking"])
    bias = np.asarray(params["ranking_bias"])
    for row, emotion_id in enumerate(BATCH.emotion):
        candidate_tokens = candidates.tokens[row]
        assert len(set(candidate_tokens[:, 0])) == diverse_search.beam_size
        logits = [
            kernel[tokens[:length]].sum(0) + bias
            for tokens, length in zip(candidate_tokens, candidates.lengths[row], strict=True)
        ]
        # A candidate that ended outranks every truncated one.
        best_index = np.argmax(softmax(logits, axis=-1)[:, emotion_id] + candidates.ended[row])
        np.testing.assert_array_equal(replies.tokens[row, 0], candidate_tokens[best_index])
    assert (replies.tokens[:, 0] != candidates.tokens[:, 0]).any()
