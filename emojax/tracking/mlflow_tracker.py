"""The `Tracker` of MLflow."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag


class MlflowTracker:
    """An MLflow run, nested in any active run of the caller. The client's own configuration selects the experiment.

    A thread uploads the metrics, and repeats a failed upload with the next one. MLflow's asynchronous mode would
    discard it, and has one queue for all runs, which the end of any of them shuts down.
    """

    def __init__(self, run_name: str, identifiers: Mapping[str, str]) -> None:
        self._client = mlflow.MlflowClient()
        self._run = mlflow.start_run(identifiers.get("id"), run_name=None if identifiers else run_name, nested=True)
        self._unsent_metrics: list[Metric] = []
        self._upload_thread = ThreadPoolExecutor(max_workers=1)
        self.identifiers = {"id": self._run.info.run_id}

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """Records `settings` as parameters. Those are immutable, so a setting that has changed becomes a tag."""
        params = []
        tags = []
        for name, value in settings.items():
            if name not in self._run.data.params:
                params.append(Param(name, str(value)))
            elif str(value) != self._run.data.tags.get(name, self._run.data.params[name]):
                tags.append(RunTag(name, str(value)))
        self._client.log_batch(self._run.info.run_id, params=params, tags=tags, synchronous=True)

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        """Queues `values` for upload."""
        timestamp_milliseconds = round(1000 * time.time())
        self._unsent_metrics.extend([Metric(name, values[name], timestamp_milliseconds, step) for name in values])
        self._upload_thread.submit(self._upload_metrics)

    def close(self, has_failed: bool) -> None:
        """Uploads the remaining metrics, and marks the run as finished or failed."""
        self._upload_thread.shutdown(cancel_futures=True)
        try:
            self._upload_metrics()
        finally:
            mlflow.end_run("FAILED" if has_failed else "FINISHED")

    def _upload_metrics(self) -> None:
        metrics = self._unsent_metrics.copy()  # `log_metrics` appends during the request
        if metrics:
            self._client.log_batch(self._run.info.run_id, metrics, synchronous=True)
            del self._unsent_metrics[: len(metrics)]


TRACKER_CLASS = MlflowTracker
