"""The log-likelihood of targets under one softmax head of a mixture, which is most of the arithmetic of training.

Only the rows whose target is in the head are projected, in chunks of bounded size. The forward pass computes the
gradients while a chunk's logits are in memory, so logits are neither stored nor recomputed. That requires each row's
weight in the loss, so the mixture with the other modes is also computed here.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from emojax.ops.array_types import PyTree
from emojax.ops.matmul import compute_kernel_gradient, get_activation_dtype, matmul_transposed
from emojax.ops.vocabulary_head.chunking import map_masked_rows
from emojax.ops.vocabulary_head.packing import PackedHead, append_bias_columns, compute_logits, pack_head

MIN_GRADIENT_SCALE = 1e-18
"""The minimum magnitude of a log-normalizer's gradient, which is never positive and is used as a divisor."""


class HeadLossInputs(NamedTuple):
    """The per-row inputs of one head's log-likelihood.

    Attributes:
        features: The head's input.
        targets: The target's column in this head. A row whose value is outside the head is skipped.
        log_mixture_weight: The log-probability of this head's mode.
        log_other_probability: The log-probability of generating the target in any other mode.
        log_other_normalizer: If not None, the other mode shares one softmax with this head. This is then the
            log-sum-exp of that mode's logits, and `log_other_probability` is the target's logit in that mode.
    """

    features: Float[Array, "N I"]
    targets: Int[Array, " N"]
    log_mixture_weight: Float[Array, " N"]
    log_other_probability: Float[Array, " N"]
    log_other_normalizer: Float[Array, " N"] | None = None

    def compute_row_mask(self, vocab_size: int) -> Bool[Array, " N"]:
        """Returns whether each row's target is in a head of `vocab_size` tokens."""
        return (self.targets >= 0) & (self.targets < vocab_size)

    def compute_mixture_log_probability(
        self, target_logits: Float[Array, " N"], log_normalizers: Float[Array, " N"]
    ) -> Float[Array, " N"]:
        """Returns each target's log-probability in all modes, given the `target_logits` and `log_normalizers` here."""
        weighted_logits = self.log_mixture_weight + target_logits
        if self.log_other_normalizer is None:
            return jnp.logaddexp(weighted_logits - log_normalizers, self.log_other_probability)
        log_numerators = jnp.logaddexp(weighted_logits, self.log_other_probability)
        return log_numerators - jnp.logaddexp(log_normalizers, self.log_other_normalizer)


