"""Selection of the backend-specific choices."""

import dataclasses

import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh

from emojax.errors import UserError
from emojax.ops.backend_tuning import CPU, ENVIRONMENT_VARIABLE, GPU, TPU, get_tuning, override_tuning


@pytest.mark.parametrize(("platform", "expected"), [("cpu", CPU), ("gpu", GPU), ("cuda", GPU), ("tpu", TPU)])
def test_get_tuning_follows_mesh_platform(platform, expected):
    device = AbstractDevice(device_kind="test", num_cores=None, platform=platform)
    with jax.sharding.use_abstract_mesh(AbstractMesh((1,), ("batch",), abstract_device=device)):
        assert get_tuning() == expected


def test_get_tuning_follows_default_device_outside_mesh():
    with jax.default_device(jax.devices("cpu")[0]):
        assert get_tuning() == CPU


def test_override_tuning_retraces_jitted_function():
    get_unroll = jax.jit(lambda: get_tuning().scan_unroll)
    for tuning in (CPU, GPU, CPU):
        with override_tuning(tuning):
            assert get_unroll() == tuning.scan_unroll


def test_environment_variable_replaces_platform_and_single_fields(monkeypatch):
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, "GPU, scan_unroll = 3,dense_top_k=False,")
    assert get_tuning() == dataclasses.replace(GPU, scan_unroll=3, dense_top_k=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cuda", "unknown item 'cuda'"),
        ("scan_unroll=0", "at least 1"),
        ("scan_unroll", "at least 1"),
        ("dense_top_k=2", "true or false"),
    ],
)
def test_environment_variable_rejects_invalid_item(monkeypatch, text, message):
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, text)
    with pytest.raises(UserError, match=message):
        get_tuning()
