"""The backend settings that tools/gpu.py times. Each is a set of environment variables that any command accepts."""

from typing import NamedTuple

from emojax.ops.backend_tuning import ENVIRONMENT_VARIABLE

SMALL_BATCH_SIZE = 30
LARGE_BATCH_SIZE = 1024
LARGE_SEARCH_BATCH_SIZE = 256

LOOPS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"
UNROLLED_GRAPHS = f"{LOOPS_IN_GRAPHS} --xla_gpu_command_buffer_unroll_loops=true"
CONCURRENT_GRAPHS = f"{UNROLLED_GRAPHS} --xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
NO_SPLIT_K = "--xla_gpu_experimental_force_split_k=1"
NO_TRITON_GEMM = "--xla_gpu_enable_triton_gemm=false"


class Variant(NamedTuple):
    """One program to time, and its settings."""

    job: str  # train or search
    batch_size: int
    tuning: str = ""  # the value of EMOJAX_TUNING
    xla_flags: str = ""  # the value of XLA_FLAGS

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that apply this variant's settings."""
        variables = {ENVIRONMENT_VARIABLE: self.tuning, "XLA_FLAGS": self.xla_flags}
        return {name: value for name, value in variables.items() if value}


# The largest expected effects come first, because the deadline may pass before the last variants run.
VARIANTS = (
    Variant("train", SMALL_BATCH_SIZE),
    Variant("search", SMALL_BATCH_SIZE),
    Variant("train", LARGE_BATCH_SIZE),
    Variant("train", SMALL_BATCH_SIZE, xla_flags=UNROLLED_GRAPHS),
    Variant("train", SMALL_BATCH_SIZE, xla_flags=LOOPS_IN_GRAPHS),
    Variant("train", SMALL_BATCH_SIZE, xla_flags=CONCURRENT_GRAPHS),
    Variant("search", SMALL_BATCH_SIZE, xla_flags=UNROLLED_GRAPHS),
    Variant("search", SMALL_BATCH_SIZE, "steps_per_stop_check=1", LOOPS_IN_GRAPHS),
    Variant("search", SMALL_BATCH_SIZE, xla_flags=CONCURRENT_GRAPHS),
    Variant("search", SMALL_BATCH_SIZE, "max_rank_comparisons=0"),
    Variant("search", SMALL_BATCH_SIZE, "dense_top_k=false"),
    Variant("train", SMALL_BATCH_SIZE, "scan_unroll=4"),
    Variant("train", SMALL_BATCH_SIZE, "scan_unroll=16"),
    Variant("train", SMALL_BATCH_SIZE, xla_flags=NO_SPLIT_K),
    Variant("train", SMALL_BATCH_SIZE, xla_flags=NO_TRITON_GEMM),
    Variant("train", LARGE_BATCH_SIZE, "max_chunk_rows=2048"),
    Variant("train", LARGE_BATCH_SIZE, "max_chunk_rows=8192"),
    Variant("train", LARGE_BATCH_SIZE, "scan_unroll=1"),
    Variant("train", LARGE_BATCH_SIZE, xla_flags=UNROLLED_GRAPHS),
    Variant("train", LARGE_BATCH_SIZE, "hidden_size_multiple=64"),
    Variant("train", SMALL_BATCH_SIZE, "hidden_size_multiple=64"),
    Variant("train", SMALL_BATCH_SIZE, "hidden_size_multiple=1"),
    Variant("search", SMALL_BATCH_SIZE, "steps_per_stop_check=1"),
    Variant("search", SMALL_BATCH_SIZE, "steps_per_stop_check=15"),
    Variant("search", LARGE_SEARCH_BATCH_SIZE),
    Variant("search", LARGE_SEARCH_BATCH_SIZE, "dense_top_k=false"),
    Variant("train", SMALL_BATCH_SIZE, "variable_chunk_sizes=true"),
    Variant("train", LARGE_BATCH_SIZE, "low_precision_activations=false"),
)
