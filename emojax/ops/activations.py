"""Activation functions of the recurrent cells."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def sigmoid(x: Float[Array, "*N"]) -> Float[Array, "*N"]:
    """Returns the logistic function of `x` as one tanh, which XLA computes without a call to exp."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
