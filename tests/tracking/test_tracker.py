"""What all trackers share: a missing or failing client, the environment, and the choice of a host and of a run."""

import dataclasses
import os
import sys
from unittest import mock

import pytest

from emojax.errors import UserError
from emojax.runs.run_directory import RunDirectory
from emojax.tracking import tracker
from emojax.tracking.scores import log_scores
from emojax.training import metric_writer
from emojax.training.metric_writer import open_training_tracker
from emojax.training.run_setup import train


@pytest.fixture
def run(workdir):
    saved_run = RunDirectory.read(workdir)
    return dataclasses.replace(saved_run, settings=dataclasses.replace(saved_run.settings, tracker="wandb"))


@pytest.fixture
def tracker_class(monkeypatch):
    """A mock in place of the tracker's class."""
    mock_class = mock.Mock(**{"return_value.identifiers": {"id": "first"}})
    monkeypatch.setattr(tracker, "import_tracker_class", lambda _: mock_class)
    return mock_class


def open_and_close(run, start_step):
    with open_training_tracker(run, start_step):
        pass


def test_missing_client_is_reported_before_the_directory_is_created(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "emojax.tracking.mlflow_tracker", raising=False)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r"requires mlflow; install it with pip install -e '\.\[mlflow\]'"):
        train(tmp_path / "run", {"tracker": "mlflow"})
    assert not (tmp_path / "run").exists()


def test_only_a_run_with_a_checkpoint_resumes_its_tracker_run(run, tracker_class):
    for start_step in (0, 300, 0):
        open_and_close(run, start_step)
    assert [call.args[1] for call in tracker_class.call_args_list] == [{}, {"id": "first"}, {}]
    tracker_class.return_value.log_metrics.assert_not_called()


def test_other_hosts_do_not_open_the_tracker(run, tracker_class, monkeypatch):
    monkeypatch.setattr(metric_writer, "is_primary_host", lambda: False)
    open_and_close(run, 300)
    tracker_class.assert_not_called()


@pytest.mark.usefixtures("tracker_class")
def test_error_reporting_is_off_while_a_tracker_is_open_unless_the_user_enables_it(run, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    with tracker.open_tracker(run, {}):
        assert os.environ["WANDB_ERROR_REPORTING"] == "false"
    assert "WANDB_ERROR_REPORTING" not in os.environ

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    with tracker.open_tracker(run, {}):
        assert os.environ["WANDB_ERROR_REPORTING"] == "true"


def test_failure_to_open_is_an_error_for_training_and_a_warning_for_scores(run, tracker_class, caplog):
    open_and_close(run, 300)
    tracker_class.side_effect = ConnectionError("refused")
    with pytest.raises(UserError, match=r"cannot log to wandb: refused.*delete .*trackers\.json.*`tracker`=none"):
        open_and_close(run, 300)
    log_scores(run, {"test/paper/ppl": 2.0}, 300)
    assert "not logged: cannot log to wandb: refused" in caplog.text


def test_failure_to_close_does_not_replace_the_error_of_training(run, tracker_class, caplog):
    tracker_class.return_value.close.side_effect = ConnectionError("refused")
    with pytest.raises(KeyError), tracker.open_tracker(run, {}):
        raise KeyError
    tracker_class.return_value.close.assert_called_once_with(True)
    assert "wandb may not have received all values: refused" in caplog.text
