"""Every model passes `conformance.check`, and defective models fail it."""

import pytest

from emojax import conformance
from emojax.models.decoder import Decoder
from emojax.models.network import Network
from emojax.models.table import MODELS, model_of
from emojax.ops.backend_tuning import GPU, override_tuning
from tests.support.paths import REPOSITORY_ROOT

SLOW_MODEL_NAMES = [*(name for name in MODELS if name != "me_vrpg"), "examples.own_model:MODEL"]


class BatchDependentNetwork(Network):
    """A defective network in which the examples of a batch affect each other."""

    def begin(self, encoder_output, noise, target_embeddings):
        centered_state = encoder_output.initial_state - encoder_output.initial_state.mean(0)
        return super().begin(encoder_output._replace(initial_state=centered_state), noise, target_embeddings)


class InconsistentDecoder(Decoder):
    """A defective decoder whose single steps differ from teacher forcing."""

    def step(self, source, carry, step_inputs, noise):
        return super().step(source, carry | {"cell": 0.9 * carry["cell"]}, step_inputs, noise)


class InconsistentNetwork(Network):
    """A network with `InconsistentDecoder`."""

    DECODER = InconsistentDecoder


BATCH_DEPENDENT_MODEL = model_of(BatchDependentNetwork)
INCONSISTENT_MODEL = model_of(InconsistentNetwork, "latent")


@pytest.mark.parametrize(
    "model_name", ["me_vrpg", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_MODEL_NAMES)]
)
def test_check_accepts_model(model_name, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT)
    conformance.check(model_name)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["me_vrpg", "emods", "e_scba", "s2s_stw"])  # one for each search procedure
def test_check_accepts_model_with_gpu_tuning(model_name):
    with override_tuning(GPU):
        conformance.check(model_name)


def test_check_rejects_model_whose_scores_depend_on_the_batch():
    with pytest.raises(AssertionError, match="rest of the batch"):
        conformance.check(f"{__name__}:BATCH_DEPENDENT_MODEL")


@pytest.mark.slow
def test_check_rejects_model_whose_steps_differ_from_teacher_forcing():
    with pytest.raises(AssertionError, match="teacher forcing"):
        conformance.check(f"{__name__}:INCONSISTENT_MODEL")
