"""Checks that evaluation reports are comparable, and groups those that differ only in their seed into systems."""

import collections
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from emojax.errors import UserError
from emojax.evaluation.report import EvaluationReport
from emojax.metrics.bootstrap import Estimate, average_estimates
from emojax.runs.migrations import migrate_format_2_settings, migrate_format_3_settings
from emojax.runs.model_source import SOURCE_DIGEST_KEY
from emojax.runs.settings import Settings

IGNORED_SIGNATURE_KEYS = ("model", SOURCE_DIGEST_KEY, "step", "data", "columns", "batch_size")
"""The keys in which comparable signatures may differ. The data's path is one, because `cases` digests its contents."""
METRICS_BY_RESOURCE = {
    "judge": ("emotion_accuracy",),
    "vectors": ("embedding_average", "greedy_matching", "vector_extrema"),
    "entities": ("entity_rate",),
    "fluency": ("fluency", "disfluent", "relevance"),
}
"""The signature keys on which only some metrics depend, with those metrics."""
IGNORED_SETTINGS = (
    "seed",
    "data",
    "where",
    "reader_version",
    "downloads",
    "log_every",
    "accumulate",
    "save_seconds",
    "tracker",
)
"""The settings in which the runs of one system may differ."""


class SystemRuns(NamedTuple):
    """A system, which is a group of runs that differ only in their seed.

    Attributes:
        name: The model's name, followed by any settings and source digest that distinguish it from that model's other
            systems.
        runs: The report of each run.
    """

    name: str
    runs: Sequence[EvaluationReport]

    def get_values(self, metric_name: str) -> list[float]:
        """Returns the value of `metric_name` in each run that has one."""
        return [estimate.value for estimate in self._get_estimates(metric_name)]

    def compute_mean(self, metric_name: str) -> Estimate | None:
        """Returns the mean of `metric_name` over the runs, or None if any run lacks it."""
        estimates = self._get_estimates(metric_name)
        if len(estimates) < len(self.runs):
            return None
        return average_estimates(estimates)

    def _get_estimates(self, metric_name: str) -> list[Estimate]:
        estimates = (run.scores.get(metric_name) for run in self.runs)
        return [estimate for estimate in estimates if estimate is not None]


class _SystemKey(NamedTuple):
    """What the runs of one system have in common."""

    model: str
    settings: tuple[tuple[str, Any], ...]
    source_digest: str | None


def group_runs_by_system(
    reports: Mapping[str, EvaluationReport], metric_names: Collection[str] = ()
) -> list[SystemRuns]:
    """Groups the reports that have the same source digest, and whose settings differ only in `IGNORED_SETTINGS`.

    Args:
        reports: The reports, by the location that each was read from.
        metric_names: The metrics that must be comparable. Default: all.

    Returns:
        The systems, in the order of their first reports.

    Raises:
        UserError: If two reports are not comparable, or if they have the same source, settings and seed.
    """
    _validate_signatures(reports, metric_names)
    groups: dict[_SystemKey, dict[int | None, EvaluationReport]] = collections.defaultdict(dict)
    for location, report in reports.items():
        reports_by_seed = groups[_build_system_key(report, location)]
        seed = report.settings.get("seed")
        if seed in reports_by_seed:
            raise UserError(f"{location} has the same settings and seed as another of these runs; omit one of them")
        reports_by_seed[seed] = report
    return [
        SystemRuns(_build_system_name(key, list(groups)), list(reports_by_seed.values()))
        for key, reports_by_seed in groups.items()
    ]


def _validate_signatures(reports: Mapping[str, EvaluationReport], metric_names: Collection[str]) -> None:
    """Raises `UserError` if two signatures differ in a key that both have. External replies have no search keys."""
    ignored_keys = set(IGNORED_SIGNATURE_KEYS)
    if metric_names:
        ignored_keys |= {key for key, names in METRICS_BY_RESOURCE.items() if set(names).isdisjoint(metric_names)}
    for left_location, right_location in itertools.combinations(reports, 2):
        left_signature = reports[left_location].signature
        right_signature = reports[right_location].signature
        mismatches = {
            key: f"{key} is {value} and {right_signature[key]}"
            for key, value in left_signature.items()
            if key not in ignored_keys and key in right_signature and value != right_signature[key]
        }
        if mismatches:
            raise UserError(
                f"{left_location} and {right_location} are not comparable, because their signatures differ:"
                f" {'; '.join(mismatches.values())}",
                hint=_format_resource_hint(mismatches),
            )


def _format_resource_hint(mismatched_keys: Collection[str]) -> str:
    if not set(mismatched_keys) <= METRICS_BY_RESOURCE.keys():
        return ""
    affected_names = ", ".join(name for key in mismatched_keys for name in METRICS_BY_RESOURCE[key])
    return f"`metric_names` can select any metric except {affected_names}"


def _build_system_key(report: EvaluationReport, location: str) -> _SystemKey:
    if not report.settings:  # each file of external replies is a separate system
        return _SystemKey(report.system, (("from", location),), None)
    # A report of an earlier release lacks the settings that were added since, and a new report of its run has them.
    all_settings = Settings().to_json() | migrate_format_3_settings(migrate_format_2_settings(report.settings))
    settings = sorted(
        (name, tuple(value) if isinstance(value, list) else value)
        for name, value in all_settings.items()
        if name not in IGNORED_SETTINGS
    )
    return _SystemKey(report.system, tuple(settings), report.signature.get(SOURCE_DIGEST_KEY))


def _build_system_name(key: _SystemKey, all_keys: Sequence[_SystemKey]) -> str:
    same_model_keys = [other_key for other_key in all_keys if other_key.model == key.model]
    same_model_settings = [dict(other_key.settings) for other_key in same_model_keys]
    distinguishing_pairs = [
        f"{name}={value}"
        for name, value in key.settings
        if any(settings.get(name) != value for settings in same_model_settings)
    ]
    if any(other_key.source_digest != key.source_digest for other_key in same_model_keys):
        distinguishing_pairs.append(f"{SOURCE_DIGEST_KEY}={key.source_digest or 'unknown'}")
    return " ".join([key.model, *distinguishing_pairs])
