"""A model with tied embeddings is the untied model whose output kernels are the tied model's products."""

import jax
import numpy as np
import pytest
from flax import traverse_util

from emojax import conformance
from emojax.conformance import VOCABULARY
from emojax.data.examples import BatchShape
from emojax.ops.rng import make_example_keys

BATCH = conformance.build_tiny_data().examples.build_batch(np.arange(6), BatchShape(11, 7), len(VOCABULARY))


def untie_params(tied_params, untied_params):
    """Returns `tied_params` with each block whose shape differs in `untied_params` multiplied by the embeddings."""
    embeddings = np.asarray(tied_params["words"])
    untied_leaves = traverse_util.flatten_dict(untied_params)

    def untie_leaf(path, leaf):
        if leaf.shape == untied_leaves[path].shape:
            return leaf
        word_count = untied_leaves[path].shape[1]
        word_embeddings = embeddings[-word_count:] if "emotional" in path else embeddings[:word_count]
        return np.asarray(leaf) @ word_embeddings.T

    return traverse_util.path_aware_map(untie_leaf, tied_params)


def compute_objective(family, params):
    keys = make_example_keys(0, 0, BATCH.number)
    compute_totals = jax.jit(lambda params: family.loss(params, family.features(BATCH), keys, family.phases[-1], None))
    return float(compute_totals(params)["objective"].sum)


def count_params(params):
    return sum(leaf.size for leaf in jax.tree.leaves(params))


@pytest.mark.parametrize("model_name", ["me_vrpg", "emods", "mojitalk", "ta_seq2seq", "s2s_stw"])
def test_tied_model_has_the_objective_of_the_untied_model_with_multiplied_kernels(model_name):
    tied_family, tied_params = conformance.build_tiny_model(model_name, tie_embeddings=True)
    untied_family, untied_params = conformance.build_tiny_model(model_name, tie_embeddings=False)
    assert count_params(tied_params) < count_params(untied_params)
    expected = compute_objective(untied_family, untie_params(tied_params, untied_params))
    assert compute_objective(tied_family, tied_params) == pytest.approx(expected, rel=1e-5)
