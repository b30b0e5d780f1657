"""The sweep of examples/optuna_sweep.py."""

import runpy

import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import read_metrics
from tests.support.runs import reuse_traced_steps

optuna = pytest.importorskip("optuna")

pytestmark = pytest.mark.slow


def test_sweep_completes_a_good_trial_and_prunes_a_poor_one(toy_run, tmp_path, capsys, monkeypatch):
    study = optuna.create_study(study_name="emojax", storage=f"sqlite:///{tmp_path / 'study.db'}")
    for learning_rate in (0.01, 0.001):
        study.enqueue_trial({"learning_rate": learning_rate, "dropout": 0.1})
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
    monkeypatch.setattr(optuna.pruners, "MedianPruner", lambda **_: pruner)

    example = runpy.run_path(str(REPOSITORY_ROOT / "examples" / "optuna_sweep.py"))
    with reuse_traced_steps():
        example["main"](str(tmp_path), "2", str(toy_run.workdir / "settings.json"))

    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert read_metrics(tmp_path / "trial-1")[-1]["step"] == 25
    # The first trial repeats the toy run, whose KL weight is 1 at its last two validations.
    expected_loss = min(
        record["valid_loss"] for record in read_metrics(toy_run.workdir) if record["step"] in (275, 300)
    )
    assert study.best_value == expected_loss
    assert capsys.readouterr().out.startswith(f"{tmp_path / 'trial-0'}: validation loss")
