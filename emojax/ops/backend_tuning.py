"""Every choice that differs between CPUs, GPUs and TPUs. None changes the mathematics, only its speed and rounding.

The operations call `get_tuning` while they are traced. docs/performance.md lists the choices, and
`tools/gpu.py` times the alternatives.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from emojax.errors import UserError

ENVIRONMENT_VARIABLE = "EMOJAX_TUNING"
"""Comma-separated items: a key of TUNINGS replaces all of the platform's choices, and `field=value` replaces one."""

_MIN_MEDIUM_HEAD_WEIGHT_COUNT = 20_000
_MIN_LARGE_HEAD_WEIGHT_COUNT = 4_000_000
_MIN_FOLDING_REDUCTION = 3
"""The factor by which folding a memory into a head must reduce the rows to read."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackendTuning:
    """How the operations are compiled for one platform.

    Attributes:
        scan_unroll: The maximum number of time steps in one iteration of a recurrent loop. An iteration stores each
            output once, so more steps take fewer kernel launches, and longer to compile.
        hidden_size_multiple: The encoder's dimensions are padded to a multiple of this, to align its matrices.
        low_precision_activations: Whether large intermediate arrays, such as training logits and the attention's
            memory, are stored in the compute dtype. XLA:CPU is several times slower to produce a bfloat16 result.
        pad_matmul_rows: Whether a matrix multiplication with few rows gets rows of zeros. XLA:CPU is faster on whole
            tiles of 8 rows, and converts a whole bfloat16 matrix to float32 to multiply a single row.
        materialize_transposes: Whether a kernel gradient's left operand is transposed in memory first.
        max_chunk_rows: The maximum number of rows whose logits are in memory at once in the vocabulary loss.
        variable_chunk_sizes: Whether a partly filled chunk runs at a smaller size. That saves arithmetic, but takes a
            conditional, for which an accelerator's host must wait.
        transpose_search_heads: Whether search stores a float32 vocabulary head with one row for each token.
        fold_memory_into_heads: Whether a bfloat16 search of one short context multiplies its memory into the heads.
        stream_search_weights: Whether a backbone's search multiplies by its float32 weights in forms that XLA:CPU does
            not repack in every step. See `ops.few_row_matmul`.
        dense_top_k: Whether search materializes the full distribution before it selects the most probable tokens.
            That takes fewer kernels, and more memory traffic, than selecting from each head.
        max_rank_comparisons: A top-k that needs at most this many pairwise comparisons counts ranks, and does not sort.
        steps_per_stop_check: The search steps between two checks of whether every hypothesis has ended. A GPU's
            host must wait for each check.
        variable_beam_widths: Whether a sampled search runs the model on fewer rows as hypotheses end, which takes
            a conditional in every step.
    """

    scan_unroll: int
    hidden_size_multiple: int
    low_precision_activations: bool
    pad_matmul_rows: bool
    materialize_transposes: bool
    max_chunk_rows: int
    variable_chunk_sizes: bool
    transpose_search_heads: bool
    fold_memory_into_heads: bool
    stream_search_weights: bool
    dense_top_k: bool
    max_rank_comparisons: int
    steps_per_stop_check: int
    variable_beam_widths: bool


CPU = BackendTuning(
    scan_unroll=1,
    hidden_size_multiple=1,
    low_precision_activations=False,
    pad_matmul_rows=True,
    materialize_transposes=True,
    max_chunk_rows=2048,
    variable_chunk_sizes=True,
    transpose_search_heads=True,
    fold_memory_into_heads=True,
    stream_search_weights=True,
    dense_top_k=False,
    max_rank_comparisons=0,
    steps_per_stop_check=1,
    variable_beam_widths=True,
)
GPU = BackendTuning(
    scan_unroll=8,
    hidden_size_multiple=16,
    low_precision_activations=True,
    pad_matmul_rows=False,
    materialize_transposes=False,
    max_chunk_rows=4096,
    variable_chunk_sizes=False,
    transpose_search_heads=False,
    fold_memory_into_heads=False,
    stream_search_weights=False,
    dense_top_k=True,
    max_rank_comparisons=2**27,
    steps_per_stop_check=5,
    variable_beam_widths=False,
)
# A TPU runs a whole program on the device, so it pays nothing for a kernel launch or a loop condition.
TPU = dataclasses.replace(GPU, scan_unroll=1, steps_per_stop_check=1)
TUNINGS = {"cpu": CPU, "gpu": GPU, "tpu": TPU}

_override = jax.make_user_context(default_value=None)


def get_tuning() -> BackendTuning:
    """Returns the choices for the platform being compiled for, unless they are overridden."""
    if _override.value is not None:
        return _override.value
    # JAX also calls a GPU platform "cuda" or "rocm".
    return apply_environment_overrides(TUNINGS.get(_get_target_platform(), GPU))


@contextlib.contextmanager
def override_tuning(tuning: BackendTuning) -> Iterator[None]:
    """Makes `get_tuning` return `tuning` in this thread. `jax.jit` traces each function again for it."""
    with _override(tuning):
        yield


def apply_environment_overrides(tuning: BackendTuning) -> BackendTuning:
    """Returns `tuning` with the changes that ENVIRONMENT_VARIABLE names."""
    text = os.environ.get(ENVIRONMENT_VARIABLE, "")
    items = [item.strip() for item in text.lower().split(",")]
    for item in filter(None, items):
        name, _, value = map(str.strip, item.partition("="))
        if item in TUNINGS:
            tuning = TUNINGS[item]
        elif name in vars(tuning):
            tuning = dataclasses.replace(tuning, **{name: _parse_value(name, value)})
        else:
            choices = ", ".join([*TUNINGS, *(f"{field}=" for field in vars(tuning))])
            raise UserError(f"{ENVIRONMENT_VARIABLE} has the unknown item {item!r}; expected one of {choices}")
    return tuning


def get_chunk_sixteenths(weight_count: int, is_segment_head: bool) -> tuple[int, ...]:
    """Returns the chunk sizes that `variable_chunk_sizes` compiles for a vocabulary head.

    A larger head justifies more compilation. Most chunks are nearly full or nearly empty, except a segment head's.

    Args:
        weight_count: The size of the head's kernel.
        is_segment_head: Whether the head generates only one segment of each reply.

    Returns:
        Ascending sizes, in sixteenths of a full chunk.
    """
    if weight_count < _MIN_MEDIUM_HEAD_WEIGHT_COUNT:
        return (16,)
    if is_segment_head:
        return (4, 6, 9, 16)
    if weight_count < _MIN_LARGE_HEAD_WEIGHT_COUNT:
        return (2, 10, 13, 16)
    return (1, 3, 7, 10, 11, 12, 13, 14, 15, 16)


def should_fold_memory(memory_shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    """Returns whether search multiplies a memory of `memory_shape`, B x M x D, into the vocabulary heads beforehand.

    The search of a single context is bound by reading the heads. Since c_t W = a_t (h^U W), folding leaves M rows of
    W to read in place of D. That outweighs its cost only if the context is short and `dtype` is bfloat16.
    """
    batch_size, context_length, memory_size = memory_shape
    is_short = batch_size == 1 and _MIN_FOLDING_REDUCTION * context_length <= memory_size
    return get_tuning().fold_memory_into_heads and is_short and dtype == jnp.bfloat16


def _parse_value(name: str, text: str) -> Any:
    if isinstance(getattr(CPU, name), bool):
        expected = "true or false"
        is_valid = text in ("true", "false")
    else:
        minimum = min(1, getattr(CPU, name))
        expected = f"an integer of at least {minimum}"
        is_valid = text.isdecimal() and int(text) >= minimum
    if not is_valid:
        raise UserError(f"{ENVIRONMENT_VARIABLE} has {name}={text!r}; expected {expected}")
    return int(text) if text.isdecimal() else text == "true"


def _get_target_platform() -> str:
    """Returns the platform of the enclosing `shard_map`'s mesh or, outside one, of the default device."""
    device = jax.sharding.get_abstract_mesh().abstract_device or jax.config.jax_default_device
    return getattr(device, "platform", device) or jax.default_backend()
