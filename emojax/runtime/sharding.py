"""Data parallelism: the parameters are replicated on every device, and each batch is sharded by rows."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from emojax.ops.array_types import PyTree

BATCH_AXIS = "batch"
REPLICATED_SPEC = PartitionSpec()
BATCH_SHARDED_SPEC = PartitionSpec(BATCH_AXIS)


def make_mesh(all_devices: bool = True) -> Mesh:
    """Returns a mesh whose only axis is `BATCH_AXIS`.

    Args:
        all_devices: Whether to use all devices of all hosts, ordered by host, or only this host's default device.
    """
    if all_devices:
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
    else:
        devices = list(jax.device_put(0).devices())  # follows `jax.default_device`
    return Mesh(np.array(devices), (BATCH_AXIS,))


def get_replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that replicates an array on every device of `mesh`."""
    return NamedSharding(mesh, REPLICATED_SPEC)


def replicate_tree(tree: PyTree, mesh: Mesh) -> PyTree:
    """Returns `tree` replicated on every device of `mesh`. All hosts must pass equal values."""
    sharding = get_replicated_sharding(mesh)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.make_array_from_process_local_data(sharding, jax.device_get(tree))


def get_local_rows(rows: np.ndarray, mesh: Mesh) -> np.ndarray:
    """Returns those `rows` that belong to this host's devices. `len(rows)` must be a multiple of `mesh.size`."""
    local_device_mask = [device.process_index == jax.process_index() for device in mesh.devices]
    row_shape = rows.shape[1:]
    rows_by_device = rows.reshape(mesh.size, -1, *row_shape)
    return rows_by_device[local_device_mask].reshape(-1, *row_shape)


def shard_batch(tree: PyTree, mesh: Mesh) -> PyTree:
    """Returns the global batch, sharded over `mesh`, of which `tree` holds this host's `get_local_rows`."""
    if mesh.size == 1:
        return tree
    return jax.make_array_from_process_local_data(NamedSharding(mesh, BATCH_SHARDED_SPEC), tree)


def gather_to_host(tree: PyTree, mesh: Mesh) -> PyTree:
    """Returns all rows of `tree`, which is sharded over `mesh`, as NumPy arrays on every host."""
    if mesh.is_multi_process:
        return multihost_utils.process_allgather(tree, tiled=True)
    return jax.device_get(tree)


def shard_map_over_batch(
    function: Callable[..., PyTree], mesh: Mesh, input_specs: Sequence[PartitionSpec], output_spec: PartitionSpec
) -> Callable[..., PyTree]:
    """Wraps `function` so that each device runs it on its own shard of the batch.

    Args:
        function: The per-device computation. It must do any reduction over `BATCH_AXIS` explicitly.
        mesh: From `make_mesh`.
        input_specs: `REPLICATED_SPEC` or `BATCH_SHARDED_SPEC` for each argument of `function`.
        output_spec: The same for its result.

    Returns:
        The function of global arrays.
    """
    # With `check_vma`, JAX would all-reduce the parameters' gradients wherever they arise, even inside time loops.
    return jax.shard_map(function, mesh=mesh, in_specs=tuple(input_specs), out_specs=output_spec, check_vma=False)
