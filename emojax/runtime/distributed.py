"""Connects and synchronizes the hosts of a multi-host job. Each host is one process."""

import collections
import contextlib
import dataclasses
import datetime
import logging
import os
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax._src.distributed import global_state  # the coordination service has no public client
from jax.experimental import multihost_utils
from jaxtyping import Int

from emojax.config import BaseConfig, define_field
from emojax.errors import UserError
from emojax.runtime.gpu_assignment import NO_GPU_VALUES, select_local_gpus

log = logging.getLogger(__name__)

HEARTBEAT_TIMEOUT_SECONDS = 60
"""A host that sends no heartbeat for this long is considered dead, and the other hosts stop."""

_LOOPBACK_PREFIXES = ("127.", "localhost:")
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_BARRIER_TIMEOUT = datetime.timedelta(days=365)
"""In effect no timeout: the heartbeats detect a host that will never reach a barrier because it has died."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistributedConfig(BaseConfig):
    """How a host finds the other hosts of its job. The defaults describe a single-host job."""

    discover_hosts: bool = define_field(False, "detect the other hosts of this TPU pod, Slurm job or MPI job")
    coordinator: str | None = define_field(
        None, "the primary host's ADDRESS:PORT; requires `hosts` and `host_index` (default: a single host)"
    )
    hosts: int | None = define_field(None, "the number of processes that connect to `coordinator`", minimum=1)
    host_index: int | None = define_field(None, "the index of this process, from 0, among those of `hosts`")
    join_seconds: int = define_field(90, "the timeout for all hosts to connect, in seconds", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_specified = [value is not None for value in (self.coordinator, self.hosts, self.host_index)]
        if any(is_specified) and (not all(is_specified) or self.discover_hosts):
            raise UserError("specify either all of `coordinator`, `hosts` and `host_index`, or only `discover_hosts`")
        if self.hosts is not None and self.host_index is not None and self.host_index >= self.hosts:
            raise UserError(f"`host_index` must be less than `hosts`={self.hosts}, not {self.host_index}")
        if self.coordinator is not None:
            _, separator, port = self.coordinator.rpartition(":")
            if not separator or not port.isdigit():
                raise UserError(f"`coordinator` must be ADDRESS:PORT, not {self.coordinator!r}")


def initialize_distributed(config: DistributedConfig) -> None:
    """Connects to the other hosts, only if `config` asks for that. Call it before any other use of JAX.

    Raises:
        UserError: If no cluster is detected, if the hosts have different numbers of devices, or if the job is assigned
            a GPU that JAX cannot use.
    """
    if config.discover_hosts or config.coordinator:
        _connect_to_coordinator(config)
    _validate_gpu_visibility()


def is_multi_host() -> bool:
    """Returns whether the job has several hosts. In a single-host job, it does not initialize JAX's backend."""
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_primary_host() -> bool:
    """Returns whether this is process 0, the only host that writes files and prints results."""
    return not is_multi_host() or jax.process_index() == 0


def all_gather_integers(values: Sequence[int]) -> Int[np.ndarray, "hosts N"]:
    """Returns one row of int32 `values` from each host. It blocks until all hosts have called it."""
    local_values = np.array(values, np.int32)
    return multihost_utils.process_allgather(local_values) if is_multi_host() else local_values[None]


def wait_for_all_hosts() -> None:
    """Blocks until all hosts have called it, however long that takes.

    Call it after work that only the primary host does. JAX's own synchronization would abort that work: its shutdown
    barrier has a timeout of 5 minutes, and a collective on the CPU has one of 30 minutes.
    """
    if is_multi_host():
        assert global_state.client is not None
        global_state.client.wait_at_barrier("emojax", _BARRIER_TIMEOUT // datetime.timedelta(milliseconds=1))


@contextlib.contextmanager
def run_on_primary_host_first() -> Iterator[None]:
    """Delays the block on the other hosts until the primary host has finished it, so that they see its files.

    Raises:
        UserError: On the other hosts, if the block raised a `UserError` on the primary host.
    """
    if not is_primary_host():
        if _exchange_failure_flags(has_failed=False):
            raise UserError("the primary host has stopped; see its error message")
        yield
        return
    try:
        yield
    except UserError:
        _exchange_failure_flags(has_failed=True)
        raise
    _exchange_failure_flags(has_failed=False)


def _exchange_failure_flags(has_failed: bool) -> bool:
    """Sends this host's `has_failed` to all hosts, waits for theirs, and returns whether any host has failed."""
    wait_for_all_hosts()
    return bool(all_gather_integers([has_failed]).any())


def _connect_to_coordinator(config: DistributedConfig) -> None:
    # JAX's preemption service would replace the trainer's SIGTERM handler.
    jax.config.update("jax_enable_preemption_service", False)
    is_loopback = (config.coordinator or "").startswith(_LOOPBACK_PREFIXES)
    if not config.host_index:  # on a timeout, JAX aborts the process without naming the cause
        log.info("Waiting for the other hosts, with a timeout of `join_seconds`=%d", config.join_seconds)
    local_device_ids = select_local_gpus(os.environ) if config.discover_hosts else None
    try:
        jax.distributed.initialize(
            config.coordinator,
            config.hosts,
            config.host_index,
            local_device_ids,
            cluster_detection_method=None if config.discover_hosts else "deactivate",
            initialization_timeout=config.join_seconds,
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
            coordinator_bind_address=config.coordinator if is_loopback else None,
        )
    except ValueError:
        raise UserError("`discover_hosts` found no cluster; specify `coordinator`, `hosts` and `host_index`") from None
    except RuntimeError as error:
        if "mpi4py" not in str(error):
            raise
        raise UserError("`discover_hosts` requires mpi4py under Open MPI 5 or newer; run pip install mpi4py") from None
    _validate_device_counts()
    _disable_multi_host_gpu_cache()
    # The first collective has a short connection timeout, so run one while the hosts are still synchronized.
    all_gather_integers([0])


def _validate_device_counts() -> None:
    """Raises `UserError` unless all hosts have the same number of devices, which JAX's all-gather requires."""
    device_counts = collections.Counter(device.process_index for device in jax.devices()).values()
    if min(device_counts) != max(device_counts):
        raise UserError(
            f"the hosts have between {min(device_counts)} and {max(device_counts)} devices;"
            " give each the same number, for example by starting one process for each GPU"
        )


def _disable_multi_host_gpu_cache() -> None:
    """Disables JAX's compilation cache if the job has several GPU hosts, so that they all compile every program.

    XLA shards a GPU program's autotuning over the hosts, and each waits up to 24 hours for the others' results. A host
    with a cache hit never sends its results. Hits differ between hosts because only process 0 writes the cache, and
    even in a shared directory because another job can add an entry between two hosts' lookups.
    """
    if is_multi_host() and jax.default_backend() == "gpu":
        jax.config.update("jax_enable_compilation_cache", False)


def _validate_gpu_visibility() -> None:
    """Raises `UserError` if the environment assigns a GPU to this job, but JAX has fallen back to the CPU."""
    gpu_variables = [name for name in _GPU_VARIABLES if os.environ.get(name, "") not in NO_GPU_VALUES]
    if gpu_variables and jax.default_backend() == "cpu" and os.environ.get("JAX_PLATFORMS") != "cpu":
        raise UserError(
            f"{gpu_variables[0]} assigns a GPU to this job, but JAX sees only the CPU; run pip install -e '.[cuda]'"
            " and check the driver, or set JAX_PLATFORMS=cpu to use the CPU"
        )
