"""The content of metrics.jsonl and of the TensorBoard event files."""

import json

from tensorboardX.proto import event_pb2, plugin_hparams_pb2

from emojax.runs.settings import Settings
from emojax.training.metric_files import open_metric_files
from tests.support.events import read_events, read_points


def test_flush_writes_every_point_of_each_invocation_to_its_own_event_file(tmp_path):
    for start_step in (0, 10):
        with open_metric_files(tmp_path, Settings(), start_step) as files:
            files.append_record({"step": start_step + 10, "phase": "main", "loss": 2, "kl": None, "valid_loss": 0.5})
            files.flush()

    event_paths = sorted((tmp_path / "tensorboard").iterdir())
    for start_step, event_path in zip((0, 10), event_paths, strict=True):
        events = list(read_events(event_path))
        assert read_points(event_path) == [(start_step + 10, "loss", 2), (start_step + 10, "valid_loss", 0.5)]
        purge_steps = [event.step for event in events if event.session_log.status == event_pb2.SessionLog.START]
        assert purge_steps == [start_step + 1]


def test_event_file_has_the_settings_as_hyperparameters(tmp_path):
    with open_metric_files(tmp_path, Settings(seed=7, data=("a.csv", "b.csv")), start_step=0) as files:
        files.flush()

    (event_path,) = (tmp_path / "tensorboard").iterdir()
    (summary,) = (value for event in read_events(event_path) for value in event.summary.value)
    assert summary.tag == "_hparams_/session_start_info"
    values = plugin_hparams_pb2.HParamsPluginData.FromString(summary.metadata.plugin_data.content).session_start_info
    assert values.hparams["seed"].number_value == 7
    assert values.hparams["tidy"].bool_value is True
    assert values.hparams["data"].string_value == '["a.csv", "b.csv"]'


def test_open_metric_files_discards_later_and_corrupt_records(tmp_path):
    metrics_path = tmp_path / "metrics.jsonl"
    metrics_path.write_bytes(b'{"step": 1}\n\0\0\0ep": 2}\n{"step": 3}\n{"step": 4}\n{"step"')
    with open_metric_files(tmp_path, Settings(), start_step=3):
        assert [json.loads(line)["step"] for line in metrics_path.read_text().splitlines()] == [1, 3]
