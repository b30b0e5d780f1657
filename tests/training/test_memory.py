"""The parameter count, a step's device memory, and the error for a failed allocation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emojax.errors import UserError
from emojax.models.family import FROZEN_KEY
from emojax.runs.settings import Settings
from emojax.training.memory import compute_device_bytes, format_parameter_count, translate_out_of_memory_errors


def test_format_parameter_count_separates_frozen_parameters():
    params = {"params": {"kernel": np.zeros((100, 20)), "bias": np.zeros(20)}}
    assert format_parameter_count(params) == "2,020"
    assert format_parameter_count(params | {FROZEN_KEY: np.zeros((10, 100))}) == "3,020 (1,000 frozen)"


@pytest.mark.parametrize(("donated_indices", "expected"), [((), 8000), ((0,), 4000)])
def test_compute_device_bytes_counts_a_donated_argument_once(donated_indices, expected):
    lowered = jax.jit(jnp.negative, donate_argnums=donated_indices).lower(np.zeros(1000, np.float32))
    assert compute_device_bytes(lowered.compile()) == expected


@pytest.mark.parametrize(
    ("accumulate", "message"), [(1, "`accumulate`=2 or more"), (8, "`accumulate`=8 already gives microbatches of one")]
)
def test_failed_allocation_names_the_remedy(accumulate, message):
    settings = Settings(batch_size=8, accumulate=accumulate)
    with pytest.raises(UserError, match=f"out of memory.*{message}"), translate_out_of_memory_errors(settings):
        jnp.zeros(2**48).block_until_ready()  # larger than the address space


@pytest.mark.parametrize(
    "error", [jax.errors.JaxRuntimeError("INTERNAL: other"), UserError("cannot save step 1: RESOURCE_EXHAUSTED")]
)
def test_other_errors_are_not_translated(error):
    with pytest.raises(type(error)) as raised, translate_out_of_memory_errors(Settings()):
        raise error
    assert raised.value is error
