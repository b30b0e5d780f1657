"""Describes a run without training it: its size, its length, and the device memory of each compiled step."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from emojax.data.examples import NO_EXAMPLE, BatchShape
from emojax.models.family import select_trainable_params
from emojax.runs.loaded_model import compute_abstract_params
from emojax.runtime.distributed import run_on_primary_host_first
from emojax.runtime.sharding import get_replicated_sharding, make_mesh
from emojax.training.compilation import compile_steps
from emojax.training.input_pipeline import InputPipeline
from emojax.training.memory import compute_device_bytes, format_parameter_count, translate_out_of_memory_errors
from emojax.training.optimizer import make_optimizer
from emojax.training.run_setup import TrainingSetup, format_devices, plan_run, resolve_run_settings
from emojax.training.settings_resolution import get_default_workdir
from emojax.training.step import TrainState, make_train_step, make_valid_step

_MEBIBYTE = 2**20


class StepMemory(NamedTuple):
    """One executable that a run compiles."""

    phase_name: str
    step_type: str  # "training" or "validation"
    shape: BatchShape
    device_bytes: int


def describe_run(workdir: Path | None, overrides: Mapping[str, Any]) -> str:
    """Prepares the corpus and compiles every step of a run. It allocates no parameters, and leaves `workdir` as it is.

    Args:
        workdir: The run directory, or None for runs/MODEL. If it holds a run, that run's settings are the defaults.
        overrides: The fields of `Settings` to set.

    Returns:
        A plain-text summary of the entire run, from its first step.

    Raises:
        UserError: If the settings or the data are invalid, or the compiler rejects a step as too large for the device.
    """
    workdir = workdir or get_default_workdir(overrides)
    with run_on_primary_host_first():
        setup = plan_run(workdir, resolve_run_settings(workdir, overrides))
    with translate_out_of_memory_errors(setup.run.settings):
        step_memories = list(_measure_steps(setup))
    summary = {
        "Model": setup.run.settings.model,
        "Parameters": format_parameter_count(compute_abstract_params(setup.family)),
        "Steps": _format_step_counts(setup),
        "Epochs": f"{setup.steps / setup.sampler.steps_per_epoch:,.2f}",
        "Reply tokens": f"{_count_reply_tokens(setup):,}",
        "Devices": format_devices(),
        "Device memory": _format_device_memory(max(memory.device_bytes for memory in step_memories)),
    }
    summary_lines = [f"{label + ':':<15}{value}" for label, value in summary.items()]
    return "\n".join([*summary_lines, "", *_format_step_table(step_memories, setup.run.settings.batch_size)])


def _measure_steps(setup: TrainingSetup) -> Iterator[StepMemory]:
    """Compiles the steps of each phase for an abstract state, and yields their memory."""
    settings = setup.run.settings
    mesh = make_mesh()
    optimizer = make_optimizer(settings.clip_norm, settings.weight_decay)
    params = compute_abstract_params(setup.family)
    state = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=get_replicated_sharding(mesh)),
        TrainState(params, jax.eval_shape(optimizer.init, select_trainable_params(params))),
    )
    input_pipeline = InputPipeline(setup.run, setup.family, setup.corpus, setup.sampler, mesh)
    valid_shape = setup.corpus.valid.compute_max_shape()
    for phase_index, step_range in setup.run.schedule.iterate_phase_ranges(1, setup.steps):
        phase = setup.family.phases[phase_index]
        compiled_steps = compile_steps(
            make_train_step(setup.family, phase, optimizer, mesh, settings.accumulate),
            make_valid_step(setup.family, phase, mesh, settings.accumulate),
            state,
            input_pipeline.make_dummy_inputs(step_range),
            next(input_pipeline.iterate_valid_inputs()),
        )
        for shape, executable in compiled_steps.train.items():
            yield StepMemory(phase.name, "training", shape, compute_device_bytes(executable))
        yield StepMemory(phase.name, "validation", valid_shape, compute_device_bytes(compiled_steps.valid))


def _count_reply_tokens(setup: TrainingSetup) -> int:
    """Returns the number of reply tokens in the batches of all steps, including EOS and excluding padding."""
    token_counts = setup.corpus.train.reply_length.astype(int) + 1
    batches = itertools.islice(setup.sampler.iterate_batches(0), setup.steps)
    return sum(int(token_counts[indices[indices != NO_EXAMPLE]].sum()) for indices, _ in batches)


def _format_step_counts(setup: TrainingSetup) -> str:
    phase_ranges = setup.run.schedule.iterate_phase_ranges(1, setup.steps)
    phase_lengths = [f"{len(step_range):,} {setup.family.phases[index].name}" for index, step_range in phase_ranges]
    return f"{setup.steps:,} ({', '.join(phase_lengths)})"


def _format_device_memory(device_bytes: int) -> str:
    """Returns `device_bytes`, with the limit of JAX's allocator on devices that have one."""
    description = f"{_format_mebibytes(device_bytes)} for the largest step"
    if limit_bytes := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        description += f", of {_format_mebibytes(limit_bytes)}"
    return description


def _format_step_table(step_memories: list[StepMemory], batch_size: int) -> list[str]:
    rows = [("Phase", "Step", "Batch", "Context", "Reply", "Device memory")]
    for phase_name, step_type, shape, device_bytes in step_memories:
        lengths = (str(shape.context_length), str(shape.reply_length))
        rows.append((phase_name, step_type, str(batch_size), *lengths, _format_mebibytes(device_bytes)))
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, column_widths)).rstrip() for row in rows]


def _format_mebibytes(byte_count: int) -> str:
    return f"{byte_count / _MEBIBYTE:,.1f} MiB"
