"""Grouping of runs into systems, means over seeds, and paired tests."""

import dataclasses

import numpy as np
import pytest

from emojax.errors import UserError
from emojax.evaluation.comparison import build_score_table, compute_difference, format_comparison, parse_metric_names
from emojax.evaluation.metric_definitions import METRICS
from emojax.evaluation.report import EvaluationReport
from emojax.evaluation.systems import METRICS_BY_RESOURCE, group_runs_by_system
from emojax.metrics.bootstrap import bootstrap_statistics, make_mean_statistic

EXAMPLE_COUNT = 400
VALUES, NOISE = np.random.default_rng(0).normal(size=(2, EXAMPLE_COUNT))


def build_report(model, example_values, cases_digest="x", **settings):
    """Returns a report whose only metric, `dist2`, is the mean of `example_values`."""
    scores = bootstrap_statistics({"dist2": make_mean_statistic(example_values)}, np.arange(EXAMPLE_COUNT))
    return EvaluationReport(
        system=model,
        settings={"seed": 0} | settings,
        signature={"model": model, "cases": cases_digest},
        judge={},
        scores=scores,
        confusion=None,
        references={},
        references_confusion=None,
    )


@pytest.fixture(scope="module")
def reports():
    """Two seeds of one system, and a second system that is better by 1.96 paired standard errors."""
    noise = (NOISE - NOISE.mean()) / 10
    improvement = 1.96 * noise.std() / np.sqrt(EXAMPLE_COUNT)  # a fifth of the unpaired standard error
    return {
        "small_0": build_report("a", VALUES - 0.5, size=1),
        "small_1": build_report("a", VALUES + 0.5, size=1, seed=1),
        "large": build_report("a", VALUES + noise + improvement, size=2),
    }


def test_group_runs_by_system_names_systems_by_differing_settings(reports):
    assert [system.name for system in group_runs_by_system(reports)] == ["a size=1", "a size=2"]


def test_group_runs_by_system_pools_an_earlier_release_report_with_a_new_report_of_another_seed():
    migrated_settings = {"tie_embeddings": False, "weight_decay": 0.0, "pretrain_share": 0.5, "backbone": None}
    reports = {"old": build_report("a", VALUES), "new": build_report("a", VALUES, seed=1, **migrated_settings)}
    (system,) = group_runs_by_system(reports)
    assert len(system.runs) == 2


def test_group_runs_by_system_separates_values_of_a_list_setting():
    reports = {name: build_report("a", VALUES, tags=[name, "z"]) for name in ("x", "y")}
    assert len(group_runs_by_system(reports)) == 2


def test_build_score_table_shows_mean_and_standard_deviation_over_seeds(reports):
    _, small_row, *_ = build_score_table(group_runs_by_system(reports), ["dist2"])
    assert small_row == ["a size=1", "2", f"{VALUES.mean():.3f} ± 0.707"]


def test_compute_difference_uses_paired_replicates(reports):
    baseline, system = group_runs_by_system(reports)
    assert compute_difference(system, baseline, "dist2").p_value == pytest.approx(0.05, abs=0.025)


def test_group_runs_by_system_rejects_different_signatures(reports):
    other_report = build_report("b", np.zeros(EXAMPLE_COUNT), cases_digest="y")
    with pytest.raises(UserError, match="cases is x and y"):
        group_runs_by_system(reports | {"other": other_report})


def test_group_runs_by_system_rejects_duplicate_settings_and_seed(reports):
    duplicate_report = build_report("a", np.zeros(EXAMPLE_COUNT), size=2)
    with pytest.raises(UserError, match="duplicate has the same settings and seed as another"):
        group_runs_by_system(reports | {"duplicate": duplicate_report})


def extend_signature(report, **entries):
    return dataclasses.replace(report, signature=report.signature | entries)


def truncate_replicates(report, replicate_count):
    estimate = report.scores["dist2"]
    return dataclasses.replace(
        report, scores={"dist2": estimate._replace(replicates=estimate.replicates[:replicate_count])}
    )


def test_group_runs_by_system_never_pools_different_source_digests():
    reports = {
        str(seed): extend_signature(build_report("a", VALUES, seed=seed, size=1), model_source=digest)
        for seed, digest in enumerate(["3f9c", "81ab", "3f9c", None])
    }
    actual = {system.name: len(system.runs) for system in group_runs_by_system(reports)}
    assert actual == {"a model_source=3f9c": 2, "a model_source=81ab": 1, "a model_source=unknown": 1}


def test_group_runs_by_system_requires_the_same_judge_only_for_the_metrics_that_use_it(reports):
    reports = {name: extend_signature(report, judge=name) for name, report in reports.items()}
    assert len(group_runs_by_system(reports, ["dist2"])) == 2
    for metric_names in ([], ["dist2", "emotion_accuracy"]):
        with pytest.raises(UserError, match=r"judge is small_0 and small_1; .* any metric except emotion_accuracy"):
            group_runs_by_system(reports, metric_names)


@pytest.mark.parametrize("resource", METRICS_BY_RESOURCE)
def test_metrics_by_resource_lists_every_metric_that_requires_the_resource(resource):
    expected = {name for name, metric in METRICS.items() if f"--{resource}=" in metric.missing_hint}
    assert set(METRICS_BY_RESOURCE[resource]) == expected


@pytest.mark.parametrize(
    ("replicate_count", "expected_cell", "expected_note"),
    [(100, "+0.001 (p=0.000)", "The tests resample dialogues"), (0, "+0.001", "has no p")],
)
def test_format_comparison_pairs_the_replicates_that_a_recorded_result_keeps(
    replicate_count, expected_cell, expected_note
):
    """The improvement is a fiftieth of the unpaired standard error, and the same in every resample."""
    recorded_report = truncate_replicates(build_report("a", VALUES), replicate_count)
    systems = group_runs_by_system({"recorded": recorded_report, "new": build_report("b", VALUES + 0.001)})
    text = format_comparison(systems, ["dist2"], "markdown")
    assert f"| b | {expected_cell} |" in text
    assert expected_note in text


def test_parse_metric_names_rejects_unknown_name():
    assert parse_metric_names(" ppl, dist2,") == ["ppl", "dist2"]
    with pytest.raises(UserError, match="`metric_names` has the unknown metric 'dist3'"):
        parse_metric_names("ppl,dist3")
