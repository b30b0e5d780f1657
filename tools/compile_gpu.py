"""Compiles a training step or a search for an H100, which need not be present, and counts its cost.

    pip install -e '.[cuda]'
    python tools/compile_gpu.py train|search --batch-size=N --output=FILE [--model=NAME]
    python tools/compile_gpu.py table --batch-size=N

The programs have the paper's sizes, in bfloat16. `table` prints the counts of every model in Markdown. EMOJAX_TUNING
and XLA_FLAGS apply. Without a GPU there is no autotuning, so the counts on an actual H100 may differ slightly.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

# JAX reads these variables when it is imported, so this line must precede every import of jax, bench and emojax.
os.environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", JAX_PLATFORMS="cpu")

import jax
import numpy as np
from bench.case import SEARCH_LENGTH
from bench.hlo_cost import ModuleCost, count_module_cost
from bench.programs import MEAN_REPLY_LENGTH, REPLY_LENGTH, build_program
from jax.experimental import topologies
from jax.sharding import Mesh

from emojax.errors import UserError
from emojax.evaluation.table_markup import render_markdown
from emojax.models.table import MODELS
from emojax.ops.array_types import ceil_divide
from emojax.ops.backend_tuning import GPU, apply_environment_overrides
from emojax.ops.vocabulary_head.chunking import compute_fixed_chunk_size
from emojax.runtime.sharding import BATCH_AXIS, get_replicated_sharding

JOBS = ("train", "search")
REFERENCE_MODEL = "me_vrpg"
BYTES_PER_GB = 1e9
H100_TARGET_CONFIG = """
gpu_device_info {
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  driver_version: "13.0.0" runtime_version: "13.0.0"
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100 80GB HBM3"
"""


def make_compile_only_mesh() -> Mesh:
    """Returns a mesh of one H100 that programs can be compiled for, but not run on."""
    jax.devices()  # discovers the CUDA plugin
    try:
        topology = topologies.get_topology_desc("h100", "cuda", target_config=H100_TARGET_CONFIG, topology="1x1x1")
    except NotImplementedError:
        raise UserError("JAX's CUDA plugin is not installed; run pip install -e '.[cuda]'") from None
    return Mesh(np.array(topology.devices[:1]), (BATCH_AXIS,))


def compile_module(job: str, model: str, batch_size: int) -> str:
    """Returns the text of the optimized HLO module of `model` for `job` at `batch_size`."""
    mesh = make_compile_only_mesh()
    program = build_program(job, model, batch_size, mesh)
    argument_shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=get_replicated_sharding(mesh)),
        (program.weight_shapes, *program.inputs),
    )
    module_text = program.function.lower(*argument_shapes).compile().as_text()
    assert module_text is not None
    return module_text


def compute_dynamic_trip_count(job: str, batch_size: int) -> int:
    """Returns an upper bound on the iterations of the loops of `job`, at `batch_size`, that have no static trip count.

    Training loops over the chunks of each vocabulary head, which is assumed to receive all reply tokens. Search loops
    until every hypothesis has ended, which is assumed to take the full length.
    """
    tuning = apply_environment_overrides(GPU)
    if job == "search":
        return ceil_divide(SEARCH_LENGTH - 1, tuning.steps_per_stop_check)
    chunk_size = compute_fixed_chunk_size(batch_size * REPLY_LENGTH, tuning.max_chunk_rows)
    return ceil_divide(batch_size * MEAN_REPLY_LENGTH, chunk_size)


def count_program_cost(job: str, model: str, batch_size: int) -> ModuleCost:
    """Compiles `model` for `job` at `batch_size`, and returns the cost of one execution."""
    return count_module_cost(compile_module(job, model, batch_size), compute_dynamic_trip_count(job, batch_size))


def count_all_costs(batch_size: int) -> dict[tuple[str, str], ModuleCost]:
    """Returns the cost of every program at `batch_size`, by job and model. Each compiles in a new process."""
    costs = {}
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as executor:
        futures = {
            (job, model): executor.submit(count_program_cost, job, model, batch_size)
            for model in MODELS
            for job in JOBS
        }
        for (job, model), future in futures.items():
            costs[job, model] = future.result()
            print(f"Compiled {model}: {job}", file=sys.stderr)
    return costs


def format_cost_table(costs: dict[tuple[str, str], ModuleCost]) -> str:
    """Returns `costs` in Markdown: each model's launches, their ratio to me_vrpg's, and its memory traffic."""
    rows = [["Model", "Training launches", "Ratio", "GB", "Search launches", "Ratio", "GB"]]
    for model in MODELS:
        row = [model]
        for job in JOBS:
            cost = costs[job, model]
            ratio = cost.launch_count / costs[job, REFERENCE_MODEL].launch_count
            row += [f"{cost.launch_count:,}", f"{ratio:.2f}", f"{cost.byte_count / BYTES_PER_GB:.1f}"]
        rows.append(row)
    conditional_count = sum(cost.conditional_count for cost in costs.values())
    return f"{render_markdown(rows)}\n\nConditionals in all these programs: {conditional_count}"


def main() -> None:
    """Prints the cost of the programs that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=[*JOBS, "table"], help="the program to compile, or table for all programs")
    parser.add_argument("--batch-size", type=int, default=30, help="the number of examples in a batch")
    parser.add_argument("--model", default=REFERENCE_MODEL, help="the model to compile")
    parser.add_argument("--output", dest="output_path", type=Path, help="the file for the optimized HLO module")
    arguments = parser.parse_args()
    if arguments.job == "table":
        print(format_cost_table(count_all_costs(arguments.batch_size)))
        return

    module_text = compile_module(arguments.job, arguments.model, arguments.batch_size)
    if arguments.output_path:
        arguments.output_path.write_text(module_text)
    trip_count = compute_dynamic_trip_count(arguments.job, arguments.batch_size)
    cost = count_module_cost(module_text, trip_count)
    traffic_gb = cost.byte_count / BYTES_PER_GB
    print(f"{cost.launch_count} launches, {cost.conditional_count} conditionals, {traffic_gb:.1f} GB")
    print(f"Any loop without a static trip count is counted as {trip_count} iterations")
    print(f"The process took {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
