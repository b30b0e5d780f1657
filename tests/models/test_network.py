"""`Network` and `NetworkFamily`, with emphasis on the known failure modes of pointer networks and padded batches."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from emojax.models.config import Sizes
from emojax.models.family import Update
from emojax.models.network import Network
from emojax.models.network_family import NetworkFamily
from emojax.models.readout import COPY_MODE, EMOTIONAL_MODE, MODE_COUNT
from emojax.ops.rng import make_example_keys
from tests.support import tiny

FAMILY = tiny.build_family()
VOCAB_SIZE = len(tiny.VOCABULARY)
BATCH = tiny.build_batch()
NOISE = tiny.sample_noise(BATCH)


@pytest.fixture
def params():
    return tiny.sample_params(FAMILY)


def predict_stepwise(params, batch):
    """Returns the `StepwiseOutput` of `batch`, with the same latent noise for every row."""
    return jax.device_get(tiny.run_stepwise(FAMILY, params, batch, np.full_like(tiny.sample_noise(batch), 0.5)))


def replace_sizes(family, sizes):
    return NetworkFamily(dataclasses.replace(family.blueprint, sizes=sizes))


def test_loss_and_gradients_are_finite_when_only_a_suppressed_mode_can_emit_the_target(params):
    # For each mode, BATCH has a target that no other mode can emit.
    @jax.jit
    @jax.value_and_grad
    def compute_loss(params):
        return -tiny.run_teacher_forcing(FAMILY, params, BATCH, NOISE).log_likelihood

    for mode_logits in 200 * np.eye(MODE_COUNT, dtype=np.float32) - 100:
        params["readout"]["controller"]["bias"] = mode_logits
        loss, gradients = jax.device_get(compute_loss(params))
        assert 400 < loss < 10_000
        assert all(np.isfinite(gradient).all() for gradient in jax.tree.leaves(gradients))
        assert np.abs(gradients["readout"]["controller"]["bias"]).max() > 1  # so training can recover


def test_step_ignores_padding_and_sums_the_attention_of_a_repeated_word(params):
    rows = [(["zork likes zork"], "zork", "happy")]
    zork_id = VOCAB_SIZE  # the extended id of the word at context position 0
    short_output = predict_stepwise(params, tiny.build_batch(rows, context_length=4))
    long_output = predict_stepwise(params, tiny.build_batch(rows, context_length=64))
    for output in (short_output, long_output):
        probabilities = output.probabilities[:, 0]
        attention = output.attention[:, 0]
        assert not attention[:, 3:].any()
        expected = output.modes[:, 0, COPY_MODE] * (attention[:, 0] + attention[:, 2])
        np.testing.assert_allclose(probabilities[:, zork_id], expected, rtol=1e-5)
        np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-5)
    np.testing.assert_allclose(short_output.probabilities, long_output.probabilities[..., : VOCAB_SIZE + 4], atol=1e-6)


def test_step_gives_no_probability_to_extended_ids_of_other_rows(params):
    rows = [(["i love it"], "i", "happy"), (["a b it c d e"], "e", "happy"), (["a", "a"], "a", "happy")]
    batch = tiny.build_batch(rows)
    probabilities = predict_stepwise(params, batch).probabilities
    assert max(batch.context.max(), batch.reply.max()) < probabilities.shape[-1]
    copyable_positions = [np.flatnonzero(row).tolist() for row in probabilities[..., VOCAB_SIZE:].sum(0)]
    assert copyable_positions == [[], [0, 1, 3, 4, 5], [0]]


def test_step_with_posterior_matches_teacher_forcing(params):
    stepwise_output = tiny.run_stepwise(FAMILY, params, BATCH, NOISE, use_posterior=True)
    actual = tiny.gather_target_log_probabilities(stepwise_output, BATCH)
    expected = tiny.run_teacher_forcing(FAMILY, params, BATCH, NOISE).log_probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_start_encodes_a_short_context_equally_when_batched_with_a_long_one(params):
    @jax.jit
    def encode_first_row(params, batch):
        network = Network(FAMILY.blueprint)
        encoded, carry = network.apply({"params": params}, batch.context, batch.emotion, method=Network.start)
        return encoded.source.memory[0, :3], carry["state"][0]

    short_row = (["i love it"], "i", "happy")
    long_row = (["you hate " * 50], "i", "anger")
    expected_memory, expected_state = encode_first_row(params, tiny.build_batch([short_row], context_length=3))
    memory, state = encode_first_row(params, tiny.build_batch([short_row, long_row], context_length=100))
    np.testing.assert_allclose(memory, expected_memory, atol=1e-6)
    np.testing.assert_allclose(state, expected_state, atol=1e-6)


def test_step_conditions_each_row_on_its_own_emotion(params):
    rows = [(["zork likes zork"], "i love zork", emotion) for emotion in tiny.EMOTIONS]
    batched = predict_stepwise(params, tiny.build_batch(rows)).probabilities
    for row_index, row in enumerate(rows):
        unbatched = predict_stepwise(params, tiny.build_batch([row], context_length=4)).probabilities
        np.testing.assert_allclose(batched[:, row_index, : VOCAB_SIZE + 4], unbatched[:, 0], atol=1e-6)
    assert np.abs(batched[:, 0] - batched[:, 1]).max() > 0.01


def test_emotional_mode_is_disabled_when_vocabulary_has_no_emotion_words():
    family = replace_sizes(FAMILY, Sizes(VOCAB_SIZE, emotion_words=0, emotions=len(tiny.EMOTIONS)))
    params = tiny.sample_params(family)
    stepwise_output = jax.device_get(tiny.run_stepwise(family, params, BATCH, NOISE, use_posterior=True))
    assert not stepwise_output.modes[..., EMOTIONAL_MODE].any()
    np.testing.assert_allclose(stepwise_output.probabilities.sum(-1), 1, rtol=1e-5)
    expected = tiny.run_teacher_forcing(family, params, BATCH, NOISE).log_probabilities
    np.testing.assert_allclose(tiny.gather_target_log_probabilities(stepwise_output, BATCH), expected, atol=1e-5)


def test_enabling_latent_does_not_change_the_output_of_initial_params():
    params = jax.jit(FAMILY.init)(jax.random.key(0))
    with_latent = tiny.run_teacher_forcing(FAMILY, params, BATCH, NOISE)
    without_latent = tiny.run_teacher_forcing(tiny.build_family(latent=False), params, BATCH, NOISE)
    np.testing.assert_allclose(with_latent.log_probabilities, without_latent.log_probabilities, atol=1e-6)


def test_bfloat16_gradient_is_close_to_float32_for_a_single_row(params):
    batch = tiny.build_batch(tiny.EXAMPLES[:1])

    def compute_flat_gradient(family):
        def compute_objective(params):
            score = tiny.run_teacher_forcing(family, params, batch, tiny.sample_noise(batch))
            return score.kl.sum() - score.log_likelihood

        gradients = jax.device_get(jax.jit(jax.grad(compute_objective))(params))
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradients)])

    expected = compute_flat_gradient(FAMILY)
    actual = compute_flat_gradient(tiny.build_family("bfloat16"))
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("mode_controller", [True, False])
def test_step_matches_float32_when_memory_is_folded_into_bfloat16_heads(mode_controller):
    float32_family = tiny.build_family("float32", mode_controller=mode_controller)
    bfloat16_family = tiny.build_family("bfloat16", mode_controller=mode_controller)
    params = tiny.sample_params(float32_family)
    batch = tiny.build_batch([(["zork likes you"], "you love zork", "happy")], context_length=3)
    noise = tiny.sample_noise(batch)

    @jax.jit
    def is_memory_folded(params):
        network = Network(bfloat16_family.blueprint)
        encoded, _ = network.apply({"params": params}, batch.context, batch.emotion, method="start")
        return encoded.readout.is_memory_folded

    assert is_memory_folded(params)
    expected = tiny.run_stepwise(float32_family, params, batch, noise).probabilities
    actual = tiny.run_stepwise(bfloat16_family, params, batch, noise).probabilities
    np.testing.assert_allclose(actual, expected, rtol=0.05)


def test_sampled_softmax_changes_training_loss_but_not_validation_loss():
    sizes = Sizes(words=300, emotion_words=3, emotions=len(tiny.EMOTIONS))
    exact_family = replace_sizes(FAMILY, sizes)
    sampled_family = replace_sizes(tiny.build_family(sampled_softmax=16), sizes)
    keys = make_example_keys(0, 0, BATCH.number)

    @functools.partial(jax.jit, static_argnames="family")
    def compute_loss(family, params, update):
        return family.loss(params, BATCH, keys, family.phases[-1], update)["loss"].sum

    params = tiny.sample_params(exact_family)
    assert float(compute_loss(sampled_family, params, None)) == float(compute_loss(exact_family, params, None))
    update = Update(jax.random.key(0), kl_weight=1.0)
    exact_loss = float(compute_loss(exact_family, params, update))
    sampled_loss = float(compute_loss(sampled_family, params, update))
    assert sampled_loss != exact_loss
    assert sampled_loss == pytest.approx(exact_loss, rel=0.1)


def test_attach_encoding_gives_equal_log_weights_without_reading_the_context_again(params):
    phase = FAMILY.phases[-1]
    keys = make_example_keys(0, 1, BATCH.number)

    @jax.jit
    def compute_log_weights(params, features):
        return FAMILY.log_weights(params, features, keys, phase)

    encoded_batch = jax.jit(lambda params: FAMILY.attach_encoding(params, BATCH, phase))(params)
    encoded_batch = encoded_batch._replace(batch=BATCH._replace(context=np.zeros_like(BATCH.context)))
    actual = compute_log_weights(params, encoded_batch)
    for name, expected in compute_log_weights(params, BATCH).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5)
