"""The training loop: pausing, periodic saves, early stopping and non-finite steps."""

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from emojax.errors import UserError
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.training_progress import TrainingProgress
from emojax.training.input_pipeline import InputPipeline
from emojax.training.loop import Trainer
from tests.support.processes import read_metrics
from tests.support.runs import (
    assert_trees_equal,
    copy_run,
    load_model,
    read_run_settings,
    read_step_metrics,
    train_with_cached_steps,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def workdir(toy_run, tmp_path):
    """A copy of the toy run, which has finished at step 300."""
    return copy_run(toy_run, tmp_path)


def inject_nan_kl_weight(monkeypatch, steps):
    build_step_parameters = InputPipeline._build_step_parameters

    def build_with_nan(self, step):
        step_parameters = build_step_parameters(self, step)
        return step_parameters._replace(kl_weight=np.float32(np.nan)) if step in steps else step_parameters

    monkeypatch.setattr(InputPipeline, "_build_step_parameters", build_with_nan)


def restore_params(workdir, step):
    return ocp.StandardCheckpointer().restore(workdir / "checkpoints" / str(step) / "params")


def test_resumed_run_equals_an_uninterrupted_run_in_another_process(toy_run, tmp_path):
    assert not train_with_cached_steps(tmp_path, read_run_settings(toy_run), stop_after=170).is_finished
    with (tmp_path / "metrics.jsonl").open("a") as file:  # a killed process leaves later and incomplete records
        file.write('{"step": 181, "loss": 0}\n{"step": 19')

    assert train_with_cached_steps(tmp_path, {}).is_finished
    assert read_step_metrics(tmp_path) == read_step_metrics(toy_run.workdir)
    assert_trees_equal(load_model(tmp_path).params, load_model(toy_run.workdir).params)


def test_train_saves_every_step_when_save_seconds_is_zero(workdir):
    train_with_cached_steps(workdir, {"steps": 303, "save_seconds": 0})
    assert {303, 302} <= set(CheckpointStore(workdir).list_steps())
    assert "save_seconds" in read_metrics(workdir)[-1]


def test_train_stops_early_after_patience_validations_without_improvement(workdir, monkeypatch):
    validation_losses = iter([-1, 5, -2, 5, 5, 5])  # at steps 325, 350, ..., 450
    monkeypatch.setattr(Trainer, "_compute_validation_metrics", lambda *_: {"loss": next(validation_losses)})
    assert train_with_cached_steps(workdir, {"steps": 1000}).is_finished

    progress = CheckpointStore(workdir).read_progress()
    assert progress.step == 450
    assert progress.best_step == 375
    assert load_model(workdir).step == 375


def test_train_raises_without_saving_when_the_parameters_diverge(toy_run, tmp_path):
    with pytest.raises(UserError, match="no longer finite"):
        train_with_cached_steps(tmp_path, read_run_settings(toy_run) | {"learning_rate": 1e9, "pretrain_steps": 0})
    assert CheckpointStore(tmp_path).read_progress() == TrainingProgress()


def test_train_skips_and_counts_non_finite_steps(workdir, monkeypatch):
    inject_nan_kl_weight(monkeypatch, {301, 302, 305})
    train_with_cached_steps(workdir, {"steps": 310}, stop_after=2)
    assert_trees_equal(restore_params(workdir, 302), restore_params(workdir, 300))

    train_with_cached_steps(workdir, {})
    metrics = read_step_metrics(workdir)
    assert metrics[302]["loss"] is None
    assert metrics[310]["skipped"] == 3
    assert metrics[310]["loss"] < 0.1
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(restore_params(workdir, 310)))


def test_train_raises_without_saving_after_many_consecutive_non_finite_steps(workdir, monkeypatch):
    inject_nan_kl_weight(monkeypatch, range(305, 400))
    with pytest.raises(UserError, match="no longer finite by step 320"):
        train_with_cached_steps(workdir, {"steps": 400})
    assert max(CheckpointStore(workdir).list_steps()) == 300
