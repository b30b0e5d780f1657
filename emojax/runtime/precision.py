"""Chooses the dtype of the operands of large matrix multiplications."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from emojax.errors import UserError
from emojax.runtime.cpu_features import cpu_has_bfloat16

PRECISIONS = ("auto", "float32", "bfloat16")

_COMPUTE_CAPABILITIES_WITHOUT_BFLOAT16 = ("5", "6", "7")
"""Major versions of NVIDIA GPUs. Later GPUs, and all TPUs, multiply bfloat16 natively."""


def resolve_compute_dtype(precision: str) -> DTypeLike:
    """Returns the dtype that `precision` selects.

    Args:
        precision: One of `PRECISIONS`. "auto" selects bfloat16 if the default device multiplies it natively, and
            otherwise float32, which is then faster.

    Returns:
        float32 or bfloat16.
    """
    if precision not in PRECISIONS:
        raise UserError(f"`precision` must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if precision != "auto":
        return jnp.dtype(precision)
    return jnp.dtype("bfloat16" if _has_native_bfloat16(jax.devices()[0]) else "float32")


def _has_native_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        return cpu_has_bfloat16()
    major_version, _, _ = getattr(device, "compute_capability", "").partition(".")
    return major_version not in _COMPUTE_CAPABILITIES_WITHOUT_BFLOAT16
