"""The optimizer's first update, against its definition."""

import jax
import numpy as np

from emojax.training.optimizer import make_optimizer

SHAPES = {"kernel": (3, 4), "data_table": (5, 2), "bias": (4,)}


def sample_tree(seed):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


def test_weight_decay_skips_biases_and_matrices_without_a_gradient():
    params = sample_tree(1)
    gradients = sample_tree(0) | {"data_table": np.zeros(SHAPES["data_table"], np.float32)}
    optimizer = make_optimizer(None, weight_decay=0.5)
    updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(params), params)
    # Adam's first update is the sign of the gradient.
    np.testing.assert_allclose(updates["kernel"], np.sign(gradients["kernel"]) + 0.5 * params["kernel"], atol=1e-4)
    np.testing.assert_allclose(updates["bias"], np.sign(gradients["bias"]), atol=1e-4)
    np.testing.assert_array_equal(updates["data_table"], 0)
