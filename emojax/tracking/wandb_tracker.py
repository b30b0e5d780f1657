"""The `Tracker` of Weights & Biases."""

from collections.abc import Mapping
from typing import Any

# The client's ./wandb directory is an importable namespace package, so only a submodule shows that it is installed.
import wandb.sdk

_STEP_METRIC = "step"


class WandbTracker:
    """A W&B run. The client's own configuration selects the server, the mode, and the project of a new run."""

    def __init__(self, run_name: str, identifiers: Mapping[str, str]) -> None:
        self._run = wandb.init(
            id=identifiers.get("id"),
            entity=identifiers.get("entity"),
            project=identifiers.get("project"),
            name=None if identifiers else run_name,
            resume="allow",
            reinit="create_new",  # leaves any run of the caller open
            # The console output and a notebook's cells contain text of the data.
            settings=wandb.Settings(console="off", save_code=False),
        )
        # W&B drops values whose own step is lower than the latest, as after a crash or for the best checkpoint.
        self._run.define_metric("*", step_metric=_STEP_METRIC)
        run_identifiers = {"id": self._run.id, "entity": self._run.entity, "project": self._run.project}
        self.identifiers = {name: value for name, value in run_identifiers.items() if value}

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """Records `settings` as the run's config."""
        self._run.config.update(dict(settings), allow_val_change=True)

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        """Queues `values` for upload, with `step` as their x-axis."""
        self._run.log({**values, _STEP_METRIC: step})

    def close(self, has_failed: bool) -> None:
        """Waits for the upload, and marks the run as finished or failed."""
        self._run.finish(exit_code=int(has_failed))


TRACKER_CLASS = WandbTracker
