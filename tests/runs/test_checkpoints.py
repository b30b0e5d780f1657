"""Retention of checkpoints, and recovery from corrupt checkpoints and from a full disk."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest

import emojax
from emojax.errors import UserError
from emojax.runs.checkpoint_format import CorruptCheckpointError
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.training_progress import TrainingProgress
from tests.support.runs import assert_trees_equal, copy_run, load_model, read_step_metrics, train_with_cached_steps


@pytest.fixture
def workdir(toy_run, tmp_path):
    return copy_run(toy_run, tmp_path)


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def list_checkpoint_directories(workdir):
    return sorted((workdir / "checkpoints").iterdir())


def flip_params_bit(checkpoint_directory):
    largest_path = max(list_files(checkpoint_directory / "params"), key=lambda path: path.stat().st_size)
    content = bytearray(largest_path.read_bytes())
    content[len(content) // 2] ^= 1
    largest_path.write_bytes(content)


def delete_optimizer_state(checkpoint_directory):
    shutil.rmtree(checkpoint_directory / "optimizer")


def truncate_all_files(checkpoint_directory):
    for path in list_files(checkpoint_directory):
        path.write_bytes(b"")


def overwrite_all_files(checkpoint_directory):
    for path in list_files(checkpoint_directory):
        path.write_bytes(b"\xff" * 64)


def delete_data_files(checkpoint_directory):
    for path in (checkpoint_directory / "params").rglob("d/*"):
        path.unlink()


def delete_all_files(checkpoint_directory):
    for path in list_files(checkpoint_directory):
        path.unlink()


def empty_progress(checkpoint_directory):
    (checkpoint_directory / "progress" / "metadata").write_text("{}")


@pytest.fixture
def saved_tree(tmp_path):
    """The parameters and the optimizer state of the checkpoints 1 and 2 in `tmp_path`."""
    tree = {"kernel": np.random.default_rng(0).normal(size=4096).astype(np.float32)}
    with CheckpointStore(tmp_path, writable=True) as checkpoints:
        for step in (1, 2):
            checkpoints.save(TrainingProgress(step=step), tree, tree)
    return tree


@pytest.mark.parametrize(
    "corrupt_checkpoint", [flip_params_bit, overwrite_all_files, delete_data_files, delete_all_files, empty_progress]
)
def test_restore_latest_quarantines_a_checkpoint_with_invalid_content(tmp_path, saved_tree, corrupt_checkpoint):
    corrupt_checkpoint(tmp_path / "checkpoints" / "2")
    assert CheckpointStore(tmp_path, writable=True).restore_latest(saved_tree, saved_tree).progress.step == 1
    assert (tmp_path / "damaged" / "2").is_dir()


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.EIO, errno.ESTALE, errno.EMFILE])
def test_restore_stops_and_quarantines_nothing_if_a_file_cannot_be_read(
    tmp_path, saved_tree, monkeypatch, error_number
):
    unreadable_path = tmp_path / "checkpoints" / "2" / "progress" / "metadata"
    open_file = open

    def open_or_fail(file, *arguments, **options):
        if not isinstance(file, int) and Path(file) == unreadable_path:
            raise OSError(error_number, os.strerror(error_number))
        return open_file(file, *arguments, **options)

    monkeypatch.setattr("builtins.open", open_or_fail)
    checkpoints = CheckpointStore(tmp_path, writable=True)
    with pytest.raises(UserError, match=f"{os.strerror(error_number)}.* may be intact") as error_info:
        checkpoints.restore_latest(saved_tree, saved_tree)
    assert not isinstance(error_info.value, CorruptCheckpointError)
    with pytest.raises(UserError, match="may be intact"):
        checkpoints.restore_best_params(saved_tree)
    assert not (tmp_path / "damaged").exists()


def test_restore_latest_retries_a_read_that_fails_once(tmp_path, saved_tree, monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise ValueError("UNAVAILABLE: Connection reset by peer")

    monkeypatch.setattr(ocp.CheckpointManager, "restore", fail_once)
    assert CheckpointStore(tmp_path, writable=True).restore_latest(saved_tree, saved_tree).progress.step == 2
    assert not (tmp_path / "damaged").exists()


def test_save_retains_the_latest_two_checkpoints_and_the_best_step_of_each(tmp_path):
    tree = {"kernel": np.ones(2, np.float32)}

    def resume_and_save(step, best_step):
        with CheckpointStore(tmp_path, writable=True) as checkpoints:
            if checkpoints.list_steps():
                checkpoints.restore_latest(tree, tree)
            checkpoints.save(TrainingProgress(step=step, best_step=best_step), tree, tree)
        return [int(path.name) for path in list_checkpoint_directories(tmp_path)]

    assert resume_and_save(step=1, best_step=1) == [1]
    assert resume_and_save(step=2, best_step=1) == [1, 2]
    assert resume_and_save(step=3, best_step=1) == [1, 2, 3]
    assert resume_and_save(step=4, best_step=4) == [1, 3, 4]
    assert resume_and_save(step=5, best_step=4) == [4, 5]


@pytest.mark.slow
@pytest.mark.parametrize("corrupt_checkpoint", [flip_params_bit, delete_optimizer_state, truncate_all_files])
def test_train_quarantines_a_corrupt_checkpoint_and_resumes_from_the_previous_one(
    toy_run, workdir, corrupt_checkpoint, caplog
):
    corrupt_checkpoint(workdir / "checkpoints" / "300")
    if corrupt_checkpoint is not delete_optimizer_state:  # inference does not read the optimizer state
        assert load_model(workdir).step == 275

    train_with_cached_steps(workdir, {})
    assert "300" in caplog.text
    assert "Falling back to the previous checkpoint" in caplog.text
    assert (workdir / "damaged" / "300").is_dir()
    assert read_step_metrics(workdir) == read_step_metrics(toy_run.workdir)
    assert_trees_equal(load_model(workdir).params, load_model(toy_run.workdir).params)


def test_train_and_load_raise_and_change_nothing_if_every_checkpoint_is_corrupt(workdir):
    checkpoint_directories = list_checkpoint_directories(workdir)
    for checkpoint_directory in checkpoint_directories:
        flip_params_bit(checkpoint_directory)

    with pytest.raises(UserError, match="no earlier one"):
        train_with_cached_steps(workdir, {})
    with pytest.raises(UserError, match="every checkpoint"):
        emojax.load(workdir)
    assert list_checkpoint_directories(workdir) == checkpoint_directories


@pytest.mark.slow
def test_train_reports_a_full_disk_and_keeps_the_earlier_checkpoints(workdir, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    checkpoint_directories = list_checkpoint_directories(workdir)
    with monkeypatch.context() as patch:
        patch.setattr(ocp.StandardCheckpointHandler, "finalize", raise_disk_full)  # after most files are written
        with pytest.raises(UserError, match=r"cannot save step 325 .* the disk is full"):
            train_with_cached_steps(workdir, {"steps": 400})

    assert list_checkpoint_directories(workdir) == checkpoint_directories
    assert load_model(workdir).step == 300
    assert train_with_cached_steps(workdir, {"steps": 400}).is_finished
