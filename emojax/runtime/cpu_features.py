"""Detects the CPU's instruction set extensions."""

from pathlib import Path


def cpu_has_bfloat16() -> bool:
    """Returns whether the CPU multiplies bfloat16 natively. Emulated bfloat16 is slower than float32."""
    cpu_info_path = Path("/proc/cpuinfo")
    return cpu_info_path.exists() and "avx512_bf16" in cpu_info_path.read_text()
