"""The optimizer. It returns the direction of an update, which the training step multiplies by the learning rate."""

import jax.numpy as jnp
import optax
from jaxtyping import Array


def make_optimizer(clip_norm: float | None, weight_decay: float = 0.0) -> optax.GradientTransformation:
    """Builds Adam, with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        clip_norm: The global norm to which gradients are clipped, or None.
        weight_decay: The rate of decay, relative to the learning rate.

    Returns:
        The transformation from gradients to updates. Checkpoints store its state, so its structure must not change.
    """
    clipping = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    decay = [_make_weight_decay(weight_decay)] if weight_decay else []
    return optax.chain(clipping, optax.scale_by_adam(), *decay)


def _make_weight_decay(rate: float) -> optax.GradientTransformation:
    """Decays the matrices that are being trained. Data tables, and layers that a phase omits, have no update."""

    def add_decay(update: Array, param: Array | None) -> Array:
        assert param is not None, "weight decay needs the parameters"
        return update + rate * jnp.any(update != 0) * param if param.ndim >= 2 else update

    return optax.stateless_with_tree_map(add_decay)
