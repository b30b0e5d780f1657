"""Compares the default device's loss, gradients and search with the CPU's in float32.

`python -m bench.agreement CASE` takes a `BenchmarkCase` as JSON, and prints the relative errors as JSON.
"""

import json
import sys
from typing import Any, NamedTuple

import jax
import numpy as np

from bench.case import BEAM_SIZE, LATENT_TEMPERATURE, BenchmarkCase
from emojax.data.examples import Batch
from emojax.models.family import Family, Replies, Update
from emojax.ops.array_types import PyTree
from emojax.ops.backend_tuning import CPU, BackendTuning, get_tuning, override_tuning
from emojax.ops.rng import make_example_keys, make_shared_key
from emojax.runs.loaded_model import build_family
from emojax.search.config import SearchConfig

EXAMPLE_COUNT = 8
REPLY_LENGTH = 8
WEIGHT_STD = 0.04
KL_WEIGHT: Any = np.float32(1)
MIN_NORM = 1e-30
TOLERANCES = {
    "float32": {"loss": 1e-5, "gradients": 1e-3, "search scores": 1e-4, "replies": 0},
    # Nearly tied hypotheses may change order in bfloat16, so its replies may differ.
    "bfloat16": {"loss": 1e-2, "gradients": 2e-2, "search scores": 5e-2},
}
"""The largest accepted error of each quantity, by precision."""


class _ModelOutputs(NamedTuple):
    loss: PyTree
    gradients: PyTree
    replies: Replies


def compute_errors(case: BenchmarkCase) -> dict[str, dict[str, float]]:
    """Returns the default device's errors for the model of `case` with random weights, keyed like TOLERANCES.

    The error of `replies` is the fraction of best hypotheses that differ from the CPU's.
    """
    corpus = case.load_corpus()
    example_indices = corpus.train.select_evenly_spaced(EXAMPLE_COUNT)
    batch = corpus.train.build_batch(example_indices, corpus.train.compute_max_shape(), len(corpus.vocabulary))
    families = {
        precision: build_family(case.settings, corpus.vocabulary, len(corpus.emotions), precision)
        for precision in TOLERANCES
    }
    rng = np.random.default_rng(0)
    param_shapes = jax.eval_shape(families["float32"].init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: WEIGHT_STD * rng.standard_normal(leaf.shape, np.float32), param_shapes)

    expected = _run_model(families["float32"], params, batch, jax.devices("cpu")[0], CPU)
    errors = {}
    for precision, family in families.items():
        actual = _run_model(family, params, batch, jax.devices()[0], get_tuning())
        mismatch_mask = (actual.replies.tokens[:, 0] != expected.replies.tokens[:, 0]).any(-1)
        errors[precision] = {
            "loss": _compute_relative_error(actual.loss, expected.loss),
            "gradients": _compute_relative_error(actual.gradients, expected.gradients),
            "search scores": _compute_relative_error(actual.replies.scores[:, 0], expected.replies.scores[:, 0]),
            "replies": float(mismatch_mask.mean()),
        }
    return errors


def _run_model(
    family: Family, params: PyTree, batch: Batch, device: jax.Device, tuning: BackendTuning
) -> _ModelOutputs:
    @jax.jit
    def compute_outputs(params: PyTree, search_params: PyTree, batch: PyTree) -> _ModelOutputs:
        keys = make_example_keys(0, 1, batch.number)
        update = Update(make_shared_key(0, 1), KL_WEIGHT)
        features = family.features(batch)

        def compute_objective(params: PyTree) -> PyTree:
            return family.loss(params, features, keys, family.phases[-1], update)["objective"].sum

        loss, gradients = jax.value_and_grad(compute_objective)(params)
        search_config = SearchConfig(BEAM_SIZE, REPLY_LENGTH, REPLY_LENGTH, block_repeats=2)
        replies = family.generate(search_params, batch.context, batch.emotion, keys, search_config, LATENT_TEMPERATURE)
        return _ModelOutputs(loss, gradients, replies)

    device_params = jax.device_put(params, device)
    with jax.default_device(device), override_tuning(tuning):
        return jax.device_get(compute_outputs(device_params, family.for_search(device_params), batch))


def _compute_relative_error(actual: PyTree, expected: PyTree) -> float:
    """Returns the largest relative L2 error of any leaf, or NaN if any error is NaN."""
    errors = [
        np.linalg.norm(actual_leaf - expected_leaf) / max(np.linalg.norm(expected_leaf), MIN_NORM)
        for actual_leaf, expected_leaf in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    ]
    return float(np.max(errors))


if __name__ == "__main__":
    print(json.dumps(compute_errors(BenchmarkCase(**json.loads(sys.argv[1])))), flush=True)
