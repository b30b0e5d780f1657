"""Tests a paper's claims against measured results."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emojax.evaluation.metric_definitions import METRICS
from emojax.evaluation.systems import SystemRuns
from emojax.evaluation.table_markup import render_markdown
from emojax.metrics.bootstrap import Estimate, subtract_estimates

MARGIN_STANDARD_ERRORS = 2
HEADER = ("Claim", "Metric", "Model and baseline", "Reported", "Measured", "Noise margin", "Verdict")
METHOD_TEMPLATE = """\
Each model is compared with the best of the baselines that were run. The noise margin is two standard errors of the
difference. It combines the variance over test examples, from the paired bootstrap, with the variance over training
seeds, from the runs of `{model}`, which is assumed to apply to every model. A few seeds give only a rough estimate of
that variance, and one seed gives none, so a verdict close to the margin is weak evidence."""


class Claim(NamedTuple):
    """The claim that `model` outperforms the best of `baselines` in each of `metrics`."""

    title: str
    model: str
    baselines: Sequence[str]
    metrics: Sequence[str]


class Paper(NamedTuple):
    """A paper's reported results, and the claims that it bases on them."""

    model: str  # the proposed model, which is trained with several seeds
    metrics: Sequence[str]
    reported_values: Mapping[str, Sequence[float]]  # for each model, in the order of `metrics`
    claims: Sequence[Claim]

    def get_reported_value(self, model: str, metric: str) -> float:
        """Returns the paper's value of `metric` for `model`."""
        return self.reported_values[model][self.metrics.index(metric)]


def build_claims_section(systems: Mapping[str, SystemRuns], paper: Paper) -> list[str]:
    """Returns the Markdown blocks that give a verdict on each claim of `paper` that `systems` can test."""
    rows = [list(HEADER)]
    for claim in paper.claims:
        for metric in claim.metrics:
            if row := _build_claim_row(systems, paper, claim, metric):
                rows.append(row)
    return ["## The paper's claims", METHOD_TEMPLATE.format(model=paper.model), render_markdown(rows)]


def _build_claim_row(systems: Mapping[str, SystemRuns], paper: Paper, claim: Claim, metric: str) -> list[str] | None:
    """Returns the cells under HEADER, or None if `metric` is missing for the model or for all of its baselines."""
    means: dict[str, Estimate] = {}
    for name in (claim.model, *claim.baselines):
        if name in systems and (mean := systems[name].compute_mean(metric)):
            means[name] = mean
    baselines = [name for name in claim.baselines if name in means]
    if claim.model not in means or not baselines:
        return None

    definition = METRICS[metric]
    baseline = max(baselines, key=lambda name: definition.direction * means[name].value)
    compared_models = (claim.model, baseline)
    improvement = definition.direction * (means[claim.model].value - means[baseline].value)

    data_variance = subtract_estimates(means[claim.model], means[baseline]).replicates.var(ddof=1)
    seed_variance = estimate_seed_variance(systems.get(paper.model), metric)
    training_variance = seed_variance * (1 / len(systems[claim.model].runs) + 1 / len(systems[baseline].runs))
    margin = MARGIN_STANDARD_ERRORS * math.sqrt(data_variance + training_variance)

    def format_values(*values: float) -> str:
        return " and ".join(f"{value:.{definition.decimal_count}f}" for value in values)

    reported_text = "-"
    if metric in paper.metrics:
        reported_text = format_values(*(paper.get_reported_value(name, metric) for name in compared_models))
    return [
        claim.title,
        definition.title,
        " and ".join(compared_models),
        reported_text,
        format_values(*(means[name].value for name in compared_models)),
        format_values(margin),
        select_verdict(improvement, margin),
    ]


def estimate_seed_variance(system: SystemRuns | None, metric: str) -> float:
    """Returns the variance of `metric` over the seeds of `system`, or 0 if it has fewer than two."""
    values = system.get_values(metric) if system else []
    return statistics.variance(values) if len(values) > 1 else 0


def select_verdict(improvement: float, margin: float) -> str:
    """Returns the verdict on a claim that `improvement` is positive, given its noise `margin`."""
    if abs(improvement) <= margin:
        return "within noise"
    return "holds" if improvement > 0 else "does not hold"
