"""Per-example random numbers, which do not depend on an example's row, its device or the padding of its batch."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer, Key

Keys = Key[Array, " B"]
"""One random key for each example."""

_SHARED_KEY_ID = 2**31
"""An example id that no example index equals."""
_DERIVED_KEY_POSITION = 2**31 - 1
"""A position that no sequence reaches, so that `derive_keys` never returns a key that `sample_normal` uses."""


def make_example_keys(
    seed: int | Integer[Array, ""], sample_index: int | Integer[Array, ""], example_ids: Integer[Array, " B"]
) -> Keys:
    """Returns one random key for each example.

    Args:
        seed: The random seed.
        sample_index: Distinguishes repeated samples for the same example. In training, it is the step.
        example_ids: Distinguishes examples: their indices, or hashes of their text.

    Returns:
        Keys that depend only on these three arguments.
    """
    key = jax.random.fold_in(jax.random.key(seed), sample_index)
    return jax.vmap(lambda example_id: jax.random.fold_in(key, example_id))(example_ids)


def make_shared_key(seed: int | Integer[Array, ""], sample_index: int | Integer[Array, ""]) -> Key[Array, ""]:
    """Returns one key that all examples share, independent of their own keys for `seed` and `sample_index`."""
    return make_example_keys(seed, sample_index, jnp.array([_SHARED_KEY_ID], jnp.uint32))[0]


def split_keys(keys: Keys, count: int) -> tuple[Keys, ...]:
    """Splits each of `keys`, and returns `count` independent arrays of per-example keys."""
    return tuple(jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys))


def derive_keys(keys: Keys) -> Keys:
    """Returns keys that are independent of `keys`. Unlike after `split_keys`, `keys` itself remains usable."""
    return jax.vmap(lambda key: jax.random.fold_in(key, _DERIVED_KEY_POSITION))(keys)


def sample_normal(keys: Keys, length: int, size: int) -> Float[Array, "T B Z"]:
    """Returns `size` standard normal values for each of `length` positions and each of `keys`.

    The values at a position do not depend on `length`.
    """

    def sample_position(position: Array) -> Array:
        return jax.vmap(lambda key: jax.random.normal(jax.random.fold_in(key, position), (size,)))(keys)

    return jax.vmap(sample_position)(jnp.arange(length))


def sample_dropout_masks(keys: Keys, rate: float, sizes: dict[str, int]) -> dict[str, Float[Array, "B O"]]:
    """Samples dropout masks, each of which applies to all positions of its example (Gal and Ghahramani, 2016).

    Args:
        keys: One key for each example.
        rate: The probability of dropping a feature.
        sizes: The number of features of each mask, by name.

    Returns:
        The masks by name, with the values 0 and `1 / (1 - rate)`.
    """
    keep_probability = 1 - rate
    total_size = sum(sizes.values())
    keep_mask = jax.vmap(lambda key: jax.random.bernoulli(key, keep_probability, (total_size,)))(keys)
    remaining_columns = keep_mask / keep_probability
    masks = {}
    for name, size in sizes.items():
        masks[name] = remaining_columns[:, :size]
        remaining_columns = remaining_columns[:, size:]
    return masks
