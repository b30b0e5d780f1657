"""Saves and restores a run's Orbax checkpoints, verifying checksums and falling back from corrupt ones.

The state is replicated, so every host restores it independently and only the primary host saves it. No function in
this module waits for another host.
"""

import contextlib
import dataclasses
import errno
import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from emojax.errors import UserError
from emojax.io import gcs
from emojax.io.locking import check_lock_not_lost
from emojax.io.paths import is_gcs_path, resolve_run_path
from emojax.io.storage import move_directory, read_with_retries
from emojax.ops.array_types import PyTree
from emojax.runs.checkpoint_format import (
    OPTIMIZER_ITEM,
    PARAMS_ITEM,
    CorruptCheckpointError,
    create_manager,
    read_checkpoint,
    summarize_error,
    write_checkpoint,
)
from emojax.runs.run_directory import CHECKPOINT_DIRECTORY, QUARANTINE_DIRECTORY
from emojax.runs.training_progress import TrainingProgress
from emojax.runtime.allocator import release_freed_memory

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """The state from which training resumes."""

    progress: TrainingProgress
    params: PyTree
    optimizer_state: PyTree


class InferenceCheckpoint(NamedTuple):
    """The parameters that generate replies."""

    params: PyTree
    step: int  # at which `params` were saved
    latest_progress: TrainingProgress  # of the newest readable checkpoint, which may be later than `step`


@dataclasses.dataclass
class _RetentionPolicy:
    """An Orbax `PreservationPolicy` that keeps two checkpoints and the best step of each.

    Orbax deletes the other steps after each successful save.
    """

    latest: TrainingProgress = dataclasses.field(default_factory=TrainingProgress)  # the fallback for `pending`
    pending: TrainingProgress = dataclasses.field(default_factory=TrainingProgress)  # being saved

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        """Returns whether to keep each of `checkpoints`. The `context` from Orbax is unused."""
        retained_steps = {self.latest.step, self.latest.best_step, self.pending.step, self.pending.best_step}
        return [checkpoint.step in retained_steps for checkpoint in checkpoints]


