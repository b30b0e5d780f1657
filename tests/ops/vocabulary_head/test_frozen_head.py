import jax
import jax.numpy as jnp
import numpy as np

from emojax.ops.vocabulary_head.frozen_head import compute_log_normalizers


def test_log_normalizers_and_their_gradient_match_autodiff(tuning):
    rng = np.random.default_rng(0)
    features, head, row_weights = (rng.standard_normal(shape, np.float32) for shape in [(21, 5), (13, 5), (21,)])
    features[0] *= 100  # its logits would overflow an unshifted exponential
    row_mask = np.arange(21) % 3 != 1

    def compute_actual(features):
        return row_weights @ compute_log_normalizers(features, head, row_mask, jnp.float32)

    def compute_expected(features):
        return row_weights @ jnp.where(row_mask, jax.nn.logsumexp(features @ head.T, axis=-1), 0)

    expected, expected_gradient = jax.jit(jax.value_and_grad(compute_expected))(features)
    actual, actual_gradient = jax.jit(jax.value_and_grad(compute_actual))(features)
    np.testing.assert_allclose([actual, jax.jit(compute_actual)(features)], expected, rtol=1e-5)
    np.testing.assert_allclose(actual_gradient, expected_gradient, atol=1e-5)
