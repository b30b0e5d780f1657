"""The log-normalizer of a vocabulary head that is not trained.

Its gradient with respect to a row's features is the softmax's expectation of the head's rows, whatever the loss. The
forward pass computes that while the logits are in memory, so they are neither stored nor recomputed, and no gradient of
the head's size ever exists.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from emojax.ops.matmul import matmul_forward, matmul_transposed
from emojax.ops.vocabulary_head.chunking import map_masked_rows


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def compute_log_normalizers(
    features: Float[Array, "N I"], head: Float[Array, "V I"], row_mask: Bool[Array, " N"], dtype: DTypeLike
) -> Float[Array, " N"]:
    """Computes `logsumexp(features @ head.T)` for the rows where `row_mask` is true.

    Args:
        features: The head's input.
        head: One row for each token. It gets no gradient.
        row_mask: The rows to compute, such as those that are not padding.
        dtype: The compute dtype of the matrix multiplications.

    Returns:
        The log-normalizer of each row, which is 0 where `row_mask` is false.
    """
    head = head.astype(dtype)

    def normalize_chunk(chunk: Float[Array, "N I"], _: Array) -> tuple[Array, None]:
        return jax.nn.logsumexp(matmul_transposed(chunk, head), axis=-1), None

    log_normalizers, _ = map_masked_rows(normalize_chunk, features, row_mask, head.size)
    return log_normalizers


def _run_forward(features: Array, head: Array, row_mask: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """Returns the log-normalizers and, as the residuals, their gradients with respect to `features`."""
    head = head.astype(dtype)

    def differentiate_chunk(chunk: Float[Array, "N I"], _: Array) -> tuple[tuple[Array, Array], None]:
        logits = matmul_transposed(chunk, head)
        max_logits = logits.max(-1, keepdims=True)
        numerators = jnp.exp(logits - max_logits)
        denominators = numerators.sum(-1, keepdims=True)
        log_normalizers = max_logits + jnp.log(denominators)
        return (log_normalizers[:, 0], matmul_forward(numerators, head) / denominators), None

    results, _ = map_masked_rows(differentiate_chunk, features, row_mask, head.size)
    return results


def _run_backward(dtype: DTypeLike, gradients: Array, cotangent: Array) -> tuple[Array, None, None]:
    return cotangent[:, None] * gradients, None, None


compute_log_normalizers.defvjp(_run_forward, _run_backward)