class CheckpointStore:
    """The checkpoints of one run. Saving retains the latest two, and the best step of each.

    A store that saves must be used as a context manager, whose exit waits for the save in progress.
    """

    def __init__(self, run_path: Path, writable: bool = False) -> None:
        """Opens the checkpoints in the run directory `run_path`. If `writable`, corrupt ones may be quarantined."""
        self._directory = resolve_run_path(run_path) / CHECKPOINT_DIRECTORY
        self._writable = writable
        self._retention_policy = _RetentionPolicy()
        self._manager = read_with_retries(self._directory, self._open_manager)
        self._save_executor = ThreadPoolExecutor(max_workers=1)
        self._pending_save: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save_executor.shutdown()
        self.wait_for_save()

    def list_steps(self) -> list[int]:
        """Returns the steps that have a checkpoint, newest first."""
        return sorted(self._manager.all_steps(), reverse=True)

    def read_progress(self, step: int | None = None) -> TrainingProgress:
        """Returns the progress saved at `step`, by default the latest. Without checkpoints, that of a new run."""
        step = step or max(self.list_steps(), default=0)
        if not step:
            return TrainingProgress()
        progress, _ = read_checkpoint(self._manager, step, {})
        return progress

    def restore_latest(self, abstract_params: PyTree, abstract_optimizer_state: PyTree) -> Checkpoint:
        """Restores the newest intact checkpoint. A writable store quarantines all newer ones.

        Args:
            abstract_params: The shapes and dtypes of the parameters, as from `jax.eval_shape`.
            abstract_optimizer_state: The same for the optimizer state.

        Returns:
            The checkpoint as NumPy arrays.

        Raises:
            CorruptCheckpointError: If every checkpoint is corrupt.
            UserError: If a checkpoint's files cannot be read. Nothing is quarantined then.
            FileNotFoundError: If the run has no checkpoint.
        """
        abstract_trees = {PARAMS_ITEM: abstract_params, OPTIMIZER_ITEM: abstract_optimizer_state}
        steps = self.list_steps()
        corrupt_steps = []
        for step in steps:
            try:
                progress, trees = read_checkpoint(self._manager, step, abstract_trees)
            except CorruptCheckpointError as error:
                if step == steps[-1]:
                    raise CorruptCheckpointError(f"{error}, and there is no earlier one to resume from") from None
                log.warning("Warning: %s. Falling back to the previous checkpoint", error)
                corrupt_steps.append(step)
                continue
            if self._writable:
                for corrupt_step in corrupt_steps:
                    self._quarantine_checkpoint(corrupt_step)
            if progress.best_step not in self.list_steps():
                progress = progress.reset_best_step()
            self._retention_policy.latest = progress
            return Checkpoint(progress, trees[PARAMS_ITEM], trees[OPTIMIZER_ITEM])
        raise FileNotFoundError(f"{self._directory} has no checkpoint")

    def restore_best_params(self, abstract_params: PyTree) -> InferenceCheckpoint | None:
        """Restores the parameters of the latest checkpoint's `inference_step`.

        If those are corrupt, it tries the latest checkpoint's own parameters, and then repeats with the previous one.

        Args:
            abstract_params: The shapes and dtypes of the parameters, as from `jax.eval_shape`.

        Returns:
            The parameters as NumPy arrays, or None if the run has no checkpoint.

        Raises:
            CorruptCheckpointError: If every checkpoint is corrupt.
            UserError: If a checkpoint's files cannot be read.
        """
        corrupt_steps: set[int] = set()
        for step in self.list_steps():
            try:
                progress = self.read_progress(step)
            except CorruptCheckpointError as error:
                log.warning("Warning: %s. Falling back to the previous checkpoint", error)
                continue
            for candidate_step in (progress.inference_step, step):
                if candidate_step in corrupt_steps:
                    continue
                try:
                    _, trees = read_checkpoint(self._manager, candidate_step, {PARAMS_ITEM: abstract_params})
                    return InferenceCheckpoint(trees[PARAMS_ITEM], candidate_step, progress)
                except CorruptCheckpointError as error:
                    log.warning("Warning: %s. Falling back to another checkpoint, if there is one", error)
                    corrupt_steps.add(candidate_step)
        if self.list_steps():
            raise CorruptCheckpointError(f"every checkpoint in {self._directory} is corrupt")
        return None

    def save(self, progress: TrainingProgress, params: PyTree, optimizer_state: PyTree | None = None) -> None:
        """Copies the state to host memory, and starts writing it atomically in a background thread.

        Args:
            progress: The counters to save. `progress.step` names the checkpoint.
            params: The model's parameters.
            optimizer_state: The optimizer's state, or None for a checkpoint that is only used for inference.

        Raises:
            UserError: If the previous save failed.
        """
        self.wait_for_save()
        release_freed_memory()
        trees = {PARAMS_ITEM: params}
        if optimizer_state is not None:
            trees[OPTIMIZER_ITEM] = optimizer_state
        self._pending_save = self._save_executor.submit(self._write_checkpoint, progress, jax.tree.map(np.array, trees))

    def wait_for_save(self, block: bool = True) -> None:
        """Raises the error of the latest save, if it failed. Unless `block`, an unfinished save is not awaited."""
        if self._pending_save is not None and (block or self._pending_save.done()):
            self._pending_save.result()

    def _write_checkpoint(self, progress: TrainingProgress, trees: Mapping[str, PyTree]) -> None:
        self._retention_policy.pending = progress
        is_retry = False

        def attempt_save() -> None:
            nonlocal is_retry
            check_lock_not_lost(self._directory.parent)
            if is_retry:
                self._manager = self._open_manager()
                if progress.step in self.list_steps():  # only deleting old steps failed, which the next save repeats
                    return
            is_retry = True
            self._directory.mkdir(parents=True, exist_ok=True)
            self._remove_temporary_directories()
            write_checkpoint(self._manager, progress, trees)

        try:
            gcs.retry_transient_errors(self._directory, attempt_save)
        except UserError:
            raise
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            if not is_gcs_path(self._directory):  # frees disk space; in GCS, the next save removes them
                with contextlib.suppress(OSError):
                    self._remove_temporary_directories()
            reason = "the disk is full" if os.strerror(errno.ENOSPC) in str(error) else summarize_error(error)
            raise UserError(
                f"cannot save step {progress.step} in {self._directory}: {reason}. Earlier checkpoints are intact,"
                " and the same command resumes from the latest"
            ) from None
        self._retention_policy.latest = progress

    def _remove_temporary_directories(self) -> None:
        """Removes what killed or failed saves have left. Orbax's `cleanup_tmp_directories` runs only at startup."""
        for temporary_path in ocp.utils.tmp_checkpoints(self._directory):
            epath.Path(temporary_path.get()).rmtree()

    def _quarantine_checkpoint(self, step: int) -> None:
        move_directory(self._directory / str(step), self._directory.parent / QUARANTINE_DIRECTORY / str(step))
        self._manager = read_with_retries(self._directory, self._open_manager)

    def _open_manager(self) -> ocp.CheckpointManager:
        """Returns a manager that lists the checkpoints that exist now."""
        if is_gcs_path(self._directory):
            gcs.clear_listing_cache()
        return create_manager(self._directory, self._retention_policy)
