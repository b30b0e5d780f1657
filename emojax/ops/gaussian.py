"""Gaussian distributions with diagonal covariance, for the latent variables."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

LOG_VARIANCE_LIMIT = 20.0
"""Log-variances are clipped to this magnitude, which keeps the ratio of two variances within float32's range."""


class Gaussian(NamedTuple):
    """A batch of Gaussians with diagonal covariance.

    Attributes:
        mean: The mean of each dimension.
        log_variance: The logarithm of the variance of each dimension.
    """

    mean: Float[Array, "*N Z"]
    log_variance: Float[Array, "*N Z"]

    @classmethod
    def from_moments(cls, moments: Float[Array, "*N 2*Z"]) -> Self:
        """Returns the Gaussian whose mean and log-variance are concatenated in `moments`, such as a layer's output."""
        mean, log_variance = jnp.split(moments, 2, axis=-1)
        return cls(mean, jnp.clip(log_variance, -LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT))

    def sample(self, noise: Float[Array, "*N Z"]) -> Float[Array, "*N Z"]:
        """Returns a sample by the reparameterization trick, given standard normal `noise`."""
        return self.mean + jnp.exp(0.5 * self.log_variance) * noise


def kl_divergence(q: Gaussian, p: Gaussian) -> Float[Array, "*N"]:
    """Returns KL(`q` || `p`), the first term of Eq. 41."""
    log_variance_ratio = q.log_variance - p.log_variance
    return 0.5 * (jnp.expm1(log_variance_ratio) - log_variance_ratio + _compute_squared_z_scores(q.mean, p)).sum(-1)


def compute_log_density_ratio(latent: Float[Array, "*N Z"], p: Gaussian, q: Gaussian) -> Float[Array, "*N"]:
    """Returns `log p(latent) - log q(latent)`, the latent variable's term of a log importance weight."""
    log_variance_ratio = q.log_variance - p.log_variance
    terms = log_variance_ratio + _compute_squared_z_scores(latent, q) - _compute_squared_z_scores(latent, p)
    return 0.5 * terms.sum(-1)


def _compute_squared_z_scores(values: Float[Array, "*N Z"], gaussian: Gaussian) -> Float[Array, "*N Z"]:
    return jnp.square(values - gaussian.mean) * jnp.exp(-gaussian.log_variance)
