"""Matrix multiplication in mixed precision: operands in a compute dtype, and sums in float32.

The backward multiplications are written out, so that their operands are cast too, and so that XLA:CPU gets neither
a bfloat16 result nor a transposed left operand. Autodiff produces both, and each is several times slower there.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from emojax.ops.backend_tuning import get_tuning

_TILE_ROW_COUNT = 8
_PADDED_ROW_COUNTS = range(17, 128)
"""The row counts that `pad_matmul_rows` pads to a multiple of _TILE_ROW_COUNT."""


def get_activation_dtype(dtype: DTypeLike) -> DTypeLike:
    """Returns the dtype in which large intermediate arrays are stored, given the compute `dtype`."""
    return dtype if get_tuning().low_precision_activations else jnp.float32


def matmul_forward(
    inputs: Float[Array, "*rows I"], kernel: Float[Array, "*G I O"], result_dtype: DTypeLike = jnp.float32
) -> Float[Array, "*rows O"]:
    """Returns `inputs @ kernel` as `result_dtype`, with `inputs` cast to the kernel's dtype.

    If the kernel has group axes, they are also the leading axes of `inputs`.
    """
    return _contract_last_axis(inputs, kernel, kernel.ndim - 2, result_dtype)


def matmul_transposed(inputs: Float[Array, "*rows O"], kernel: Float[Array, "*G I O"]) -> Float[Array, "*rows I"]:
    """Returns `inputs @ kernel.mT`. If `inputs` is a cotangent, that is the input gradient of `matmul_forward`."""
    row_count = math.prod(inputs.shape[:-1])
    padding = -row_count % _TILE_ROW_COUNT
    if get_tuning().pad_matmul_rows and padding and kernel.ndim == 2 and row_count in _PADDED_ROW_COUNTS:
        padded_inputs = jnp.pad(inputs.reshape(row_count, -1), ((0, padding), (0, 0)))
        return _contract_last_axis(padded_inputs, kernel, 1)[:row_count].reshape(*inputs.shape[:-1], -1)
    return _contract_last_axis(inputs, kernel, kernel.ndim - 1)


def compute_kernel_gradient(
    inputs: Float[Array, "*rows I"],
    cotangent: Float[Array, "*rows O"],
    dtype: DTypeLike,
    group_shape: tuple[int, ...] = (),
) -> Float[Array, "*G I O"]:
    """Computes the gradient of `matmul_forward` with respect to its kernel.

    Args:
        inputs: The inputs of the forward multiplication.
        cotangent: The cotangent of its result.
        dtype: The compute dtype, to which both are cast.
        group_shape: The shape of the kernel's group axes.

    Returns:
        The gradient in float32, summed over the rows of each group.
    """
    transposed_inputs = inputs.reshape(*group_shape, -1, inputs.shape[-1]).astype(dtype).mT
    if get_tuning().materialize_transposes:
        # Flattened behind a barrier, the transpose cannot become a layout of the multiplication.
        transposed_inputs = lax.optimization_barrier(transposed_inputs.ravel()).reshape(transposed_inputs.shape)
    return matmul_forward(transposed_inputs, cotangent.reshape(*group_shape, -1, cotangent.shape[-1]).astype(dtype))


def _contract_last_axis(inputs: Array, kernel: Array, kernel_axis: int, result_dtype: DTypeLike = jnp.float32) -> Array:
    """Contracts the last axis of `inputs` with `kernel_axis`, which is one of the kernel's last two."""
    group_axes = tuple(range(kernel.ndim - 2))
    rows = inputs.reshape(*kernel.shape[:-2], -1, inputs.shape[-1]).astype(kernel.dtype)
    result = lax.dot_general(
        rows,
        kernel,
        (((rows.ndim - 1,), (kernel_axis,)), (group_axes, group_axes)),
        # At the default precision, accelerators round float32 operands.
        precision=lax.Precision.HIGHEST if kernel.dtype == jnp.float32 else None,
        preferred_element_type=result_dtype,
    )
    return result.reshape(*inputs.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def matmul(
    inputs: Float[Array, "*rows I"],
    kernel: Float[Array, "*G I O"],
    dtype: DTypeLike,
    result_dtype: DTypeLike = jnp.float32,
) -> Float[Array, "*rows O"]:
    """Returns `inputs @ kernel` as `result_dtype`. Both passes cast their float32 operands to `dtype`."""
    return matmul_forward(inputs, kernel.astype(dtype), result_dtype)


def _run_forward(
    inputs: Array, kernel: Array, dtype: DTypeLike, result_dtype: DTypeLike
) -> tuple[Array, tuple[Array, Array]]:
    inputs = inputs.astype(dtype)
    kernel = kernel.astype(dtype)
    return matmul_forward(inputs, kernel, result_dtype), (inputs, kernel)


def _run_backward(
    dtype: DTypeLike, result_dtype: DTypeLike, residuals: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    inputs, kernel = residuals
    return matmul_transposed(cotangent, kernel), compute_kernel_gradient(inputs, cotangent, dtype, kernel.shape[:-2])


matmul.defvjp(_run_forward, _run_backward)
