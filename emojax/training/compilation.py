"""Concurrently compiles a phase's validation step, and its training step for every batch shape."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from emojax.data.examples import BatchShape
from emojax.runtime.allocator import release_freed_memory
from emojax.training.input_pipeline import StepInputs
from emojax.training.step import TrainState

CORES_PER_COMPILATION = 2
"""Limits the concurrent compilations: XLA generates code in several threads, and each adds to the peak memory."""


class CompiledSteps(NamedTuple):
    """The executables of one phase."""

    train: Mapping[BatchShape, jax.stages.Compiled]  # the training step for each batch shape
    valid: jax.stages.Compiled  # the validation step, whose batches all have one shape


def compile_steps(
    train_step: jax.stages.Wrapped,
    valid_step: jax.stages.Wrapped,
    state: TrainState,
    train_inputs: Mapping[BatchShape, StepInputs],
    valid_inputs: StepInputs,
) -> CompiledSteps:
    """Traces each step in this thread, while other threads compile those that are already traced.

    Args:
        train_step: From `make_train_step`.
        valid_step: From `make_valid_step`.
        state: A state with the shapes and shardings that the steps will receive.
        train_inputs: One training batch of each shape.
        valid_inputs: One validation batch.

    Returns:
        The executables.
    """
    core_count = os.cpu_count() or 1
    executor = ThreadPoolExecutor(max_workers=max(1, core_count // CORES_PER_COMPILATION))
    try:
        train_futures = {
            shape: executor.submit(_compile_program, train_step.lower(state, *inputs))
            for shape, inputs in train_inputs.items()
        }
        valid_future = executor.submit(_compile_program, valid_step.lower(state.params, *valid_inputs))
        return CompiledSteps(
            train={shape: future.result() for shape, future in train_futures.items()}, valid=valid_future.result()
        )
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # Ctrl-C should not wait for the compiler


def _compile_program(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    compiled = lowered.compile()
    release_freed_memory()
    return compiled
