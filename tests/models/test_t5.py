"""The Transformer against transformers, and ME-VRPG on it against its own teacher forcing and the pretrained model."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax import conformance
from emojax.data.examples import Batch, BatchShape
from emojax.models.t5.readout import INITIAL_COPY_ODDS
from emojax.ops.rng import make_example_keys
from emojax.search.config import SearchConfig
from emojax.search.constraints import DecodingConstraints
from emojax.search.sampling import SamplingParameters
from emojax.text.backbone.architecture import Architecture
from emojax.text.backbone.files import WEIGHTS_FILE
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS, START
from tests.support.backbone import load_initial_model, write_backbone

TINY_ARCHITECTURE = Architecture(
    model_size=10, head_count=2, head_size=3, feed_forward_size=11, encoder_layer_count=1, decoder_layer_count=2
)
REAL_BACKBONE = "google/flan-t5-small"
TOLERANCE = 1e-4


def sample_tokens(vocabulary, lengths, seed):
    """Returns rows of random subwords that have `lengths` and end with END."""
    token_ids = np.random.default_rng(seed).integers(len(SPECIAL_TOKENS), len(vocabulary), (len(lengths), max(lengths)))
    remaining_counts = np.array(lengths)[:, None] - np.arange(max(lengths))
    return np.select([remaining_counts > 1, remaining_counts == 1], [token_ids, END], PAD)


def assert_matches_transformers(backbone, context_lengths, reply_lengths):
    """Asserts that the encoder's states and the decoder's logits equal those of transformers on random tokens."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    family, params, vocabulary = load_initial_model(backbone, "seq2seq")
    context = sample_tokens(vocabulary, context_lengths, seed=0)
    previous = np.pad(sample_tokens(vocabulary, reply_lengths, seed=1), ((0, 0), (1, 0)), constant_values=START)

    def run_stacks(network):
        encoder_states = network.encoder(network.frozen.words[context], context != PAD)
        memory = network.decoder.project_memory(encoder_states, context != PAD)
        decoder_states = network.decoder(network.frozen.words[previous], memory).states
        return encoder_states, decoder_states @ network.frozen.heads[0].matrix.T

    apply_network = functools.partial(family.network(family.blueprint).apply, method=run_stacks)
    encoder_states, logits = jax.device_get(jax.jit(apply_network)({"params": params}))

    subword_rows = [vocabulary.backbone.pretrained_ids[word] for word in vocabulary.words[len(SPECIAL_TOKENS) :]]
    rows = np.array([0, 2, 0, 1, 0, *subword_rows])
    reference_model = transformers.AutoModelForSeq2SeqLM.from_pretrained(backbone, dtype="float32").eval()
    with torch.no_grad():
        expected = reference_model(
            input_ids=torch.tensor(rows[context]),
            attention_mask=torch.tensor(context != PAD),
            decoder_input_ids=torch.tensor(rows[previous]),
        )
    expected_states = expected.encoder_last_hidden_state.numpy()
    np.testing.assert_allclose(encoder_states[context != PAD], expected_states[context != PAD], atol=TOLERANCE, rtol=0)
    np.testing.assert_allclose(logits, expected.logits.numpy()[..., rows], atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("config", [{}, {"tie_word_embeddings": True}, {"model_type": "mt5"}], ids=str)
def test_tiny_checkpoint_matches_transformers(tmp_path, config):
    # The lengths exceed the distance at which the position buckets end.
    assert_matches_transformers(write_backbone(tmp_path / "backbone", **config), [30, 4], [3, 25])


@pytest.mark.slow
def test_flan_t5_small_matches_transformers():
    hub = pytest.importorskip("huggingface_hub")
    weights_path = hub.try_to_load_from_cache(REAL_BACKBONE, WEIGHTS_FILE)
    if not isinstance(weights_path, str):
        pytest.skip(f"{REAL_BACKBONE} is not in the hub's cache")
    assert_matches_transformers(str(Path(weights_path).parent), [140, 9], [5, 20])


@pytest.mark.slow
def test_conformance():
    conformance.check("me_vrpg", TINY_ARCHITECTURE)


def test_cached_decoding_gives_every_hypothesis_its_teacher_forced_probability(tuning):
    """The sampled hypotheses swap rows and end at different steps, after which the CPU's search narrows its beam."""
    family, params = conformance.build_tiny_model("me_vrpg_no_latent", backbone=TINY_ARCHITECTURE)
    batch = conformance.build_tiny_data().examples.build_batch(
        np.arange(2), BatchShape(11, 7), len(conformance.VOCABULARY)
    )
    keys = make_example_keys(0, 0, jnp.arange(2))
    beam_size = 6

    @jax.jit
    def generate_and_score(weights):
        constraints = DecodingConstraints(sampling=SamplingParameters(keys, 1.0, 1.0))
        search = SearchConfig(beam_size, min_length=1, max_length=12, length_penalty=0, constraints=constraints)
        replies = family.generate(weights, batch.context, batch.emotion, keys, search, jnp.ones(()))
        rows = jax.tree.map(lambda leaf: jnp.repeat(leaf, beam_size, axis=0), (batch, keys))
        features = rows[0]._replace(reply=jnp.maximum(replies.tokens, PAD).reshape(2 * beam_size, -1))
        return replies, family.log_weights(params, features, rows[1], family.phases[-1])["log_weight"]

    replies, log_weights = generate_and_score(family.for_search(params))
    assert len(np.unique(replies.lengths)) > 1
    np.testing.assert_allclose(replies.scores.ravel(), log_weights, atol=TOLERANCE)


def test_initial_model_is_the_pretrained_softmax_with_a_small_copy_mode(tmp_path):
    backbone = write_backbone(tmp_path / "backbone")
    log_weights = {}
    for model in ("e_seq2seq", "me_vrpg"):
        family, params, vocabulary = load_initial_model(backbone, model)
        # No target is in the context, and the last one before END is an emotion word.
        reply = np.array([[20, 21, len(vocabulary) - 1, END]])
        batch = Batch(np.array([[30, 31, 32]]), reply, emotion=np.array([1]), number=np.array([0]))
        compute_terms = jax.jit(functools.partial(family.log_weights, phase=family.phases[-1]))
        terms = compute_terms(params, batch, make_example_keys(0, 0, batch.number))
        assert terms["kl"] == 0
        log_weights[model] = terms["log_weight"]
    expected = log_weights["e_seq2seq"] - reply.size * np.log1p(INITIAL_COPY_ODDS)
    np.testing.assert_allclose(log_weights["me_vrpg"], expected, atol=TOLERANCE)
