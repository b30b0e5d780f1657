"""Each system's shares of good replies, and the paired differences between systems. A report has no corpus text."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from emojax.evaluation.judges.models import Judge
from emojax.evaluation.reply_metrics import measure_emotion_accuracy
from emojax.evaluation.table_markup import escape_markdown, render_markdown
from emojax.metrics.bootstrap import Estimate, bootstrap_statistics, make_mean_statistic, subtract_estimates
from emojax.metrics.intervals import PROPORTION, SIGNED_UNIT_MEAN, Scale, compute_interval, compute_p_value
from emojax.text.tokenizer import tokenize
from grading.grades import CRITERIA
from grading.sheets import StudyKey

SAVED_DECIMALS = 4
GRADE_SOURCE = "model-labelled"


def build_report(
    key: StudyKey, grades: Bool[np.ndarray, "replies criteria"], grader: str, judge: Judge | None
) -> dict[str, Any]:
    """Aggregates the grades.

    Args:
        key: The study's key.
        grades: The result of `read_grades`.
        grader: The name of the language model that graded the sheets.
        judge: The classifier for emotion accuracy, or None to omit that metric.

    Returns:
        The content of the JSON report. Each system is compared with every system that precedes it.
    """
    estimates = {name: _estimate_metrics(key, name, grades, judge) for name in key.reply_ids}
    systems = [
        {"system": name, "reply_count": len(key.reply_ids[name]), "metrics": _summarize_shares(estimates[name])}
        for name in estimates
    ]
    differences = [
        {"system": name, "baseline": baseline, "metrics": _summarize_differences(estimates[name], estimates[baseline])}
        for baseline, name in itertools.combinations(estimates, 2)
    ]
    return {
        "grade_source": GRADE_SOURCE,
        "grader": grader,
        "judge": judge.metadata if judge else None,
        "contexts_digest": key.contexts_digest,
        "graded_reply_count": len(grades),
        "systems": systems,
        "differences": differences,
    }


def format_report(report: Mapping[str, Any]) -> str:
    """Returns the result of `build_report` as Markdown."""
    caption = (
        f"The grades are {report['grade_source']}, blind, by {escape_markdown(report['grader'])}:"
        f" {report['graded_reply_count']:,} distinct replies. Parentheses hold 95% confidence intervals over dialogues."
    )
    if judge := report["judge"]:
        caption += f" Emotion accuracy is by {escape_markdown(judge['name'])}."
    titles = [name.replace("_", " ").capitalize() for name in report["systems"][0]["metrics"]]

    share_rows = [["System", "Replies", *titles]]
    for entry in report["systems"]:
        share_rows.append([entry["system"], f"{entry['reply_count']:,}", *_format_cells(entry["metrics"], ".3f")])
    sections = [caption, render_markdown(share_rows)]

    difference_rows = [["Paired difference", *titles]]
    for entry in report["differences"]:
        row_title = f"{entry['system']} minus {entry['baseline']}"
        difference_rows.append([row_title, *_format_cells(entry["metrics"], "+.3f")])
    if report["differences"]:
        sections.append(render_markdown(difference_rows))
    return "\n\n".join(sections) + "\n"


def _estimate_metrics(
    key: StudyKey, system_name: str, grades: Bool[np.ndarray, "replies criteria"], judge: Judge | None
) -> dict[str, Estimate]:
    """Returns one system's estimates. Every system gets the same resamples, so their replicates are paired."""
    reply_indices = np.array(key.reply_ids[system_name]) - 1
    statistics = {name: make_mean_statistic(grades[reply_indices, index]) for index, name in enumerate(CRITERIA)}
    if judge:
        replies = [tokenize(key.reply_texts[index]) for index in reply_indices]
        emotion_group, _ = measure_emotion_accuracy(replies, key.emotions, judge)
        statistics |= emotion_group.statistics
    estimates = bootstrap_statistics(statistics, np.array(key.dialogue_indices))
    return {name: estimate for name, estimate in estimates.items() if estimate is not None}


def _summarize_shares(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: _summarize_estimate(estimate, PROPORTION) for name, estimate in estimates.items()}


def _summarize_differences(estimates: Mapping[str, Estimate], baselines: Mapping[str, Estimate]) -> dict[str, Any]:
    summaries = {}
    for name, estimate in estimates.items():
        difference = subtract_estimates(estimate, baselines[name])
        p_value = round(compute_p_value(difference), SAVED_DECIMALS)
        summaries[name] = {**_summarize_estimate(difference, SIGNED_UNIT_MEAN), "p": p_value}
    return summaries


def _summarize_estimate(estimate: Estimate, scale: Scale) -> dict[str, Any]:
    bounds = compute_interval(estimate, scale) or (scale.minimum, scale.maximum)
    interval = [round(bound, SAVED_DECIMALS) for bound in bounds]
    return {"value": round(estimate.value, SAVED_DECIMALS), "interval": interval}


def _format_cells(summaries: Mapping[str, Any], number_format: str) -> list[str]:
    cells = []
    for summary in summaries.values():
        lower_bound, upper_bound = (format(bound, number_format) for bound in summary["interval"])
        cells.append(f"{summary['value']:{number_format}} ({lower_bound} to {upper_bound})")
    return cells
