"""Bootstrap replicates, against direct calculations."""

import numpy as np
import pytest

from emojax.metrics.bootstrap import bootstrap_statistics, make_exceedance_statistic, make_mean_statistic
from emojax.metrics.text_metrics import make_distinct_n_statistic

DIALOGUE_COUNT = 150  # more than one chunk of the jackknife


def bootstrap_statistic(statistic, dialogue_indices):
    return bootstrap_statistics({"metric": statistic}, dialogue_indices)["metric"]


@pytest.mark.parametrize("examples_per_dialogue", [1, 5])
def test_replicates_of_mean_have_standard_error_over_dialogues(examples_per_dialogue):
    values = np.random.default_rng(0).normal(size=DIALOGUE_COUNT)
    statistic = make_mean_statistic(values.repeat(examples_per_dialogue))
    estimate = bootstrap_statistic(statistic, np.arange(DIALOGUE_COUNT).repeat(examples_per_dialogue))
    assert estimate.replicates.std() == pytest.approx(values.std() / np.sqrt(DIALOGUE_COUNT), rel=0.06)


def test_replicates_of_distinct_n_have_jackknife_standard_error():
    words = np.random.default_rng(0).zipf(1.3, size=(DIALOGUE_COUNT, 2, 4)).astype(str)
    subsamples = [np.delete(words, index, axis=0) for index in range(DIALOGUE_COUNT)]
    values = [np.unique(subsample).size / subsample.size for subsample in subsamples]
    statistic = make_distinct_n_statistic(words.reshape(-1, 4).tolist(), 1)
    estimate = bootstrap_statistic(statistic, np.arange(DIALOGUE_COUNT).repeat(2))
    assert estimate.replicates.std() == pytest.approx(np.std(values) * np.sqrt(DIALOGUE_COUNT - 1), rel=0.06)


def test_exceedance_statistic_matches_quantile_of_repeated_references():
    rng = np.random.default_rng(0)
    values, reference_values = rng.normal(size=(2, 30))
    weights = rng.poisson(size=(50, 30))
    expected = [np.mean(values.repeat(row) > np.quantile(reference_values.repeat(row), 0.9)) for row in weights]
    assert make_exceedance_statistic(values, reference_values, 0.9).evaluate(weights) == pytest.approx(expected)
