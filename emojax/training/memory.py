"""The size of a model, the device memory of its compiled steps, and the error for a step that exceeds that memory."""

import contextlib
from collections.abc import Iterator

import jax

from emojax.errors import UserError
from emojax.models.family import select_trainable_params
from emojax.ops.array_types import PyTree
from emojax.runs.checkpoint_format import summarize_error
from emojax.runs.settings import Settings

_OUT_OF_MEMORY_STATUS = "RESOURCE_EXHAUSTED"


def format_parameter_count(params: PyTree) -> str:
    """Returns the number of elements of `params`, which may be abstract, and how many are frozen if any are."""
    parameter_count = _count_elements(params)
    frozen_count = parameter_count - _count_elements(select_trainable_params(params))
    return f"{parameter_count:,} ({frozen_count:,} frozen)" if frozen_count else f"{parameter_count:,}"


def compute_device_bytes(executable: jax.stages.Compiled) -> int:
    """Returns the memory of the arguments, outputs and temporary buffers that XLA plans on each device."""
    usage = executable.memory_analysis()
    assert usage is not None, "XLA analyzes memory on CPUs, GPUs and TPUs"
    new_output_bytes = usage.output_size_in_bytes - usage.alias_size_in_bytes  # the others reuse donated arguments
    return usage.argument_size_in_bytes + new_output_bytes + usage.temp_size_in_bytes


@contextlib.contextmanager
def translate_out_of_memory_errors(settings: Settings) -> Iterator[None]:
    """Converts XLA's failure to allocate a step's memory into a `UserError` that names the `settings` to change."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not _is_out_of_memory_error(error):
            raise
        if settings.batch_size > settings.accumulate * jax.device_count():
            remedy = f"set `accumulate`={2 * settings.accumulate} or more, which splits each batch into microbatches"
        else:
            remedy = (
                f"`accumulate`={settings.accumulate} already gives microbatches of one example, so start a new run"
                " with a smaller model or a lower `max_context_length`"
            )
        raise UserError(f"the device is out of memory ({summarize_error(error)}); {remedy}") from None


def _is_out_of_memory_error(error: Exception) -> bool:
    if isinstance(error, ValueError):  # as JAX's C++ dispatch path raises it
        return str(error).startswith(_OUT_OF_MEMORY_STATUS)
    # A computation whose input could not be allocated fails with another status, and quotes the cause.
    return _OUT_OF_MEMORY_STATUS in str(error) or "out of memory" in str(error).lower()


def _count_elements(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
