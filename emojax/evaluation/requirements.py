"""Release checks: thresholds, such as `emotion_accuracy>=0.85`, that a system's scores must meet."""

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from emojax.errors import UnmetRequirementError, UserError
from emojax.evaluation.metric_definitions import METRICS
from emojax.evaluation.report import EvaluationReport

_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT_PATTERN = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*")


class Requirement(NamedTuple):
    """The condition that the value of `metric_name` compares with `threshold` as `operator_symbol` says."""

    metric_name: str
    operator_symbol: str
    threshold: float

    def __str__(self) -> str:
        return f"{self.metric_name}{self.operator_symbol}{self.threshold:.15g}"

    def is_met(self, report: EvaluationReport) -> bool:
        """Returns whether the metric meets the threshold in `report`. A metric without a finite value never does."""
        value = self._get_value(report)
        return value is not None and math.isfinite(value) and _OPERATORS[self.operator_symbol](value, self.threshold)

    def to_json(self, report: EvaluationReport) -> dict[str, Any]:
        """Returns the requirement, the metric's value in `report`, and whether the requirement is met."""
        return {"requirement": str(self), "value": self._get_value(report), "met": self.is_met(report)}

    def format_outcome(self, report: EvaluationReport) -> str:
        """Returns one line with the requirement, whether `report` meets it, and the value or why there is none."""
        value = self._get_value(report)
        if value is None:
            hint = report.get_missing_hints().get(self.metric_name)
            explanation = f"not measured: {hint}" if hint else "this system has no value"
        else:
            caveat = report.get_caveats().get(self.metric_name)
            explanation = f"the value is {value:.6g}" + (f" ({caveat})" if caveat else "")
        return f"{self} is {'met' if self.is_met(report) else 'not met'}; {explanation}"

    def _get_value(self, report: EvaluationReport) -> float | None:
        estimate = report.scores.get(self.metric_name)
        return None if estimate is None else estimate.value


def parse_requirements(require: str | Sequence[str] | None) -> tuple[Requirement, ...]:
    """Parses comma-separated requirements.

    Args:
        require: A string such as "emotion_accuracy>=0.85,disfluent<=0.1", a list of such strings, or None.

    Returns:
        The requirements, in order.

    Raises:
        UserError: If an item is empty or malformed, or names an unknown metric.
    """
    if require is None:
        return ()
    text = ",".join(map(str, require)) if isinstance(require, list | tuple) else str(require)
    return tuple(_parse_requirement(item) for item in text.split(","))


def enforce_requirements(requirements: Sequence[Requirement], report: EvaluationReport) -> None:
    """Raises `UnmetRequirementError`, with one line for each of `requirements` that `report` does not meet."""
    failures = [requirement.format_outcome(report) for requirement in requirements if not requirement.is_met(report)]
    if failures:
        raise UnmetRequirementError("\n".join(failures))


def _parse_requirement(text: str) -> Requirement:
    match = _REQUIREMENT_PATTERN.fullmatch(text)
    if not match:
        raise UserError(
            "`require` must be a quoted list of comparisons with >=, <=, > or <, as in"
            f" 'emotion_accuracy>=0.85,disfluent<=0.1', but has the item {text!r}"
        )
    metric_name, operator_symbol, threshold = match.groups()
    if metric_name not in METRICS:
        raise UserError(f"`require` has the unknown metric {metric_name!r}; choose from {', '.join(METRICS)}")
    return Requirement(metric_name, operator_symbol, float(threshold))
