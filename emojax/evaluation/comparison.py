"""Compares evaluation reports: means over training seeds, and paired bootstrap tests against a baseline."""

import json
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from emojax.errors import UserError
from emojax.evaluation.metric_definitions import DEFAULT_METRICS, METRICS
from emojax.evaluation.report import MISSING_VALUE, EvaluationReport
from emojax.evaluation.systems import SystemRuns
from emojax.evaluation.table_markup import TABLE_FORMATS, Bold, Cell, TableRows
from emojax.metrics.bootstrap import subtract_estimates
from emojax.metrics.intervals import compute_interval, compute_p_value

COMPARISON_FORMATS = (*TABLE_FORMATS, "json")
JUDGE_CAVEAT_SUFFIX = " (judge made the training labels)"
P_VALUE_NOTE = (
    "The tests resample dialogues, so they reflect the sampling variance of the data."
    " The variance of training appears in the standard deviation over seeds."
)


class Difference(NamedTuple):
    """The result of a paired bootstrap test.

    Attributes:
        value: A system's mean minus the baseline's.
        p_value: The two-sided p-value, or None if a recorded result has no replicates of the metric.
    """

    value: float
    p_value: float | None


def compute_difference(system: SystemRuns, baseline: SystemRuns, metric_name: str) -> Difference | None:
    """Tests `system` against `baseline` on `metric_name`. Returns None if either lacks the metric."""
    system_mean = system.compute_mean(metric_name)
    baseline_mean = baseline.compute_mean(metric_name)
    if system_mean is None or baseline_mean is None:
        return None
    difference = subtract_estimates(system_mean, baseline_mean)
    return Difference(difference.value, compute_p_value(difference) if len(difference.replicates) else None)


def parse_metric_names(text: str | None) -> list[str]:
    """Returns the comma-separated names in `text`. Raises `UserError` if one is not in `METRICS`."""
    metric_names = [name.strip() for name in (text or "").split(",") if name.strip()]
    for name in metric_names:
        if name not in METRICS:
            raise UserError(f"`metric_names` has the unknown metric {name!r}; choose from {', '.join(METRICS)}")
    return metric_names


def format_comparison(systems: Sequence[SystemRuns], metric_names: Sequence[str], output_format: str) -> str:
    """Formats the systems' means and their differences from the first system.

    Args:
        systems: The systems, starting with the baseline.
        metric_names: The metrics to show. If empty, tables show `DEFAULT_METRICS` and JSON shows all metrics, in both
            cases without those that no system has.
        output_format: One of `COMPARISON_FORMATS`.

    Returns:
        A JSON list with one object per system, or a table of means and, for several systems, a table of differences.
    """
    if output_format == "json":
        metric_names = metric_names or _select_measured_metrics(systems, list(METRICS))
        return json.dumps([system_to_json(system, systems[0], metric_names) for system in systems])

    metric_names = metric_names or _select_measured_metrics(systems, DEFAULT_METRICS)
    table_format = TABLE_FORMATS[output_format]
    sections = [table_format.render_table(build_score_table(systems, metric_names))]
    if len(systems) > 1:
        sections.append(table_format.render_table(build_difference_table(systems, metric_names)))
        sections.append(table_format.comment_prefix + _format_p_value_note(systems, metric_names))
    return "\n\n".join(sections)


def build_score_table(systems: Sequence[SystemRuns], metric_names: Sequence[str]) -> TableRows:
    """Builds the table of means, with the standard deviation over seeds where a system has several runs.

    Args:
        systems: The table's rows.
        metric_names: The table's columns.

    Returns:
        The header, one row per system, and a last row for the references. The best mean of each column is bold.
    """
    rows: list[list[Cell]] = [["", "Seeds", *_format_titles(systems, metric_names)]]
    for system in systems:
        cells = [_format_mean(system, systems, name) for name in metric_names]
        rows.append([system.name, str(len(system.runs)), *cells])
    reference_cells = [_format_reference_value(systems[0].runs[0], name) for name in metric_names]
    rows.append(["references", "", *reference_cells])
    return rows


