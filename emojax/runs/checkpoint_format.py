"""Writes and reads one Orbax checkpoint, and distinguishes a corrupt checkpoint from a failure to read it."""

import dataclasses
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from emojax.errors import UserError
from emojax.io import gcs
from emojax.io.paths import parse_run_path
from emojax.io.storage import copy_to_local_directory
from emojax.ops.array_types import PyTree
from emojax.runs.run_directory import SETTINGS_FILE, VOCABULARY_FILE
from emojax.runs.training_progress import TrainingProgress

# The subdirectories of a checkpoint.
PARAMS_ITEM = "params"
OPTIMIZER_ITEM = "optimizer"
PROGRESS_ITEM = "progress"

_MAX_ERROR_SUMMARY_LENGTH = 200
_ENVIRONMENT_STATUS_CODES = ("RESOURCE_EXHAUSTED", "PERMISSION_DENIED", "UNAVAILABLE", "DEADLINE_EXCEEDED")
"""The codes of TensorStore's errors that say nothing about a file's content. It raises them all as `ValueError`."""

type _Content = tuple[TrainingProgress, dict[str, PyTree]]


class CorruptCheckpointError(UserError):
    """A checkpoint is missing, or all of its files can be read, but they are invalid or fail the checksum."""


def create_manager(directory: Path, preservation_policy: object = None) -> ocp.CheckpointManager:
    """Returns a synchronous manager of `directory`, with `preservation_policy`, whose barriers include only this host.

    `CheckpointStore` runs it in a thread. With Orbax's asynchronous mode, the training loop would have to compute the
    checksums itself, and polling for a failed save would clear the error that stops old steps from being deleted.
    """
    host_index = jax.process_index()
    single_host_options = ocp.options.MultiprocessingOptions(
        primary_host=host_index, active_processes={host_index}, barrier_sync_key_prefix=f"host{host_index}"
    )
    options = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,
        multiprocessing_options=single_host_options,
        preservation_policy=preservation_policy,
        save_root_metadata=False,
    )
    return ocp.CheckpointManager(directory, options=options)


def write_checkpoint(manager: ocp.CheckpointManager, progress: TrainingProgress, trees: Mapping[str, PyTree]) -> None:
    """Saves `progress` and the items `trees`, with their checksums, as the step `progress.step` of `manager`."""
    checksums = {name: _compute_checksum(tree) for name, tree in trees.items()}
    items = {PROGRESS_ITEM: ocp.args.JsonSave(dataclasses.replace(progress, checksums=checksums).to_json())}
    items |= {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
    manager.save(progress.step, args=ocp.args.Composite(**items), force=True)


def read_checkpoint(manager: ocp.CheckpointManager, step: int, abstract_trees: Mapping[str, PyTree]) -> _Content:
    """Reads a checkpoint, and verifies its checksums.

    Orbax and TensorStore report invalid content and failed I/O with the same exception types. So after any failure,
    the files are copied to a temporary directory with plain I/O, and only a failure to restore the complete copy
    proves corruption.

    Args:
        manager: The manager of the run's checkpoints.
        step: The checkpoint's step.
        abstract_trees: The shapes and dtypes of the items to read, by name.

    Returns:
        The progress, and the items as NumPy arrays.

    Raises:
        CorruptCheckpointError: If the checkpoint is missing or corrupt.
        UserError: If its files cannot be read, or its arrays do not have the shapes of `abstract_trees`.
    """
    checkpoint_path = parse_run_path(manager.directory) / str(step)
    if step not in manager.all_steps():
        raise CorruptCheckpointError(f"the checkpoint {checkpoint_path} is missing")
    try:
        progress, trees = _restore_items(manager, step, abstract_trees)
    except MemoryError:
        raise
    except Exception:
        progress, trees = _restore_from_local_copy(checkpoint_path, step, abstract_trees)
    _validate_shapes(trees, abstract_trees, checkpoint_path)
    return progress, trees


def summarize_error(error: BaseException) -> str:
    """Returns the start of the first line of the message of `error`, or its type if it has no message."""
    lines = str(error).strip().splitlines()
    return lines[0][:_MAX_ERROR_SUMMARY_LENGTH] if lines else type(error).__name__


def _restore_items(manager: ocp.CheckpointManager, step: int, abstract_trees: Mapping[str, PyTree]) -> _Content:
    templates = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), abstract_trees)
    items = {name: ocp.args.StandardRestore(template) for name, template in templates.items()}
    items[PROGRESS_ITEM] = ocp.args.JsonRestore()
    trees = dict(manager.restore(step, args=ocp.args.Composite(**items)))
    progress = TrainingProgress.from_json(trees.pop(PROGRESS_ITEM))
    if progress.step != step:
        raise ValueError(f"its {PROGRESS_ITEM} item has the step {progress.step}")
    for name, tree in trees.items():
        if name in progress.checksums and progress.checksums[name] != _compute_checksum(tree):
            raise ValueError(f"its {name} item fails the checksum")
    return progress, trees


def _restore_from_local_copy(checkpoint_path: Path, step: int, abstract_trees: Mapping[str, PyTree]) -> _Content:
    with tempfile.TemporaryDirectory(prefix="emojax-") as directory_name:
        copy_path = Path(directory_name, str(step))
        try:
            gcs.retry_transient_errors(checkpoint_path, lambda: copy_to_local_directory(checkpoint_path, copy_path))
        except Exception as error:
            raise _make_read_error(checkpoint_path, error) from None
        try:
            return _restore_items(create_manager(copy_path.parent), step, abstract_trees)
        except Exception as error:
            if _is_environment_error(error):
                raise _make_read_error(checkpoint_path, error) from None
            reason = summarize_error(error).replace(str(copy_path), str(checkpoint_path))
            raise CorruptCheckpointError(f"the checkpoint {checkpoint_path} is corrupt ({reason})") from None


def _is_environment_error(error: BaseException) -> bool:
    """Returns whether `error` or any of its causes reports a lack of resources or permissions, or failed I/O."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
        return True
    if any(code in str(error) for code in _ENVIRONMENT_STATUS_CODES):
        return True
    return error.__cause__ is not None and _is_environment_error(error.__cause__)


def _make_read_error(checkpoint_path: Path, error: Exception) -> UserError:
    return UserError(
        f"cannot read the checkpoint {checkpoint_path} ({summarize_error(error)}). It may be intact, and has not been"
        " changed; correct the cause, and run the command again"
    )


def _validate_shapes(trees: Mapping[str, PyTree], abstract_trees: Mapping[str, PyTree], checkpoint_path: Path) -> None:
    """Compares the shapes, which Orbax does not do for NumPy arrays."""
    leaves = jax.tree.leaves_with_path(trees)
    for (key_path, leaf), abstract_leaf in zip(leaves, jax.tree.leaves(abstract_trees), strict=True):
        if leaf.shape != abstract_leaf.shape:
            name = jax.tree_util.keystr(key_path, simple=True, separator="/")
            raise UserError(
                f"{name} has the shape {leaf.shape} in {checkpoint_path}, but {VOCABULARY_FILE} and {SETTINGS_FILE}"
                f" require {abstract_leaf.shape}; if either has been edited, restore it"
            )


def _compute_checksum(tree: PyTree) -> int:
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum
