"""Sums of training metrics over windows of steps."""

import math

import jax.numpy as jnp

from emojax.models.family import Total
from emojax.training.metric_sums import MetricAccumulator, SkipCounts, StepMetrics


def sum_window(accumulator, losses):
    for loss in losses:
        totals = {"loss": Total(jnp.float32(loss), jnp.float32(10))}
        accumulator.add_step(StepMetrics.from_totals(totals, jnp.isfinite(loss)))
    return accumulator.close_window().fetch_results()


def test_accumulator_resets_totals_and_carries_skip_counts_across_windows():
    accumulator = MetricAccumulator(SkipCounts(total=5, consecutive=1, max_consecutive=0))

    totals, skip_counts = sum_window(accumulator, [math.nan, 1.0, 2.0, math.inf])
    assert totals == {"loss": Total(sum=3, weight=20)}
    assert skip_counts == SkipCounts(total=7, consecutive=1, max_consecutive=2)

    totals, skip_counts = sum_window(accumulator, [math.nan, math.nan, 4.0])
    assert totals == {"loss": Total(sum=4, weight=10)}
    assert skip_counts == SkipCounts(total=9, consecutive=0, max_consecutive=3)
