"""Process-wide performance settings. The commands apply them, and the library does not."""

import jax

from emojax.io.cache import get_cache_directory
from emojax.runtime.allocator import keep_freed_memory

MIN_CACHED_COMPILE_SECONDS = 0.1


def tune_process() -> None:
    """Makes training steps reuse freed memory, and enables JAX's compilation cache unless it is already set."""
    keep_freed_memory()
    # `keep_freed_memory` affects only the main thread, which must therefore allocate each step's buffers.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_CACHED_COMPILE_SECONDS)
