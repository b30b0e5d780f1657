"""Confidence intervals and paired tests, from the bootstrap replicates of an `Estimate`.

The percentiles of the replicates cover too rarely in small samples, and collapse to a point at a rate of 0 or 1. So the
replicates supply only the standard error and the skewness, and each kind of metric has its own interval.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from emojax.metrics.bootstrap import Estimate, SampleSize

TAIL_PROBABILITY = 0.025
"""The probability on each side of a 95% interval."""
MIN_DIALOGUE_COUNT = 2
"""The effective number of dialogues below which the sampling variance cannot be estimated."""
UNSEEN_DIALOGUE_COUNT = math.log(10)
"""One sample in ten has no dialogue of a kind whose expected count in the sample is this."""
NEGLIGIBLE_DIFFERENCE = 1e-9
"""Differences and standard errors below this are rounding errors."""

_NORMAL_QUANTILE = float(special.ndtri(1 - TAIL_PROBABILITY))

Bounds = tuple[float, float]


class Scale(NamedTuple):
    """The range of a metric, and the interval that is valid for it.

    Attributes:
        minimum: The smallest possible value.
        maximum: The largest possible value.
        compute_bounds: Returns the bounds of the interval, which may exceed the range.
    """

    minimum: float
    maximum: float
    compute_bounds: Callable[[Estimate, SampleSize, "Scale"], Bounds]


def compute_interval(estimate: Estimate, scale: Scale) -> list[float] | None:
    """Computes a metric's 95% confidence interval.

    Args:
        estimate: The metric. If it was saved without its sample size, it gets the percentile interval.
        scale: The metric's range and kind.

    Returns:
        The lower and upper bounds, within the range. None if the estimate has no replicates, if it has fewer than
        `MIN_DIALOGUE_COUNT` dialogues, or if a bound is not finite.
    """
    sample_size = estimate.sample_size
    if not len(estimate.replicates) or (sample_size and sample_size.dialogue_count < MIN_DIALOGUE_COUNT):
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        if sample_size:
            sampling_bounds = scale.compute_bounds(estimate, sample_size, scale)
            bounds = _widen_for_outliers(sampling_bounds, estimate.value, sample_size, scale)
        else:
            bounds = np.quantile(estimate.replicates, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    return bounds.clip(scale.minimum, scale.maximum).tolist() if np.isfinite(bounds).all() else None


def compute_p_value(difference: Estimate) -> float:
    """Returns the p-value of the two-sided paired t-test that the `difference` of two systems is 0.

    The standard error is the bootstrap's. The result is at least 2 / 2 ** dialogues, which is the p-value of a
    permutation test when every dialogue favors the same system.
    """
    sample_size = difference.sample_size
    # A macro average with a rare group has fewer effective trials than dialogues.
    dialogue_count = min(sample_size.dialogue_count, sample_size.trial_count) if sample_size else math.inf
    if abs(difference.value) < NEGLIGIBLE_DIFFERENCE or dialogue_count < MIN_DIALOGUE_COUNT:
        return 1.0
    standard_error = max(_compute_standard_error(difference, dialogue_count), NEGLIGIBLE_DIFFERENCE)
    p_value = 2 * special.stdtr(dialogue_count - 1, -abs(difference.value) / standard_error)
    return max(float(p_value), 2 * 0.5**dialogue_count)


def _widen_for_outliers(bounds: Bounds, value: float, sample_size: SampleSize, scale: Scale) -> Float[np.ndarray, " 2"]:
    """Adds to each margin, in quadrature, the effect on `value` of unseen dialogues at that end of a finite range.

    A small sample often lacks the rare dialogues that dominate the variance: an empty reply for a similarity, an exact
    match for BLEU, or a novel reply of a model that mostly gives one generic reply.
    """
    distances = np.nan_to_num(np.array([scale.minimum, scale.maximum]) - value, posinf=0, neginf=0)
    margins = np.hypot(np.subtract(bounds, value), distances * UNSEEN_DIALOGUE_COUNT / sample_size.dialogue_count)
    return value + margins * [-1, 1]


def _compute_proportion_bounds(estimate: Estimate, sample_size: SampleSize, scale: Scale) -> Bounds:
    """Returns the Clopper-Pearson interval for the effective number of trials (Korn and Graubard, 1998)."""
    proportion = min(estimate.value / scale.maximum, 1)
    standard_error = _compute_standard_error(estimate, sample_size.dialogue_count) / scale.maximum
    if standard_error < NEGLIGIBLE_DIFFERENCE or proportion in (0, 1):
        # The sample does not show how correlated a dialogue's trials are, so each dialogue counts as one.
        trial_count = sample_size.dialogue_count
    else:
        trial_count = proportion * (1 - proportion) / standard_error**2
    trial_count = min(trial_count, sample_size.trial_count) / _compute_small_sample_factor(sample_size)

    success_count = proportion * trial_count
    failure_count = trial_count - success_count
    lower_bound = special.betaincinv(success_count, failure_count + 1, TAIL_PROBABILITY) if success_count else 0
    upper_bound = special.betaincinv(success_count + 1, failure_count, 1 - TAIL_PROBABILITY) if failure_count else 1
    return scale.maximum * lower_bound, scale.maximum * upper_bound


def _compute_count_bounds(estimate: Estimate, sample_size: SampleSize, scale: Scale) -> Bounds:
    """Returns the exact Poisson interval, widened by the dispersion if the variance exceeds the count."""
    variance = _compute_standard_error(estimate, sample_size.dialogue_count) ** 2
    dispersion = max(1, variance / max(1, estimate.value)) * _compute_small_sample_factor(sample_size)
    event_count = estimate.value / dispersion
    lower_bound = special.gammaincinv(event_count, TAIL_PROBABILITY) if event_count else 0
    upper_bound = special.gammaincinv(event_count + 1, 1 - TAIL_PROBABILITY)
    return dispersion * lower_bound, dispersion * upper_bound


def _compute_mean_bounds(estimate: Estimate, sample_size: SampleSize, scale: Scale) -> Bounds:
    """Returns Student's t interval, extended on the side of the longer tail."""
    standard_error = _compute_standard_error(estimate, sample_size.dialogue_count)
    t_quantile = _compute_t_quantile(sample_size)
    deviations = estimate.replicates - estimate.replicates.mean()
    skewness = np.mean(deviations**3) / max(deviations.std(), NEGLIGIBLE_DIFFERENCE) ** 3
    skewness_shift = skewness * (2 * t_quantile**2 + 1) / 6  # the Cornish-Fisher term of a studentized mean
    lower_margin = standard_error * (t_quantile + max(0, -skewness_shift))
    upper_margin = standard_error * (t_quantile + max(0, skewness_shift))
    return estimate.value - lower_margin, estimate.value + upper_margin


