"""Variational inference in latent Dirichlet allocation (Blei et al., 2003, section 5.2)."""

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import digamma
from jaxtyping import Array, Float

ITERATION_COUNT = 12
_MIN_NORMALIZER = 1e-30
"""Prevents a division by zero for an ignored word."""


def infer_topic_proportions(affinities: Float[Array, "B M topics"]) -> Float[Array, "B topics"]:
    """Infers the topics of each text, under a symmetric Dirichlet prior of 1 / (number of topics).

    Args:
        affinities: `exp(E[log p(word | topic)])` for each word of each text. An ignored word has 0 for every topic.

    Returns:
        The expected proportion of each topic in each text.
    """
    prior = 1 / affinities.shape[-1]

    def update_concentrations(_: int, concentrations: Array) -> Array:
        weights = affinities * jnp.exp(digamma(concentrations))[:, None]
        responsibilities = weights / jnp.maximum(weights.sum(-1, keepdims=True), _MIN_NORMALIZER)
        return prior + responsibilities.sum(1)

    concentrations = lax.fori_loop(0, ITERATION_COUNT, update_concentrations, jnp.ones_like(affinities[:, 0]))
    return concentrations / concentrations.sum(-1, keepdims=True)
