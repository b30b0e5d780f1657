"""The models that the inference tests share."""

import pytest

import emojax
from tests.support import tiny
from tests.support.runs import replace_params


@pytest.fixture(scope="session")
def responder(toy_run):
    """The model that was trained on the toy corpus."""
    return emojax.load(toy_run.workdir)


@pytest.fixture(scope="session")
def random_responder(responder):
    """The toy model with random parameters, whose replies depend on the random keys."""
    return replace_params(responder, tiny.sample_params(responder.model.family))
