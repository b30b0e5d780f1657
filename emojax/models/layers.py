"""The affine layer with named inputs, W[a; b; ...] + b, from which the papers' equations are built."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from emojax.models.config import NetworkConfig, Sizes
from emojax.ops.array_types import PyTree
from emojax.ops.matmul import matmul

Signals = Mapping[str, Float[Array, "... _"]]
"""Named inputs: the vectors that layers take, by name. Their leading axes broadcast together.

name       ME-VRPG paper   meaning
word       e(w_i)          the embedding of a context word
forward                    the state of the encoder's forward LSTM (Eq. 6)
backward                   the state of its backward LSTM
memory     h^U_i           both of those, concatenated (Eq. 7)
previous   e(y_{t-1})      the embedding of the previous reply word
target     e(y_t)          the embedding of the reference word
emotion    e(l)            the embedding of the target emotion
state      h^Y_t           the decoder's state (Eq. 33)
context    c_t             the attention's context vector (Eq. 18)
latent     z_t             the latent variable
hidden     h^z_t           the hidden layer of the prior or the posterior (Eq. 27 and 30)
aid                        an auxiliary input of the decoder's LSTM, for other models

`Blueprint.with_widths` declares more.
"""

OPTIONAL_INPUTS = ("emotion", "latent", "hidden", "aid")
"""The signals that can be disabled. Layers skip a disabled input, and raise `ValueError` for an unknown one.

