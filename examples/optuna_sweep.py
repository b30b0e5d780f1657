"""Tunes the learning rate and the dropout rate with Optuna, which prunes poor trials. It needs `pip install optuna`.

python examples/optuna_sweep.py DIRECTORY [TRIAL_COUNT [CONFIG_FILE]]

CONFIG_FILE holds the settings that all trials share. Run the command again to add trials to the study in DIRECTORY.
"""

import sys
from pathlib import Path
from typing import Any

import optuna

import emojax


def run_trial(trial: optuna.Trial, directory: Path, config_path: str | None) -> float:
    """Trains one run in `directory`, and returns the validation loss of its best checkpoint."""
    valid_losses: dict[int, float] = {}

    def report_validation(record: dict[str, Any]) -> None:
        if "valid_loss" in record:
            valid_losses[record["step"]] = record["valid_loss"]
            trial.report(record["valid_loss"], record["step"])
            if trial.should_prune():
                raise optuna.TrialPruned

    responder = emojax.fit(
        directory / f"trial-{trial.number}",
        config=config_path,
        callback=report_validation,
        learning_rate=trial.suggest_float("learning_rate", 1e-3, 3e-2, log=True),
        dropout=trial.suggest_float("dropout", 0.0, 0.3, step=0.1),
    )
    return valid_losses[responder.model.step]


def main(directory_name: str, trial_count: str = "20", config_path: str | None = None) -> None:
    """Runs `trial_count` more trials, and prints the best one."""
    directory = Path(directory_name)
    directory.mkdir(parents=True, exist_ok=True)
    study = optuna.create_study(
        study_name="emojax",
        storage=f"sqlite:///{directory / 'study.db'}",
        load_if_exists=True,
        direction="minimize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
    )
    study.optimize(lambda trial: run_trial(trial, directory, config_path), n_trials=int(trial_count))
    best_workdir = directory / f"trial-{study.best_trial.number}"
    print(f"{best_workdir}: validation loss {study.best_value:.3f} with {study.best_params}")


if __name__ == "__main__":
    main(*sys.argv[1:])