class _ChunkSoftmax(NamedTuple):
    """One chunk's softmax, as `numerators / denominators`."""

    numerators: Float[Array, "N V2"]
    denominators: Float[Array, " N"]
    log_normalizers: Float[Array, " N"]
    target_logits: Float[Array, " N"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def compute_log_likelihood(
    rows: HeadLossInputs,
    kernel: Float[Array, "I V"],
    bias: Float[Array, " V"],
    dtype: DTypeLike,
    is_segment_head: bool = False,
) -> tuple[Float[Array, ""], Float[Array, " N"]]:
    """Computes the targets' log-probabilities under a mixture, for a head with the logits `features @ kernel + bias`.

    Args:
        rows: The features, the targets and the terms of the other modes.
        kernel: The head's weights.
        bias: The head's bias.
        dtype: The compute dtype of the matrix multiplications.
        is_segment_head: Whether the rows hold only one segment of each reply, so that most are skipped. It affects
            only the chunk sizes.

    Returns:
        The sum over rows, and each row's log-probability, which is 0 for a skipped row. Only the sum has a gradient.
    """
    packed_head = pack_head(kernel, bias, dtype)

    def score_chunk(chunk: HeadLossInputs, _: Array) -> tuple[Array, None]:
        softmax = _compute_softmax(compute_logits(chunk.features, packed_head), chunk.targets)
        return chunk.compute_mixture_log_probability(softmax.target_logits, softmax.log_normalizers), None

    row_mask = rows.compute_row_mask(bias.size)
    log_probabilities, _ = map_masked_rows(score_chunk, rows, row_mask, kernel.size, is_segment_head)
    return log_probabilities.sum(), log_probabilities


def _compute_softmax(logits: Float[Array, "N V2"], targets: Int[Array, " N"]) -> _ChunkSoftmax:
    max_logits = logits.max(-1).astype(jnp.float32)
    numerators = jnp.exp(logits - max_logits[:, None])
    denominators = numerators.sum(-1)
    target_logits = jnp.take_along_axis(logits, targets[:, None], axis=-1, mode="clip")[:, 0].astype(jnp.float32)
    return _ChunkSoftmax(numerators, denominators, max_logits + jnp.log(denominators), target_logits)


def _differentiate_chunk(
    packed_head: PackedHead, dtype: DTypeLike, chunk: HeadLossInputs, chunk_mask: Bool[Array, " N"]
) -> tuple[tuple[Array, HeadLossInputs], PackedHead]:
    """Returns the log-probabilities, and the gradients of their sum with respect to `chunk` and `packed_head`."""
    activation_dtype = get_activation_dtype(dtype)
    softmax = _compute_softmax(compute_logits(chunk.features, packed_head, activation_dtype), chunk.targets)
    mixture_terms = chunk._replace(features=None, targets=None)  # type: ignore[arg-type]
    log_probabilities, pull_back = jax.vjp(
        HeadLossInputs.compute_mixture_log_probability, mixture_terms, softmax.target_logits, softmax.log_normalizers
    )
    d_chunk, d_target_logits, d_log_normalizers = pull_back(chunk_mask.astype(jnp.float32))

    # The logits' gradient is `row_scales * d_unscaled`, where `d_unscaled` is the numerators, corrected at the target.
    # Applying `row_scales` to the smaller array of each multiplication instead saves a pass over the logits.
    d_log_normalizers = jnp.minimum(d_log_normalizers, -MIN_GRADIENT_SCALE)
    target_probabilities = jnp.exp(softmax.target_logits - softmax.log_normalizers)
    d_unscaled_targets = softmax.denominators * (target_probabilities + d_target_logits / d_log_normalizers)
    target_indices = (jnp.arange(len(chunk_mask)), chunk.targets)
    d_unscaled = softmax.numerators.astype(dtype).at[target_indices].set(d_unscaled_targets.astype(dtype), mode="clip")
    row_scales = jnp.where(chunk_mask, d_log_normalizers / softmax.denominators, 0)[:, None]

    feature_size = chunk.features.shape[-1]
    d_features = row_scales * matmul_transposed(d_unscaled, packed_head)[:, :feature_size]
    scaled_features = row_scales * append_bias_columns(chunk.features, packed_head)
    d_packed_head = compute_kernel_gradient(scaled_features, d_unscaled, dtype)
    return (log_probabilities, d_chunk._replace(features=d_features.astype(activation_dtype))), d_packed_head


def _run_forward(
    rows: HeadLossInputs, kernel: Array, bias: Array, dtype: DTypeLike, is_segment_head: bool
) -> tuple[tuple[Array, Array], PyTree]:
    """Returns `compute_log_likelihood`'s result and, as the residuals, the gradients of the sum."""
    feature_size, vocab_size = kernel.shape
    differentiate_chunk = functools.partial(_differentiate_chunk, pack_head(kernel, bias, dtype), dtype)
    rows = rows._replace(features=rows.features.astype(get_activation_dtype(dtype)))
    (log_probabilities, d_rows), d_packed_head = map_masked_rows(
        differentiate_chunk, rows, rows.compute_row_mask(vocab_size), kernel.size, is_segment_head
    )
    d_kernel = d_packed_head[:feature_size, :vocab_size]
    d_bias = d_packed_head[feature_size, :vocab_size]
    return (log_probabilities.sum(), log_probabilities), (d_rows, d_kernel, d_bias)


def _run_backward(
    dtype: DTypeLike, is_segment_head: bool, gradients: PyTree, cotangents: tuple[Array, Array]
) -> PyTree:
    sum_cotangent, _ = cotangents
    return jax.tree.map(lambda gradient: sum_cotangent * gradient, gradients)


compute_log_likelihood.defvjp(_run_forward, _run_backward)
