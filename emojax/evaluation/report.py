"""The scores of one system, and their saved and printed forms. A report contains no text from the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from emojax.errors import UserError
from emojax.evaluation.metric_definitions import METRICS
from emojax.evaluation.table_markup import render_plain_text
from emojax.io.input_files import read_json
from emojax.metrics.bootstrap import Estimate, SampleSize
from emojax.metrics.intervals import compute_interval

REPORT_FORMAT = 1
REPORT_FORMAT_KEY = "emojax_scores"
SAVED_DECIMAL_COUNT = 6
MISSING_VALUE = "-"
"""The table cell of a metric that has no value."""
MADE_TRAINING_LABELS_KEY = "made_training_labels"
"""The key of a judge's metadata that says whether it also labeled the training data of the evaluated run."""
JUDGE_CAVEAT = (
    "the judge made the training labels, so it favors models that were trained on them over other systems;"
    " python -m emojax.judge --output=DIR trains a neural judge"
)

Estimates = Mapping[str, Estimate | None]
"""Estimates by metric name. A metric that was not measured is absent, and one that is undefined is None."""
ConfusionMatrix = dict[str, dict[str, int]]
"""Reply counts by target emotion, and then by the emotion that the judge predicted."""


@dataclasses.dataclass(frozen=True)
class EvaluationReport:
    """The scores of one system on one split.

    Attributes:
        system: The model's name, or the stem of a file of external replies.
        settings: The run's training settings. Empty for external replies.
        signature: Everything that the scores depend on: the data, vocabulary, resources, checkpoint and search.
        judge: The emotion judge's metadata.
        scores: The system's metrics.
        confusion: The judge's predictions for the system's replies, or None if emotions were not judged.
        references: The metrics of the references, as a baseline.
        references_confusion: The judge's predictions for the references, or None.
    """

    system: str
    settings: dict[str, Any]
    signature: dict[str, Any]
    judge: dict[str, Any]
    scores: Estimates
    confusion: ConfusionMatrix | None
    references: Estimates
    references_confusion: ConfusionMatrix | None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads the report that `to_json` serialized to the file at `path`. Unknown keys are ignored."""
        content = read_json(path)
        if not isinstance(content, dict) or content.get(REPORT_FORMAT_KEY) != REPORT_FORMAT:
            raise UserError(f"{path} is not a scores file of format {REPORT_FORMAT}; rerun python -m emojax.evaluate")
        return cls(
            system=content["system"],
            settings=content["settings"],
            signature=content["signature"],
            judge=content["judge"],
            scores=_deserialize_estimates(content["scores"], content.get("sample_sizes", {})),
            confusion=content["confusion"],
            references=_deserialize_estimates(content["references"], content.get("references_sample_sizes", {})),
            references_confusion=content["references_confusion"],
        )

    def to_json(self) -> dict[str, Any]:
        """Returns the content of a scores file, which includes the bootstrap replicates."""
        return {
            REPORT_FORMAT_KEY: REPORT_FORMAT,
            "system": self.system,
            "settings": self.settings,
            "signature": self.signature,
            "judge": self.judge,
            "scores": _serialize_estimates(self.scores),
            "confusion": self.confusion,
            "references": _serialize_estimates(self.references),
            "references_confusion": self.references_confusion,
            "sample_sizes": _serialize_sample_sizes(self.scores),
            "references_sample_sizes": _serialize_sample_sizes(self.references),
        }

    def build_summary(self) -> dict[str, Any]:
        """Returns the report's JSON output, which has confidence intervals in place of the replicates."""
        return {
            **_summarize_estimates(self.scores, self.confusion),
            "references": _summarize_estimates(self.references, self.references_confusion),
            "caveats": self.get_caveats(),
            "not_measured": self.get_missing_hints(),
            "judge": self.judge,
            "signature": self.signature,
        }

    def format_text(self) -> str:
        """Returns the table of metrics, any confusion matrix, and the signature, as plain text."""
        sections = [self._format_metric_table()]
        if self.confusion:
            caption = f"Target emotion (rows) and predicted emotion (columns). Judge: {_format_pairs(self.judge)}"
            sections.append(f"{caption}\n{_format_confusion_matrix(self.confusion)}")
        sections.append(f"signature  {_format_pairs(self.signature)}")
        return "\n\n".join(sections)

    def get_caveats(self) -> dict[str, str]:
        """Returns, by metric name, the remark that every output must show beside a value that is biased."""
        is_accuracy_biased = self.judge.get(MADE_TRAINING_LABELS_KEY) and self.scores.get("emotion_accuracy")
        return {"emotion_accuracy": JUDGE_CAVEAT} if is_accuracy_biased else {}

    def get_missing_hints(self) -> dict[str, str]:
        """Returns what each metric that was not measured requires."""
        return {
            name: metric.missing_hint
            for name, metric in METRICS.items()
            if metric.missing_hint and name not in self.scores
        }

    def _format_metric_table(self) -> str:
        missing_hints = self.get_missing_hints()
        caveats = self.get_caveats()
        rows = [["", f"{self.system} (95% interval)", "references", ""]]
        for name, metric in METRICS.items():
            if metric.is_keyword_only and name not in self.scores:
                continue
            note = f"not measured: {missing_hints[name]}" if name in missing_hints else caveats.get(name, metric.note)
            rows.append([name, _format_estimate(self.scores, name), _format_estimate(self.references, name), note])
        return render_plain_text(rows)


