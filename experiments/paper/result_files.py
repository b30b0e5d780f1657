"""Writes and reads the result file of each run, which is small enough to commit, and which `compare` accepts."""

import dataclasses
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from emojax.errors import UserError
from emojax.evaluation.report import Estimates, EvaluationReport
from emojax.evaluation.score_files import write_json_lines
from emojax.evaluation.systems import SystemRuns, group_runs_by_system
from emojax.io.input_files import read_json
from emojax.runs.settings import PATH_SETTINGS

SAVED_REPLICATE_COUNT = 100
"""This many bootstrap replicates suffice for the standard error of a difference."""
DECIMAL_COUNT = 4

RunResult = dict[str, Any]
"""The contents of a result file: an evaluation report, and the entries that its page needs."""


def write_result(
    report: EvaluationReport, paired_metrics: Container[str], extra_entries: Mapping[str, Any], output_path: Path
) -> None:
    """Writes one run's result file, without local paths and with few bootstrap replicates.

    Args:
        report: The run's evaluation.
        paired_metrics: The metrics that keep replicates, for comparisons between models.
        extra_entries: Further entries of the file.
        output_path: The JSON file.
    """
    compact_report = dataclasses.replace(
        report,
        scores=_truncate_replicates(report.scores, paired_metrics),
        references=_truncate_replicates(report.references, ()),
        settings=_strip_directories(report.settings),
        signature=_strip_directories(report.signature),
    )
    write_json_lines([{**compact_report.to_json(), **extra_entries}], output_path)


def read_results(results_directory: Path) -> tuple[dict[str, SystemRuns], dict[str, RunResult]]:
    """Reads the result files in `results_directory`.

    Returns:
        The runs of each model, and the entire result of each model's first seed, both by the model's name.

    Raises:
        UserError: If there are no result files, or their runs are not comparable.
    """
    result_paths = sorted(results_directory.glob("*.json"))
    if not result_paths:
        raise UserError(f"{results_directory} contains no result files")
    reports = {path.name: EvaluationReport.read(path) for path in result_paths}
    systems = {system.name: system for system in group_runs_by_system(reports)}

    first_seed_results = {}
    for file_name, report in reports.items():
        if report.system not in first_seed_results:
            first_seed_results[report.system] = read_json(results_directory / file_name)
    step_counts = {report.settings["steps"] for report in reports.values()}
    # Runs of one model form several systems if their source differs, or their settings differ in more than the seed.
    if len(systems) > len(first_seed_results) or len(step_counts) > 1:
        raise UserError(f"the runs in {results_directory} differ in their settings or source; remove those that differ")
    return systems, first_seed_results


def _truncate_replicates(estimates: Estimates, paired_metrics: Container[str]) -> Estimates:
    truncated_estimates = dict(estimates)
    for metric, estimate in estimates.items():
        if estimate:
            replicate_count = SAVED_REPLICATE_COUNT if metric in paired_metrics else 0
            replicates = estimate.replicates[:replicate_count].round(DECIMAL_COUNT)
            truncated_estimates[metric] = estimate._replace(replicates=replicates)
    return truncated_estimates


def _strip_directories(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: Path(value).name if name in PATH_SETTINGS and value else value for name, value in settings.items()}