The `emotion` switch enables `emotion`, the `latent` switch `latent` and `hidden`, and `Blueprint.with_widths` `aid`.
"""

SEARCH_CACHE_COLLECTION = "stacked"
"""The Flax collection of kernels that are already concatenated and cast, which search would repeat in every step."""


class Affine(nn.Module):
    """W[a; b; ...] + b, with W stored as one block of rows for each named input. `Blueprint.affine` builds one.

    Separate blocks let a recurrence multiply the inputs that are known in advance outside its time loop, and let a
    switch remove an input without changing any other parameter. The block of `latent` starts at zero, so enabling the
    latent variable does not change a pretrained network's output.

    Attributes:
        inputs: The name and dimension of each enabled input. The name is also that of its block's parameter.
        features: The output dimension.
        use_bias: Whether the layer has a bias.
        init_std: The standard deviation of the initial weights, or None for 1 / sqrt(fan-in).
        dtype: The compute dtype of the matrix multiplication.
        bias_init: The initializer of the bias.
        signal_names: The names of all of the model's signals. The methods reject any other name, except in `inputs`.
    """

    inputs: tuple[tuple[str, int], ...]
    features: int
    use_bias: bool
    init_std: float | None
    dtype: DTypeLike
    bias_init: Callable[..., Array] = nn.initializers.zeros
    signal_names: tuple[str, ...] = OPTIONAL_INPUTS

    def setup(self) -> None:
        fan_in = sum(input_size for name, input_size in self.inputs if name != "latent")
        random_init = nn.initializers.truncated_normal(fan_in**-0.5 if self.init_std is None else self.init_std)
        blocks = {}
        for name, input_size in self.inputs:
            block_init = nn.initializers.zeros if name == "latent" else random_init
            blocks[name] = self.param(name, block_init, (input_size, self.get_block_width()))
        self.blocks = blocks
        self.bias = self.param("bias", self.bias_init, (self.features,)) if self.use_bias else jnp.zeros(self.features)

    def __call__(self, signals: Signals) -> Float[Array, "... O"]:
        """Returns the bias plus the term of each input that is in `signals`. See `select_inputs`."""
        names = self.select_inputs(signals)
        product = matmul(concatenate_inputs(signals, *names), self.kernel(*names), self.dtype)
        return product + self.bias if self.use_bias else product

    def select_inputs(self, signals: Signals) -> list[str]:
        """Returns the names of the layer's inputs that are in `signals`, in the order of the blocks.

        `signals` may hold entries that the layer does not take. It may also lack inputs, whose terms the caller adds
        with `kernel`.

        Raises:
            ValueError: `signals` lacks an input and has an unknown name, which is probably that input misspelled.
        """
        names = [name for name in self.blocks if name in signals]
        if len(names) < len(self.blocks):
            _validate_input_names(signals, [*self.blocks, *self.signal_names])
        return names

    def kernel(self, *names: str) -> Float[Array, "I O"]:
        """Returns the rows of W that multiply `concatenate_inputs(signals, *names)`.

        Args:
            *names: The inputs whose blocks are concatenated. Default: all. A signal that is disabled, or that this
                layer does not take, is skipped.

        Raises:
            ValueError: A name is unknown.
        """
        _validate_input_names(names, [*self.blocks, *self.signal_names])
        block_names = [name for name in names or self.blocks if name in self.blocks]
        kernel = jnp.concatenate([self.blocks[name] for name in block_names])
        return cache_for_search(self, "+".join(block_names), kernel, self.dtype)

    def get_block_width(self) -> int:
        """Returns the number of columns in each stored block."""
        return self.features


def cache_for_search(module: nn.Module, key: str, value: PyTree, dtype: DTypeLike | None = None) -> PyTree:
    """Returns the copy of `value` that `Family.for_search` cached, or `value` if there is none.

    Args:
        module: The module that owns the cache entry.
        key: The name of the entry.
        value: A function of the parameters alone. XLA removes its computation where the cached copy is returned.
        dtype: The dtype of the cached copy. Default: that of `value`.
    """
    if module.is_mutable_collection(SEARCH_CACHE_COLLECTION) and not module.is_initializing():
        module.put_variable(SEARCH_CACHE_COLLECTION, key, value if dtype is None else value.astype(dtype))
    return module.get_variable(SEARCH_CACHE_COLLECTION, key, value)


def concatenate_inputs(signals: Signals, *names: str) -> Float[Array, "... I"]:
    """Returns [a; b; ...]: the `signals` called `names`, broadcast together and concatenated on the last axis.

    Raises:
        ValueError: `signals` lacks a name that is not in OPTIONAL_INPUTS. A missing optional input is skipped.
    """
    _validate_input_names(names, [*signals, *OPTIONAL_INPUTS])
    vectors = [signals[name] for name in names if name in signals]
    batch_shape = jnp.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
    return jnp.concatenate([jnp.broadcast_to(vector, (*batch_shape, vector.shape[-1])) for vector in vectors], axis=-1)


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """The model specification: everything that a module needs to build its layers. It is hashable.

    Attributes:
        config: The switches and hyperparameters.
        sizes: The sizes that depend on the corpus.
        dtype: The compute dtype of large matrix multiplications. Parameters and all other arithmetic are float32.
        more_widths: The signals that `with_widths` declared, with their dimensions.
        custom_config: A custom model's own hyperparameters: an instance of its `Model.config`, or None.
    """

    config: NetworkConfig
    sizes: Sizes
    dtype: DTypeLike
    more_widths: tuple[tuple[str, int], ...] = ()
    custom_config: Any = None

    def with_widths(self, **widths: int) -> Self:
        """Returns a copy that declares the signals in `widths` with those dimensions, replacing any earlier ones."""
        return dataclasses.replace(self, more_widths=(*self.more_widths, *widths.items()))

    def without(self, *switches: str) -> Self:
        """Returns a copy whose `config` has `switches`, such as "latent", disabled."""
        overrides: dict[str, Any] = dict.fromkeys(switches, False)
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **overrides))

    @property
    def widths(self) -> dict[str, int]:
        """The dimension of each enabled signal, by name."""
        config = self.config
        widths = {
            "word": config.word_size,
            "previous": config.word_size,
            "target": config.word_size,
            "forward": config.encoder_size,
            "backward": config.encoder_size,
            "memory": 2 * config.encoder_size,
            "context": 2 * config.encoder_size,
            "state": config.decoder_size,
        }
        if config.emotion:
            widths["emotion"] = config.emotion_size
        if config.latent:
            widths["latent"] = config.latent_size
            widths["hidden"] = config.latent_hidden_size
        return widths | dict(self.more_widths)

    def get_input_widths(self, inputs: Sequence[str]) -> tuple[tuple[str, int], ...]:
        """Returns the name and dimension of each enabled signal in `inputs`. An unknown name raises `ValueError`."""
        widths = self.widths
        _validate_input_names(inputs, (*widths, *OPTIONAL_INPUTS))
        return tuple((name, widths[name]) for name in inputs if name in widths)

    def affine(self, features: int, *inputs: str, use_bias: bool = True, **options: Any) -> Affine:
        """Builds an affine layer over named inputs.

        Args:
            features: The output dimension.
            *inputs: The names of the signals that the layer takes. Disabled OPTIONAL_INPUTS are skipped.
            use_bias: Whether the layer has a bias.
            **options: Other arguments of `Affine`, such as `bias_init` and `name`.

        Returns:
            The layer, to be assigned to an attribute in `setup`.

        Raises:
            ValueError: An input is in neither `widths` nor OPTIONAL_INPUTS.
        """
        enabled_inputs = self.get_input_widths(inputs)
        signal_names = (*self.widths, *OPTIONAL_INPUTS)
        return Affine(
            enabled_inputs, features, use_bias, self.config.init_std, self.dtype, signal_names=signal_names, **options
        )


def _validate_input_names(names: Iterable[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names:
            raise ValueError(f"unknown input name {name!r}; expected one of {', '.join(sorted(set(valid_names)))}")
