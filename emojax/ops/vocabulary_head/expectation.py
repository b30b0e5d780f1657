"""The expectation of per-token values under a softmax head, computed in chunks so that not all logits are in memory."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from emojax.ops.array_types import PyTree
from emojax.ops.matmul import compute_kernel_gradient, matmul_forward, matmul_transposed
from emojax.ops.vocabulary_head.chunking import map_masked_rows
from emojax.ops.vocabulary_head.packing import PackedHead, append_bias_columns, compute_logits, pack_head


class _Residuals(NamedTuple):
    """The inputs of the backward pass, which recomputes the logits."""

    features: Float[Array, "N I"]
    row_mask: Bool[Array, " N"]
    packed_head: PackedHead
    packed_values: Float[Array, "V2 O+1"]  # `values`, with a last column of ones
    expectations: Float[Array, "N O"]
    log_normalizers: Float[Array, "N 1"]
    bias: Float[Array, " V"]  # only its size is read


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def compute_softmax_expectation(
    features: Float[Array, "N I"],
    row_mask: Bool[Array, " N"],
    kernel: Float[Array, "I V"],
    bias: Float[Array, " V"],
    values: Float[Array, "V O"],
    dtype: DTypeLike,
) -> Float[Array, "N O"]:
    """Computes `softmax(features @ kernel + bias) @ values`.

    Args:
        features: The head's input.
        row_mask: The rows to compute.
        kernel: The head's weights.
        bias: The head's bias.
        values: One vector for each token.
        dtype: The compute dtype of the matrix multiplications.

    Returns:
        The expectations, which are 0 where `row_mask` is false.
    """
    expectations, _ = _run_forward(features, row_mask, kernel, bias, values, dtype)
    return expectations


def _run_forward(
    features: Array, row_mask: Array, kernel: Array, bias: Array, values: Array, dtype: DTypeLike
) -> tuple[Array, _Residuals]:
    packed_head = pack_head(kernel, bias, dtype)
    # With a last column of ones, one matrix multiplication computes the numerators and the denominator.
    packed_values = jnp.c_[values, jnp.ones(len(values))]
    packed_values = jnp.pad(packed_values, ((0, packed_head.shape[1] - len(values)), (0, 0))).astype(dtype)

    def compute_chunk(chunk_features: Array, _: Array) -> tuple[PyTree, None]:
        logits = compute_logits(chunk_features, packed_head)
        max_logits = logits.max(-1, keepdims=True)
        sums = matmul_forward(jnp.exp(logits - max_logits), packed_values)
        numerators = sums[:, :-1]
        denominators = sums[:, -1:]
        return (numerators / denominators, max_logits + jnp.log(denominators)), None

    (expectations, log_normalizers), _ = map_masked_rows(compute_chunk, features, row_mask, kernel.size)
    return expectations, _Residuals(features, row_mask, packed_head, packed_values, expectations, log_normalizers, bias)


def _run_backward(dtype: DTypeLike, residuals: _Residuals, cotangent: Float[Array, "N O"]) -> PyTree:
    packed_head = residuals.packed_head
    feature_size = residuals.features.shape[1]
    vocab_size = residuals.bias.size

    def differentiate_chunk(chunk: PyTree, chunk_mask: Array) -> tuple[Array, PyTree]:
        features, log_normalizers, packed_cotangents = chunk
        probabilities = jnp.exp(compute_logits(features, packed_head) - log_normalizers)
        probabilities = jnp.where(chunk_mask[:, None], probabilities, 0).astype(dtype)
        d_logits = (probabilities * matmul_transposed(packed_cotangents, residuals.packed_values)).astype(dtype)
        d_packed_head = compute_kernel_gradient(append_bias_columns(features, packed_head), d_logits, dtype)
        d_values_transposed = compute_kernel_gradient(packed_cotangents[:, :-1], probabilities, dtype)
        d_features = matmul_transposed(d_logits, packed_head)[:, :feature_size]
        return d_features, (d_packed_head, d_values_transposed)

    # A logit's gradient is `probability * dot(cotangent, value - expectation)`. The last column holds the second term.
    packed_cotangents = jnp.c_[cotangent, -(cotangent * residuals.expectations).sum(-1)]
    rows = (residuals.features, residuals.log_normalizers, packed_cotangents)
    d_features, (d_packed_head, d_values_transposed) = map_masked_rows(
        differentiate_chunk, rows, residuals.row_mask, feature_size * vocab_size
    )
    d_kernel = d_packed_head[:feature_size, :vocab_size]
    d_bias = d_packed_head[feature_size, :vocab_size]
    return d_features, None, d_kernel, d_bias, d_values_transposed[:, :vocab_size].T


compute_softmax_expectation.defvjp(_run_forward, _run_backward)