def build_difference_table(systems: Sequence[SystemRuns], metric_names: Sequence[str]) -> TableRows:
    """Returns a table of the differences in `metric_names`, with p-values, of all other `systems` from the first."""
    baseline, *other_systems = systems
    rows = [[f"Difference from {baseline.name}", *_format_titles(systems, metric_names)]]
    for system in other_systems:
        rows.append([system.name, *(_format_difference(system, baseline, name) for name in metric_names)])
    return rows


def system_to_json(system: SystemRuns, baseline: SystemRuns, metric_names: Sequence[str]) -> dict[str, Any]:
    """Returns those of `metric_names` that `system` has, each with its difference from `baseline`."""
    content: dict[str, Any] = {"system": system.name}
    for name in metric_names:
        mean = system.compute_mean(name)
        if mean is None:
            continue
        difference = compute_difference(system, baseline, name)
        content[name] = {
            "mean": mean.value,
            "interval": compute_interval(mean, METRICS[name].scale),
            "seeds": system.get_values(name),
            "difference": difference.value if difference else None,
            "p": difference.p_value if difference else None,
        }
        if caveat := _find_caveat([system, baseline], name):
            content[name]["caveat"] = caveat
    return content


def _find_caveat(systems: Sequence[SystemRuns], metric_name: str) -> str | None:
    """Returns the caveat that any run of `systems` has about `metric_name`."""
    caveats = (run.get_caveats().get(metric_name) for system in systems for run in system.runs)
    return next(filter(None, caveats), None)


def _format_titles(systems: Sequence[SystemRuns], metric_names: Sequence[str]) -> list[str]:
    """Returns the column headings. A caveat is part of its heading, so that it stays with a table that is copied."""
    return [METRICS[name].title + (JUDGE_CAVEAT_SUFFIX if _find_caveat(systems, name) else "") for name in metric_names]


def _format_p_value_note(systems: Sequence[SystemRuns], metric_names: Sequence[str]) -> str:
    """Returns `P_VALUE_NOTE`, and why a test is missing if a recorded result has no replicates."""
    means = [system.compute_mean(name) for system in systems for name in metric_names]
    if all(len(mean.replicates) for mean in means if mean is not None):
        return P_VALUE_NOTE
    return f"{P_VALUE_NOTE} A difference has no p if a recorded result keeps no resamples of its metric."


def _select_measured_metrics(systems: Sequence[SystemRuns], metric_names: Sequence[str]) -> list[str]:
    return [name for name in metric_names if any(system.compute_mean(name) for system in systems)]


def _format_mean(system: SystemRuns, all_systems: Sequence[SystemRuns], metric_name: str) -> Cell:
    mean = system.compute_mean(metric_name)
    if mean is None:
        return MISSING_VALUE
    metric = METRICS[metric_name]
    text = metric.format_value(mean.value)
    if len(system.runs) > 1:
        text += f" ± {metric.format_value(statistics.stdev(system.get_values(metric_name)))}"
    return Bold(text) if _is_best_mean(mean.value, all_systems, metric_name) else text


def _is_best_mean(value: float, systems: Sequence[SystemRuns], metric_name: str) -> bool:
    """Returns whether `value` is the best mean. None is best if all are equal, or if the metric is unranked."""
    sign = METRICS[metric_name].direction
    means = [system.compute_mean(metric_name) for system in systems]
    signed_values = [sign * mean.value for mean in means if mean is not None]
    return sign * value == max(signed_values) and max(signed_values) > min(signed_values)


def _format_reference_value(report: EvaluationReport, metric_name: str) -> str:
    estimate = report.references.get(metric_name)
    return MISSING_VALUE if estimate is None else METRICS[metric_name].format_value(estimate.value)


def _format_difference(system: SystemRuns, baseline: SystemRuns, metric_name: str) -> str:
    difference = compute_difference(system, baseline, metric_name)
    if difference is None:
        return MISSING_VALUE
    text = f"{difference.value:+.{METRICS[metric_name].decimal_count}f}"
    return text if difference.p_value is None else f"{text} (p={difference.p_value:.3f})"
