"""Training and scoring with `tracker`=mlflow, read back from a local SQLite store."""

import pytest

import emojax
from tests.support.processes import read_metrics
from tests.support.runs import train_with_cached_steps

pytestmark = pytest.mark.slow


@pytest.fixture
def mlflow():
    return pytest.importorskip("mlflow")


def read_history(client, run_id, name):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run_id, name))


def test_resumed_training_and_scoring_continue_one_run(mlflow, workdir):
    train_with_cached_steps(workdir, {"tracker": "mlflow", "steps": 310})
    train_with_cached_steps(workdir, {"steps": 325})
    scores = emojax.score(workdir, replies=8, samples=1)

    client = mlflow.MlflowClient()
    (run,) = client.search_runs(["0"])
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert (run.data.params["batch_size"], run.data.params["steps"], run.data.tags["steps"]) == ("16", "310", "325")
    for name in ("loss", "valid_loss"):
        expected = [(record["step"], record[name]) for record in read_metrics(workdir) if name in record]
        assert read_history(client, run.info.run_id, name) == expected
    expected_scores = [(scores["signature"]["step"], scores["ppl"])]
    assert read_history(client, run.info.run_id, "test/paper/ppl") == expected_scores


def test_failed_upload_is_repeated_and_the_run_of_the_caller_stays_active(mlflow, monkeypatch):
    from emojax.tracking.mlflow_tracker import MlflowTracker

    def reject_upload(*_, **__):
        raise ConnectionError

    with mlflow.start_run() as parent_run:
        tracker = MlflowTracker("child", {})
        with monkeypatch.context() as patch:
            patch.setattr(mlflow.MlflowClient, "log_batch", reject_upload)
            tracker.log_metrics({"loss": 3.0}, 10)
            tracker._upload_thread.submit(lambda: None).result()
        tracker.log_metrics({"loss": 2.0}, 20)
        tracker.close(has_failed=True)
        assert mlflow.active_run() is parent_run

    client = mlflow.MlflowClient()
    assert read_history(client, tracker.identifiers["id"], "loss") == [(10, 3.0), (20, 2.0)]
    assert client.get_run(tracker.identifiers["id"]).info.status == "FAILED"
