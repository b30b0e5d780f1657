"""Loop-invariant operands of a recurrent step, whose gradients `scan_rnn` computes once, after the loop."""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from emojax.ops.matmul import compute_kernel_gradient, get_activation_dtype, matmul_forward, matmul_transposed


class Operator(Protocol):
    """A pytree of parameters, with a function of those parameters and of one operand."""

    def cast_parameters(self, dtype: DTypeLike) -> Self:
        """Returns the parameters as the loop reads them, given the compute `dtype`."""

    def cast_operand(self, operand: Float[Array, "*rows I"]) -> Float[Array, "*rows I"]:
        """Returns `operand` in the dtype that the other methods take."""

    def apply(self, operand: Float[Array, "*rows I"]) -> Float[Array, "*rows O"]:
        """Returns the function's result for `operand`, in the dtype in which it and its cotangent are stored."""

    def compute_input_gradient(
        self, operand: Float[Array, "*rows I"], cotangent: Float[Array, "*rows O"]
    ) -> Float[Array, "*rows I"]:
        """Returns the gradient of one step with respect to `operand`, given the `cotangent` of its result."""

    def compute_gradient(self, operands: Float[Array, "T *rows I"], cotangents: Float[Array, "T *rows O"]) -> Self:
        """Returns the gradient with respect to the parameters, given the `operands` and `cotangents` of all steps."""


class Matrix(NamedTuple):
    """The `Operator` for `operand @ kernel`.

    Attributes:
        kernel: The weights. If they have a group axis G, the operand is G x N x I.
    """

    kernel: Float[Array, "*G I O"]

    def cast_parameters(self, dtype: DTypeLike) -> Self:
        """Casts the kernel to `dtype`."""
        return self._replace(kernel=self.kernel.astype(dtype))

    def cast_operand(self, operand: Float[Array, "*rows I"]) -> Float[Array, "*rows I"]:
        """Casts `operand` to the kernel's dtype."""
        return operand.astype(self.kernel.dtype)

    def apply(self, operand: Float[Array, "*rows I"]) -> Float[Array, "*rows O"]:
        """Returns `operand @ kernel` in the activation dtype."""
        return matmul_forward(operand, self.kernel, get_activation_dtype(self.kernel.dtype))

    def compute_input_gradient(
        self, operand: Float[Array, "*rows I"], cotangent: Float[Array, "*rows O"]
    ) -> Float[Array, "*rows I"]:
        """Returns `cotangent @ kernel.mT`, which does not depend on `operand`."""
        return matmul_transposed(cotangent, self.kernel)

    def compute_gradient(self, operands: Float[Array, "T *rows I"], cotangents: Float[Array, "T *rows O"]) -> Self:
        """Returns the kernel's gradient, as one multiplication of the `operands` and `cotangents` of all steps."""
        group_shape = self.kernel.shape[:-2]
        operands = jnp.moveaxis(operands, 0, len(group_shape))
        cotangents = jnp.moveaxis(cotangents, 0, len(group_shape))
        return self._replace(kernel=compute_kernel_gradient(operands, cotangents, self.kernel.dtype, group_shape))


class Memory(Matrix):
    """A `Matrix` of activations with one group for each example, such as the encoder's states.

    With one row for each example, as in training, it uses a fused reduction, which is faster than a matmul.
    """

    def cast_parameters(self, dtype: DTypeLike) -> Self:
        """Casts the kernel to the activation dtype that corresponds to `dtype`."""
        return super().cast_parameters(get_activation_dtype(dtype))

    def apply(self, operand: Float[Array, "B K I"]) -> Float[Array, "B K O"]:
        """Returns `operand @ kernel` for each example."""
        if operand.shape[1] > 1:
            return super().apply(operand)
        return (operand.mT.astype(jnp.float32) * self.kernel).sum(1, keepdims=True).astype(self.kernel.dtype)

    def compute_input_gradient(
        self, operand: Float[Array, "B K I"], cotangent: Float[Array, "B K O"]
    ) -> Float[Array, "B K I"]:
        """Returns `cotangent @ kernel.mT` for each example, in the shape of `operand`."""
        if operand.shape[1] > 1:
            return super().compute_input_gradient(operand, cotangent)
        return (cotangent * self.kernel).sum(2)[:, None]


def make_operator(kernel: Operator | Float[Array, "*B I O"]) -> Operator:
    """Returns a `Matrix` for a `kernel` with two axes, a `Memory` for one with three, and an `Operator` unchanged."""
    if not isinstance(kernel, jax.Array | np.ndarray):
        return kernel
    return Matrix(jnp.asarray(kernel)) if kernel.ndim == 2 else Memory(jnp.asarray(kernel))
