"""The file format of saved scores."""

import json

import numpy as np
import pytest

from emojax.errors import UserError
from emojax.evaluation.report import EvaluationReport
from emojax.metrics.bootstrap import Estimate, bootstrap_statistics, make_mean_statistic
from tests.support.paths import REPOSITORY_ROOT

RESULTS_DIRECTORY = REPOSITORY_ROOT / "experiments" / "results"
# The experiments append these keys to each saved report.
EXPERIMENT_KEYS = ("curve", "case", "read", "attention", "usable_share", "training", "samples", "vectors")


@pytest.mark.parametrize("file_name", ["topical_chat/me_vrpg.0.json", "keywords_lccc/e_scba.0.json"])
def test_read_and_to_json_round_trip_recorded_scores(file_name):
    path = RESULTS_DIRECTORY / file_name
    expected = {key: value for key, value in json.loads(path.read_text()).items() if key not in EXPERIMENT_KEYS}
    actual = EvaluationReport.read(path).to_json()
    for key in ("sample_sizes", "references_sample_sizes"):  # files of earlier releases lack these
        assert actual.pop(key) == expected.pop(key, {})
    assert json.dumps(actual) == json.dumps(expected)  # as text, so that the order of keys is compared too


def build_report(estimate):
    return EvaluationReport("model", {}, {}, {}, {"dist2": estimate}, None, {"dist2": estimate}, None)


def test_read_restores_intervals(tmp_path):
    report = build_report(bootstrap_statistics({"rate": make_mean_statistic([1] * 10)}, np.arange(10))["rate"])
    path = tmp_path / "scores.test.json"
    path.write_text(json.dumps(report.to_json()))
    summary = EvaluationReport.read(path).build_summary()
    assert summary == report.build_summary()
    assert summary["intervals"]["dist2"][0] < 0.7  # ten successes have a probability of 0.028 at a rate of 0.7


def test_build_summary_keeps_interval_within_range_when_saved_scores_have_no_sample_size():
    report = build_report(Estimate(0.95, np.linspace(0.8, 1.1, 1000)))
    assert report.build_summary()["intervals"]["dist2"] == pytest.approx([0.8075, 1])


def test_read_rejects_other_format(tmp_path):
    path = tmp_path / "scores.test.json"
    path.write_text(json.dumps({"emojax_scores": 2}))
    with pytest.raises(UserError, match="is not a scores file of format 1"):
        EvaluationReport.read(path)
