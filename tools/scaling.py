"""Estimates how the `paper` preset's training step scales over the chips of a TPU v5e pod. It measures nothing."""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
from bench.case import BenchmarkCase, write_workload
from bench.flop_count import count_matmul_flops

from emojax.evaluation.table_markup import render_markdown
from emojax.runs.loaded_model import build_family

# The published rates of one chip.
PEAK_FLOPS_PER_SECOND = 197e12  # in bfloat16
MEMORY_BYTES_PER_SECOND = 819e9
INTERCONNECT_BYTES_PER_SECOND = 200e9  # over all its links

# Assumptions.
COMPUTE_UTILIZATION = 0.3
INTERCONNECT_UTILIZATION = 0.5
RECURRENT_STEP_SECONDS = 20e-6  # the latency of one time step, in the forward or the backward pass

FLOAT32_BYTES = 4
ADAM_BYTES_PER_WEIGHT = 7 * FLOAT32_BYTES
"""Adam reads the weight, its gradient and two moments, and writes all but the gradient."""

DIALOGUE_COUNT = 50_000
EXAMPLES_PER_CHIP = (32, 256)
CHIP_COUNTS = (1, 8, 256)


class ModelCost(NamedTuple):
    """The quantities that the estimate depends on."""

    weight_count: int
    flops_per_token: float
    reply_length: float  # the mean, including the EOS token
    context_length: float  # the mean


def count_model_cost() -> ModelCost:
    """Returns the cost of me_vrpg with the `paper` preset, on the synthetic workload."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        overrides = write_workload(Path(temporary_directory), "paper", DIALOGUE_COUNT, seed=0)
        case = BenchmarkCase("train", overrides, "bfloat16", batch_count=0, seed=0, run_directory="")
        corpus = case.load_corpus()
        flops_per_token = count_matmul_flops(case)
    family = build_family(case.settings, corpus.vocabulary, len(corpus.emotions), "float32")
    param_shapes = jax.eval_shape(family.init, jax.random.key(0))
    return ModelCost(
        weight_count=sum(leaf.size for leaf in jax.tree.leaves(param_shapes)),
        flops_per_token=flops_per_token,
        reply_length=corpus.train.reply_length.mean() + 1,
        context_length=corpus.train.context_length.mean(),
    )


def estimate_step_seconds(cost: ModelCost, examples_per_chip: int, chip_count: int) -> float:
    """Returns the duration of one step of a model with `cost`, with `examples_per_chip` on each of `chip_count`."""
    flop_count = examples_per_chip * cost.reply_length * cost.flops_per_token
    compute_seconds = flop_count / (PEAK_FLOPS_PER_SECOND * COMPUTE_UTILIZATION)
    latency_seconds = 2 * (cost.context_length + cost.reply_length) * RECURRENT_STEP_SECONDS
    optimizer_seconds = cost.weight_count * ADAM_BYTES_PER_WEIGHT / MEMORY_BYTES_PER_SECOND
    # In a ring all-reduce over n chips, each chip sends 2 (n - 1) / n times the size of the gradients.
    sent_bytes = cost.weight_count * FLOAT32_BYTES * 2 * (chip_count - 1) / chip_count
    all_reduce_seconds = sent_bytes / (INTERCONNECT_BYTES_PER_SECOND * INTERCONNECT_UTILIZATION)
    return compute_seconds + latency_seconds + optimizer_seconds + all_reduce_seconds


def main() -> None:
    """Prints the estimates as a Markdown table."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    cost = count_model_cost()
    print(
        f"{cost.weight_count / 1e6:.1f} million weights; {cost.flops_per_token / 1e6:.0f} MFLOP per token;"
        f" {cost.reply_length:.1f} tokens per reply\n"
    )
    rows = [["Chips", "Examples per chip", "Batch size", "Step, ms", "Million tokens per second", "Scaling efficiency"]]
    for examples_per_chip, chip_count in itertools.product(EXAMPLES_PER_CHIP, CHIP_COUNTS):
        batch_size = examples_per_chip * chip_count
        step_seconds = estimate_step_seconds(cost, examples_per_chip, chip_count)
        tokens_per_second = batch_size * cost.reply_length / step_seconds
        efficiency = estimate_step_seconds(cost, examples_per_chip, 1) / step_seconds
        rows.append(
            [
                str(chip_count),
                str(examples_per_chip),
                f"{batch_size:,}",
                f"{1000 * step_seconds:.0f}",
                f"{tokens_per_second / 1e6:.2g}",
                f"{efficiency:.0%}",
            ]
        )
    print(render_markdown(rows))


if __name__ == "__main__":
    main()
