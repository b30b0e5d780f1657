"""`Network` against an independent NumPy implementation of the paper's equations."""

import functools

import jax
import numpy as np
import pytest

from emojax.models.table import MODELS, SWITCHES
from emojax.ops.backend_tuning import CPU, override_tuning
from tests.reference.me_vrpg import ReferenceModel, TokenTerms
from tests.support import tiny

TOLERANCE = 1e-4
FINITE_DIFFERENCE_STEP = 1e-6
FAMILY = tiny.build_family()
BATCH = tiny.build_batch()
NOISE = tiny.sample_noise(BATCH)
# The disabled switches of each model that `Network` implements, and of a mode controller without the copy mode.
DISABLED_SWITCH_SETS = sorted({("copy",), *(tuple(model.switches) for model in MODELS.values() if not model.fixed)})


def build_family(disabled_switches):
    return tiny.build_family(**dict.fromkeys(disabled_switches, False))


def compute_expected(disabled_switches=(), params=None, ablation=None, use_prior=False):
    """Returns the reference `TokenTerms` of BATCH, each of shape T B with zeros at padding."""
    params = jax.tree.map(np.float64, params or tiny.sample_params(build_family(disabled_switches)))
    switches = {name: name not in disabled_switches for name in SWITCHES}
    reference = ReferenceModel(params, switches, tiny.GENERIC_WORDS, tiny.EMOTION_WORDS, ablation)
    terms = np.zeros((len(TokenTerms._fields), *BATCH.reply.T.shape))
    for row, (turns, reply, emotion) in enumerate(tiny.EXAMPLES):
        context_words = " <turn> ".join(turns).split()
        reply_words = [*reply.split(), "<end>"]
        terms[:, : len(reply_words), row] = reference.score_reply(
            context_words, reply_words, tiny.EMOTIONS.index(emotion), np.float64(NOISE[:, row]), use_prior
        )
    return TokenTerms(*terms)


@functools.cache
def compute_actual(disabled_switches, tuning):
    """Returns the network's `Score` of BATCH."""
    family = build_family(disabled_switches)
    with override_tuning(tuning):
        return jax.device_get(tiny.run_teacher_forcing(family, tiny.sample_params(family), BATCH, NOISE))


@pytest.mark.parametrize("disabled_switches", DISABLED_SWITCH_SETS, ids=str)
def test_teacher_forcing_matches_reference(disabled_switches, tuning):
    actual = compute_actual(disabled_switches, tuning)
    expected = compute_expected(disabled_switches)
    np.testing.assert_allclose(actual.log_probabilities, expected.log_probabilities, atol=TOLERANCE, rtol=0)
    np.testing.assert_allclose(actual.kl, expected.kl, atol=TOLERANCE, rtol=0)
    np.testing.assert_allclose(actual.log_ratio, expected.log_ratio, atol=TOLERANCE, rtol=0)
    np.testing.assert_allclose(actual.log_likelihood, expected.log_probabilities.sum(), rtol=1e-5)


def test_step_matches_reference_with_latents_from_prior(tuning):
    stepwise_output = tiny.run_stepwise(FAMILY, tiny.sample_params(FAMILY), BATCH, NOISE)
    actual = tiny.gather_target_log_probabilities(stepwise_output, BATCH)
    expected = compute_expected(use_prior=True).log_probabilities
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize(
    ("equation", "input_name"),
    [
        *((equation, "latent") for equation in (19, 33, 34, 35, 36, 39, 40)),
        *((equation, "emotion") for equation in (19, 27, 30, 33, 34, 35, 36, 40)),
    ],
)
def test_teacher_forcing_differs_from_reference_when_equation_loses_input(equation, input_name):
    disabled_switches = ("mode_controller",) if equation in (19, 35) else ()
    actual = compute_actual(disabled_switches, CPU)
    ablated = compute_expected(disabled_switches, ablation=(equation, input_name))
    differences = [actual.log_probabilities - ablated.log_probabilities, actual.kl - ablated.kl]
    assert np.abs(differences).max() > 10 * TOLERANCE


@pytest.fixture(scope="module")
def directional_derivatives():
    """For each parameter array, a random direction and the reference objective's finite difference along it."""
    leaves, structure = jax.tree.flatten(jax.tree.map(np.float64, tiny.sample_params(FAMILY)))
    rng = np.random.default_rng(2)

    def compute_objective(leaf_index, offset):
        shifted_leaves = list(leaves)
        shifted_leaves[leaf_index] = leaves[leaf_index] + offset
        terms = compute_expected(params=structure.unflatten(shifted_leaves))
        return terms.kl.sum() - terms.log_probabilities.sum()

    derivatives = []
    for leaf_index, leaf in enumerate(leaves):
        direction = rng.normal(size=leaf.shape)
        offset = FINITE_DIFFERENCE_STEP * direction
        difference = compute_objective(leaf_index, offset) - compute_objective(leaf_index, -offset)
        derivatives.append((direction, difference / (2 * FINITE_DIFFERENCE_STEP)))
    return derivatives


def test_gradient_matches_finite_differences_of_reference(directional_derivatives, tuning):
    def compute_objective(params):
        score = tiny.run_teacher_forcing(FAMILY, params, BATCH, NOISE)
        return score.kl.sum() - score.log_likelihood

    gradients = jax.device_get(jax.jit(jax.grad(compute_objective))(tiny.sample_params(FAMILY)))
    for gradient, (direction, expected) in zip(jax.tree.leaves(gradients), directional_derivatives, strict=True):
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-3, abs=1e-3)