def _compute_standard_error(estimate: Estimate, dialogue_count: float) -> float:
    """Returns the standard deviation of the replicates, with Bessel's correction for `dialogue_count`."""
    return float(estimate.replicates.std()) / math.sqrt(1 - 1 / dialogue_count)


def _compute_t_quantile(sample_size: SampleSize) -> float:
    return float(special.stdtrit(sample_size.dialogue_count - 1, 1 - TAIL_PROBABILITY))


def _compute_small_sample_factor(sample_size: SampleSize) -> float:
    """Returns the factor on a variance that widens a normal interval into Student's t interval."""
    return (_compute_t_quantile(sample_size) / _NORMAL_QUANTILE) ** 2


PROPORTION = Scale(0, 1, _compute_proportion_bounds)
PERCENTAGE = Scale(0, 100, _compute_proportion_bounds)
COUNT = Scale(0, math.inf, _compute_count_bounds)
PERPLEXITY = Scale(1, math.inf, _compute_mean_bounds)
NONNEGATIVE_MEAN = Scale(0, math.inf, _compute_mean_bounds)
SIGNED_UNIT_MEAN = Scale(-1, 1, _compute_mean_bounds)
"""The mean of cosines, or of paired differences between two proportions."""
UNBOUNDED_MEAN = Scale(-math.inf, math.inf, _compute_mean_bounds)
