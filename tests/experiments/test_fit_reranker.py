"""The fit of the `best` style's weights."""

import importlib

import numpy as np
import pytest

from emojax.inference.reranking import BACKBONE_FEATURE_WEIGHTS, FEATURE_WEIGHTS
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "experiments")
    return importlib.import_module("fit_reranker")


def test_fit_weights_ignores_differences_between_contexts(script):
    context_ids = np.repeat(np.arange(10), 4)
    features = np.random.default_rng(0).normal(size=(40, 2)) + context_ids[:, None]
    utilities = features @ [2.0, -1.0] - 5 * context_ids
    np.testing.assert_allclose(script.fit_weights(features, utilities, context_ids), [2, -1])


@pytest.mark.parametrize(
    ("table_name", "feature_weights"), [("LSTM_TABLE", FEATURE_WEIGHTS), ("BACKBONE_TABLE", BACKBONE_FEATURE_WEIGHTS)]
)
def test_feature_weights_are_the_fit_to_the_recorded_grades(script, table_name, feature_weights):
    _, features, utilities, context_ids = script.read_recorded_grades(getattr(script, table_name))
    weights = script.fit_weights(features, utilities, context_ids)
    np.testing.assert_allclose([feature_weights[name] for name in FEATURE_WEIGHTS], weights, atol=5e-4)
