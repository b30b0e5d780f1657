"""Evaluates bootstrap statistics on the original sample."""

import numpy as np

from emojax.evaluation.likelihood import estimate_likelihood
from emojax.metrics.bootstrap import bootstrap_statistics


def evaluate_statistic(statistic, count):
    """Returns the value of `statistic` on its `count` examples, or None if it is undefined."""
    estimate = bootstrap_statistics({"metric": statistic}, np.arange(count))["metric"]
    return None if estimate is None else estimate.value


def compute_perplexities(model, examples, samples=3, batch_size=2):
    """Returns the likelihood metrics of `model` on `examples` by name, from `samples` importance samples."""
    statistics = estimate_likelihood(model, examples, samples, batch_size, seed=0).build_statistics()
    return {name: evaluate_statistic(statistic, len(examples)) for name, statistic in statistics.items()}
