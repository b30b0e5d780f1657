"""Validation of the multi-host flags and of the job's GPU assignment. No test here connects to another process."""

import jax
import pytest

from emojax.errors import UserError
from emojax.runtime.distributed import DistributedConfig, initialize_distributed


@pytest.fixture(autouse=True)
def forbid_connections(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: pytest.fail("tried to connect to other hosts"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hosts=2"], "specify either all of --coordinator, --hosts and --host-index"),
        (["--hosts=2", "--host-index=2", "--coordinator=127.0.0.1:1"], "must be less than --hosts=2"),
        (["--hosts=2", "--host-index=0", "--coordinator=127.0.0.1"], "--coordinator must be ADDRESS:PORT"),
    ],
)
def test_train_command_rejects_invalid_host_flags(run_command_in_process, flags, message):
    with pytest.raises(UserError, match=message):
        run_command_in_process("train", *flags)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="requires the CPU backend")
def test_initialize_distributed_rejects_cpu_backend_when_gpu_is_assigned(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(UserError, match="sees only the CPU"):
        initialize_distributed(DistributedConfig())

    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    initialize_distributed(DistributedConfig())