def _serialize_estimates(estimates: Estimates) -> dict[str, Any]:
    """Returns each estimate as the list [value, replicates]."""
    serialized: dict[str, Any] = dict.fromkeys(estimates)
    for name, estimate in estimates.items():
        if estimate is not None:
            serialized[name] = [estimate.value, np.round(estimate.replicates, SAVED_DECIMAL_COUNT).tolist()]
    return serialized


def _serialize_sample_sizes(estimates: Estimates) -> dict[str, list[float]]:
    return {
        name: np.round(estimate.sample_size, SAVED_DECIMAL_COUNT).tolist()
        for name, estimate in estimates.items()
        if estimate and estimate.sample_size
    }


def _deserialize_estimates(serialized: Mapping[str, Any], sample_sizes: Mapping[str, Sequence[float]]) -> Estimates:
    estimates: dict[str, Estimate | None] = dict.fromkeys(serialized)
    for name, entry in serialized.items():
        if entry is not None:
            value, replicates = entry
            sample_size = SampleSize(*sample_sizes[name]) if name in sample_sizes else None
            estimates[name] = Estimate(value, np.array(replicates), sample_size)
    return estimates


def _summarize_estimates(estimates: Estimates, confusion: ConfusionMatrix | None) -> dict[str, Any]:
    """Returns the value of every metric, or None where it has none, with the intervals and per-emotion accuracies."""
    values: dict[str, float | None] = dict.fromkeys(METRICS)
    intervals = {}
    for name, metric in METRICS.items():
        if estimate := estimates.get(name):
            values[name] = estimate.value
            intervals[name] = compute_interval(estimate, metric.scale)
    accuracies = None
    if confusion:
        accuracies = {emotion: counts[emotion] / sum(counts.values()) for emotion, counts in confusion.items()}
    return {**values, "emotion_accuracies": accuracies, "confusion": confusion, "intervals": intervals}


def _format_estimate(estimates: Estimates, metric_name: str) -> str:
    estimate = estimates.get(metric_name)
    if estimate is None:
        return MISSING_VALUE
    metric = METRICS[metric_name]
    interval = compute_interval(estimate, metric.scale)
    interval_text = " to ".join(map(metric.format_value, interval)) if interval else "no interval"
    return f"{metric.format_value(estimate.value)} ({interval_text})"


def _format_confusion_matrix(confusion: ConfusionMatrix) -> str:
    header = ["", *confusion]
    body = [[emotion, *map(str, counts.values())] for emotion, counts in confusion.items()]
    return render_plain_text([header, *body], justify="right")


def _format_pairs(values: Mapping[str, Any]) -> str:
    return "  ".join(f"{key}={round(value, 3) if isinstance(value, float) else value}" for key, value in values.items())
