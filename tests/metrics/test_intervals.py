"""The coverage of every metric's interval and the size of its paired test, on simulated data with known values."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import stats

from emojax.evaluation.metric_definitions import METRICS
from emojax.metrics.bootstrap import (
    bootstrap_statistics,
    make_exceedance_statistic,
    make_mean_statistic,
    subtract_estimates,
)
from emojax.metrics.intervals import PROPORTION, UNBOUNDED_MEAN, compute_interval, compute_p_value
from emojax.metrics.text_metrics import make_distinct_n_statistic
from tests.support.simulated_scores import SCENARIOS, simulate_trials

TRIAL_COUNT = 400
REPLICATE_COUNT = 100
"""As many as an experiment's result file keeps. More would only make the standard errors less noisy."""
DIALOGUE_SIZES = {"10 replies": [1] * 10, "24 replies": [1] * 24, "20 unequal dialogues": [1, 2, 3, 6] * 5}


@functools.cache
def simulate_scenario(scenario_name, design_name):
    return simulate_trials(SCENARIOS[scenario_name], DIALOGUE_SIZES[design_name], TRIAL_COUNT, REPLICATE_COUNT)


def estimate_mean(values, dialogue_indices=None):
    dialogue_indices = np.arange(len(values)) if dialogue_indices is None else dialogue_indices
    return bootstrap_statistics({"mean": make_mean_statistic(values)}, dialogue_indices)["mean"]


def test_every_metric_has_a_scenario():
    assert {name for scenario in SCENARIOS.values() for name in scenario.metric_names} == set(METRICS)


@pytest.mark.parametrize("design_name", DIALOGUE_SIZES)
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_compute_interval_covers_true_value_and_stays_within_range(scenario_name, design_name):
    estimates, true_value = simulate_scenario(scenario_name, design_name)
    (scale,) = {METRICS[name].scale for name in SCENARIOS[scenario_name].metric_names}
    lower_bounds, upper_bounds = np.array([compute_interval(estimate, scale) for estimate in estimates]).T
    assert np.mean((lower_bounds <= true_value) & (true_value <= upper_bounds)) >= 0.9
    assert scale.minimum <= lower_bounds.min()
    assert upper_bounds.max() <= scale.maximum


@pytest.mark.parametrize("design_name", DIALOGUE_SIZES)
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_compute_p_value_rarely_rejects_equal_systems(scenario_name, design_name):
    estimates, _ = simulate_scenario(scenario_name, design_name)
    p_values = np.array([compute_p_value(subtract_estimates(*pair)) for pair in itertools.pairwise(estimates)])
    assert np.mean(p_values < 0.05) <= 0.1


@pytest.mark.parametrize("success_count", [0, 3, 200, 400])
def test_interval_of_independent_trials_is_close_to_clopper_pearson(success_count):
    expected = stats.binomtest(success_count, 400).proportion_ci()
    actual = compute_interval(estimate_mean(np.arange(400) < success_count), PROPORTION)
    assert actual == pytest.approx(expected, abs=0.003)


def test_interval_and_p_value_of_normal_mean_are_close_to_t_test():
    values = np.random.default_rng(0).normal(0.1, size=400)
    expected = stats.ttest_1samp(values, 0)
    estimate = estimate_mean(values.repeat(5), np.arange(400).repeat(5))
    assert compute_interval(estimate, UNBOUNDED_MEAN) == pytest.approx(expected.confidence_interval(), abs=0.012)
    assert compute_p_value(estimate) == pytest.approx(expected.pvalue, rel=0.2)


def test_interval_of_distinct_n_ends_at_1_when_all_words_differ():
    statistic = make_distinct_n_statistic([[str(index)] for index in range(24)], 1)
    lower_bound, upper_bound = compute_interval(
        bootstrap_statistics({"dist1": statistic}, np.arange(24))["dist1"], METRICS["dist1"].scale
    )
    assert 0.8 < lower_bound < upper_bound == 1


def test_interval_is_informative_when_rate_is_0_but_resampled_threshold_varies():
    statistic = make_exceedance_statistic(np.linspace(10, 20, 24), np.arange(24), 0.9)
    estimate = bootstrap_statistics({"disfluent": statistic}, np.arange(24))["disfluent"]
    assert estimate.replicates.std() > 0
    assert compute_interval(estimate, PROPORTION) == pytest.approx([0, 0.2], abs=0.05)


def test_one_dialogue_gives_no_interval_and_no_significance():
    estimate = estimate_mean([1, 2, 3], np.zeros(3, int))
    assert compute_interval(estimate, UNBOUNDED_MEAN) is None
    assert compute_p_value(estimate) == 1


def test_infinite_value_has_no_interval():
    assert compute_interval(estimate_mean([1, 2, math.inf]), METRICS["ppl"].scale) is None


def test_p_value_of_constant_difference_is_that_of_sign_test():
    assert compute_p_value(estimate_mean([1] * 4)) == pytest.approx(stats.binomtest(4, 4).pvalue)
