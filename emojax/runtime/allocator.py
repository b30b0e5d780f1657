"""Controls glibc's memory allocator. With any other C library, these functions do nothing."""

import ctypes
import platform

# The parameters of `mallopt`, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4

_TRIMMING_DISABLED = -1
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Makes the main thread keep freed memory, so that each step reuses its buffers without page faults.

    This affects the whole process, so only the commands call it. Other threads would also need M_ARENA_MAX=1, but
    with a single arena XLA's compiler threads contend for its lock.
    """
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_MAX, 0)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, _TRIMMING_DISABLED)


def release_freed_memory() -> None:
    """Returns freed memory to the kernel, so that it does not add to the peak usage of the next task."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
