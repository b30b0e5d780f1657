"""Selects the GPUs of a process that Slurm or Open MPI has started.

JAX selects the one GPU whose index is the process's rank on its node. That GPU does not exist if the launcher shows
each process only its own GPU, and the other GPUs stay idle if a node has more GPUs than processes.
"""

import logging
import re
from collections.abc import Mapping
from typing import NamedTuple

from emojax.errors import UserError

log = logging.getLogger(__name__)

NO_GPU_VALUES = ("", "-1", "NoDevFiles")
"""The values of a GPU list, such as `CUDA_VISIBLE_DEVICES`, that name no GPU."""

_VISIBLE_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_TASK_COUNT_PATTERN = re.compile(r"(\d+)(?:\(x(\d+)\))?")
"""Matches COUNT or COUNT(xNODES) in Slurm's list of the tasks on each node, such as "4(x2),3"."""
_GPUS_PER_TASK_PATTERNS = {
    "SLURM_TRES_PER_TASK": re.compile(r"gres[/:]gpu(?::[^,=]+)?[:=](\d+)(?:,|$)"),  # as in "cpu=8,gres/gpu:a100=2"
    "SLURM_GPUS_PER_TASK": re.compile(r"(?:^|:)(\d+)$"),  # as in "a100:2"
}


class _NodeLayout(NamedTuple):
    """The job's processes on this node."""

    local_rank: int  # the index of this process among them
    process_count: int
    gpus_per_process: int | None = None  # the number of GPUs that the job requests for each, if it does


def select_local_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Returns the `local_device_ids` for `jax.distributed.initialize`.

    Args:
        environment: The environment variables of this process.

    Returns:
        Indices into the visible GPUs, an empty list for all of them, or None to leave the choice to JAX.

    Raises:
        UserError: If the process sees several GPUs, but fewer than its node has processes.
    """
    layout = _read_node_layout(environment)
    if layout is None or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if layout.process_count == 1:
        return []
    gpu_count = _count_visible_gpus(environment)
    if gpu_count == 0:
        return None
    if gpu_count in (1, layout.gpus_per_process):  # the launcher has hidden the GPUs of the other processes
        return []

    gpus_per_process, idle_gpu_count = divmod(gpu_count, layout.process_count)
    if gpus_per_process == 0:
        raise UserError(
            f"this process sees {gpu_count} GPUs, but its node has {layout.process_count} processes; start one process"
            " for each GPU with srun --gpu-bind=none, or set JAX_LOCAL_DEVICE_IDS for each process"
        )
    if idle_gpu_count and layout.local_rank == 0:
        log.warning("%d of this node's %d GPUs are idle; start one process for each GPU", idle_gpu_count, gpu_count)
    first_index = layout.local_rank * gpus_per_process
    return list(range(first_index, first_index + gpus_per_process))


def _read_node_layout(environment: Mapping[str, str]) -> _NodeLayout | None:
    """Returns the layout that the launcher describes, or None if neither Open MPI nor `srun` started this process."""
    # Open MPI comes first, as in JAX: under `mpirun` in a Slurm job, Slurm's variables describe Open MPI's daemons.
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        return _NodeLayout(
            local_rank=int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]),
            process_count=int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"]),
        )
    if not {"SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID"} <= environment.keys():
        return None
    task_counts = [
        int(task_count)
        for task_count, node_count in _TASK_COUNT_PATTERN.findall(environment["SLURM_STEP_TASKS_PER_NODE"])
        for _ in range(int(node_count or 1))
    ]
    return _NodeLayout(
        local_rank=int(environment["SLURM_LOCALID"]),
        process_count=task_counts[int(environment["SLURM_NODEID"])],
        gpus_per_process=_read_gpus_per_task(environment),
    )


def _read_gpus_per_task(environment: Mapping[str, str]) -> int | None:
    """Returns the value of Slurm's `--gpus-per-task`, or None if the job does not set it."""
    for name, pattern in _GPUS_PER_TASK_PATTERNS.items():
        if match := pattern.search(environment.get(name, "")):
            return int(match[1])
    return None


def _count_visible_gpus(environment: Mapping[str, str]) -> int:
    """Returns the number of GPUs that the environment lists for this process, which is 0 if it has no such list."""
    for name in _VISIBLE_GPU_VARIABLES:
        if environment.get(name, "") not in NO_GPU_VALUES:
            return len(environment[name].split(","))
    return 0
