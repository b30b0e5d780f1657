"""Offline trackers, without telemetry or error reporting."""

import os

import pytest

from tests.support.runs import copy_run


@pytest.fixture(autouse=True)
def offline_environment(monkeypatch, tmp_path):
    """Replaces the user's tracker configuration with one that writes only into `tmp_path`."""
    for name in list(os.environ):
        if name.startswith(("WANDB_", "MLFLOW_")):
            monkeypatch.delenv(name)
    for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_X_DISABLE_STATS", "true")
    monkeypatch.setenv("WANDB_X_DISABLE_MACHINE_INFO", "true")  # no probe of the hardware or its cloud provider
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")


@pytest.fixture
def workdir(toy_run, tmp_path):
    """A copy of the toy run, which has finished at step 300 without a tracker."""
    return copy_run(toy_run, tmp_path)
