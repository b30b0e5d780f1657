"""The GPUs that JAX's own cluster discovery selects in the environments of Slurm and Open MPI. Nothing connects."""

import os
import sys

import jax
import pytest
from jax._src import distributed as jax_distributed

from emojax.errors import UserError
from emojax.runtime.distributed import DistributedConfig, initialize_distributed

FOUR_GPUS = "0,1,2,3"
DEVICE_OPTIONS = [name for name in jax.config.values if name.endswith("_visible_devices")]


class ConnectionAttemptedError(Exception):
    """JAX has finished its cluster discovery, and would now open a socket."""


@pytest.fixture(autouse=True)
def stop_before_connecting(monkeypatch):
    def reject_connection(*_, **__):
        raise ConnectionAttemptedError

    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "KUBERNETES_", "JAX_LOCAL_", "JAX_COORDINATOR_", "CUDA_", "ROCR_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")  # on a TPU VM, discovery would query the metadata server
    monkeypatch.setattr(jax_distributed, "global_state", jax_distributed.State())
    monkeypatch.setattr(jax_distributed.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(jax_distributed._jax, "get_distributed_runtime_service", reject_connection)
    monkeypatch.setattr(jax_distributed._jax, "get_distributed_runtime_client", reject_connection)
    saved_options = {name: jax.config.values[name] for name in (*DEVICE_OPTIONS, "jax_enable_preemption_service")}
    yield
    for name, value in saved_options.items():
        jax.config.update(name, value)


@pytest.fixture
def discover_gpus(monkeypatch):
    """Runs discovery in an environment, and returns the GPUs that JAX would use, as indices or as "all"."""

    def run_discovery(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ConnectionAttemptedError):
            initialize_distributed(DistributedConfig(discover_hosts=True))
        return jax.config.values["jax_cuda_visible_devices"]

    return run_discovery


def make_slurm_environment(task_counts, local_rank, visible_gpus, **variables):
    """Returns the variables that `srun` sets for a task on the second of two nodes, which have `task_counts` tasks."""
    first_count, second_count = task_counts
    tasks_per_node = f"{first_count}(x2)" if first_count == second_count else f"{first_count},{second_count}"
    return {
        "SLURM_JOB_ID": "4242",
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
        "SLURM_STEP_NUM_NODES": "2",
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_NTASKS": str(first_count + second_count),
        "SLURM_NODEID": "1",
        "SLURM_PROCID": str(first_count + local_rank),
        "SLURM_LOCALID": str(local_rank),
        "CUDA_VISIBLE_DEVICES": visible_gpus,
        **variables,
    }


def make_open_mpi_environment(local_size, local_rank, version=4):
    """Returns the variables that `mpirun` sets for a process on the second of two nodes."""
    launcher_variables = {
        4: {"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:34911"},
        5: {"OMPI_VERSION": "5.0.7"},
    }
    return {
        "OMPI_COMM_WORLD_SIZE": str(2 * local_size),
        "OMPI_COMM_WORLD_RANK": str(local_size + local_rank),
        "OMPI_COMM_WORLD_LOCAL_SIZE": str(local_size),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(local_rank),
        **launcher_variables[version],
    }


@pytest.mark.parametrize(
    ("task_counts", "local_rank", "visible_gpus", "variables", "expected"),
    [
        pytest.param((4, 4), 3, FOUR_GPUS, {}, "3", id="task per GPU"),
        pytest.param((1, 1), 0, FOUR_GPUS, {}, "all", id="task per node"),
        pytest.param((4, 4), 3, "0", {"SLURM_GPUS_PER_TASK": "1"}, "all", id="bound with cgroups"),
        pytest.param((4, 4), 3, "3", {"SLURM_GPUS_PER_TASK": "1"}, "all", id="bound without cgroups"),
        pytest.param((4, 4), 3, FOUR_GPUS, {"SLURM_GPUS_PER_TASK": "1"}, "3", id="binding disabled"),
        pytest.param((2, 2), 1, "0,1", {"SLURM_GPUS_PER_TASK": "a100:2"}, "all", id="two bound GPUs"),
        pytest.param((2, 2), 1, "0,1", {"SLURM_TRES_PER_TASK": "cpu=8,gres/gpu:a100=2"}, "all", id="TRES"),
        pytest.param((2, 2), 1, "0,1", {"SLURM_TRES_PER_TASK": "gres:gpu:2"}, "all", id="older TRES"),
        pytest.param((2, 2), 1, "0,1", {"SLURM_TRES_PER_TASK": "cpu=2"}, "1", id="TRES without GPUs"),
        pytest.param((2, 2), 1, FOUR_GPUS, {}, "2,3", id="two unbound GPUs"),
        pytest.param((4, 2), 1, "0,1", {}, "1", id="unequal nodes"),
        pytest.param((1, 1), 0, FOUR_GPUS, {"JAX_LOCAL_DEVICE_IDS": "1,2"}, "1,2", id="explicit"),
    ],
)
def test_slurm_task_uses_its_own_gpus(discover_gpus, task_counts, local_rank, visible_gpus, variables, expected):
    assert discover_gpus(make_slurm_environment(task_counts, local_rank, visible_gpus, **variables)) == expected


def test_idle_gpus_are_reported(discover_gpus, caplog):
    assert discover_gpus(make_slurm_environment((3, 3), 0, FOUR_GPUS)) == "0"
    assert "1 of this node's 4 GPUs are idle" in caplog.text


def test_fewer_visible_gpus_than_tasks_are_rejected(discover_gpus):
    with pytest.raises(UserError, match="sees 2 GPUs, but its node has 4 processes"):
        discover_gpus(make_slurm_environment((4, 4), 3, "0,1"))


@pytest.mark.parametrize(("local_size", "local_rank", "expected"), [(1, 0, "all"), (4, 2, "2")])
def test_open_mpi_process_uses_its_own_gpus(discover_gpus, local_size, local_rank, expected):
    assert discover_gpus(make_open_mpi_environment(local_size, local_rank)) == expected


def test_open_mpi_takes_precedence_over_the_slurm_step_of_its_daemons(discover_gpus):
    environment = make_slurm_environment((1, 1), 0, FOUR_GPUS) | make_open_mpi_environment(2, 1)
    assert discover_gpus(environment) == "2,3"


def test_open_mpi_5_without_mpi4py_is_a_user_error(discover_gpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(UserError, match="pip install mpi4py"):
        discover_gpus(make_open_mpi_environment(4, 2, version=5))
