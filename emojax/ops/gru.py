"""The gated recurrent unit (Cho et al., 2014)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from emojax.ops.activations import sigmoid
from emojax.ops.recurrence import Multiply


def gru_cell(multiply: Multiply, state: Float[Array, "*N H"], *inputs: Float[Array, "*N _"]) -> Float[Array, "*N H"]:
    """Computes one step of a GRU.

    Args:
        multiply: Applies the kernels "gates" and "candidate" to the state, concatenated with `inputs`.
        state: The previous state.
        *inputs: The inputs that are computed inside the loop, and so are not among `multiply`'s input projections.

    Returns:
        The new state.
    """
    gates = sigmoid(multiply("gates", jnp.concatenate([state, *inputs], -1)))
    reset_gate, update_gate = jnp.split(gates, 2, axis=-1)
    candidate = jnp.tanh(multiply("candidate", jnp.concatenate([reset_gate * state, *inputs], -1)))
    return state + update_gate * (candidate - state)
