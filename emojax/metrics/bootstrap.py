"""The bootstrap over dialogues, whose replicates `intervals.py` turns into confidence intervals and paired tests.

A metric is defined as a `Statistic`, a function of per-example weights. Weights of 1 give its value, and resampling
counts give its bootstrap replicates. In shapes, N is the number of examples, G the number of dialogues, and R the
number of replicates.
"""

import statistics
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

REPLICATE_COUNT = 1000
REPLICATE_CHUNK_SIZE = 100
"""The number of replicates that are evaluated at once, which bounds the size of the weight matrix."""

Weights = Float[np.ndarray, "R N"]
DialogueWeights = Float[np.ndarray, "R G"]
Replicates = Float[np.ndarray, " R"]


class Statistic(NamedTuple):
    """A metric as a function of the examples' weights.

    Attributes:
        evaluate: Returns the metric's value under each row of weights, or NaN for a row under which it is undefined.
        trial_count: The number of examples or tokens that the metric averages over.
        counts_distinct_items: Whether a repeated example adds nothing to the metric, so that resampling with
            replacement misstates its variance.
    """

    evaluate: Callable[[Weights], Replicates]
    trial_count: float
    counts_distinct_items: bool = False


class SampleSize(NamedTuple):
    """The amount of data behind an estimate.

    Attributes:
        dialogue_count: The effective number of dialogues, which is less than their number if their sizes differ.
        trial_count: The `trial_count` of the statistic.
    """

    dialogue_count: float
    trial_count: float


class Estimate(NamedTuple):
    """A metric's value with its bootstrap distribution.

    Attributes:
        value: The metric on the original sample.
        replicates: The metric on each resample, shifted so that their mean is `value`.
        sample_size: The size of the sample, or None for scores that were saved without it.
    """

    value: float
    replicates: Replicates
    sample_size: SampleSize | None = None


def make_mean_statistic(values: ArrayLike, counts: ArrayLike | None = None) -> Statistic:
    """Returns the statistic sum(`values`) / sum(`counts`), in which each example's count defaults to 1."""
    numerators = np.asarray(values, float)
    denominators = np.ones_like(numerators) if counts is None else np.asarray(counts, float)
    return Statistic(lambda weights: (weights @ numerators) / (weights @ denominators), denominators.sum())


def make_perplexity_statistic(losses: ArrayLike, token_counts: ArrayLike) -> Statistic:
    """Returns the statistic exp(sum(`losses`) / sum(`token_counts`)), for per-example losses in nats."""
    loss_per_token = make_mean_statistic(losses, token_counts)
    return loss_per_token._replace(evaluate=lambda weights: np.exp(loss_per_token.evaluate(weights)))


def make_macro_mean_statistic(values: ArrayLike, groups: Sequence[str]) -> Statistic:
    """Returns the macro average of `values` over `groups`, in which a rare group counts as much as a frequent one."""
    membership_mask = np.asarray(groups)[:, None] == np.unique(groups)
    values_by_group = membership_mask * np.asarray(values, float)[:, None]
    group_sizes = membership_mask.sum(0)

    def compute_macro_mean(weights: Weights) -> Replicates:
        return np.nanmean((weights @ values_by_group) / (weights @ membership_mask), axis=1)

    return Statistic(compute_macro_mean, trial_count=len(group_sizes) ** 2 / (1 / group_sizes).sum())


def make_exceedance_statistic(values: ArrayLike, reference_values: ArrayLike, quantile: float) -> Statistic:
    """Returns the fraction of `values` above the `quantile` of `reference_values`, which is also resampled."""
    order = np.argsort(reference_values)
    sorted_references = np.asarray(reference_values, float)[order]

    def compute_exceedance(weights: Weights) -> Replicates:
        # This is `np.quantile` of the references, each repeated as often as its weight says.
        cumulative_weights = weights[:, order].cumsum(1)
        positions = (cumulative_weights[:, -1:] - 1) * quantile
        lower_values = sorted_references[(cumulative_weights <= np.floor(positions)).sum(1, keepdims=True)]
        upper_values = sorted_references[(cumulative_weights <= np.ceil(positions)).sum(1, keepdims=True)]
        thresholds = lower_values + (upper_values - lower_values) * (positions % 1)
        return np.average(np.greater(values, thresholds), axis=1, weights=weights)

    return Statistic(compute_exceedance, trial_count=len(order))


def make_distinct_count_statistic(items_by_example: Sequence[Collection[Hashable]], *, normalize: bool) -> Statistic:
    """Returns a statistic that counts the distinct items of all examples.

    Args:
        items_by_example: The items of each example, such as its n-grams.
        normalize: Whether to divide the count by the total number of items.
    """
    example_count = len(items_by_example)
    item_counts = np.array([len(items) for items in items_by_example])
    ids_by_item: dict[Hashable, int] = {}
    item_ids = [ids_by_item.setdefault(item, len(ids_by_item)) for items in items_by_example for item in items]
    example_indices = np.repeat(np.arange(example_count), item_counts)
    occurrence_matrix = sparse.csr_array(
        (np.ones(len(item_ids), np.float32), (item_ids, example_indices)), shape=(len(ids_by_item), example_count)
    )

    def count_distinct(weights: Weights) -> Replicates:
        distinct_counts = np.count_nonzero(occurrence_matrix @ np.float32(weights.T), axis=0)
        return distinct_counts / (weights @ item_counts) if normalize else distinct_counts.astype(float)

    trial_count = len(item_ids) if normalize else example_count
    return Statistic(count_distinct, trial_count, counts_distinct_items=True)


def bootstrap_statistics(
    statistics_by_name: Mapping[str, Statistic],
    dialogue_indices: Int[np.ndarray, " N"],
    replicate_count: int = REPLICATE_COUNT,
) -> dict[str, Estimate | None]:
    """Evaluates statistics on the sample and on its resamples.

    Whole dialogues are resampled, because the examples of one dialogue are not independent. The resamples depend only
    on the number of dialogues, so the replicates of two systems on the same examples are paired.

    Args:
        statistics_by_name: The statistics, by metric name.
        dialogue_indices: The dialogue of each example.
        replicate_count: The number of resamples, which is a multiple of `REPLICATE_CHUNK_SIZE`.

    Returns:
        The estimate of each metric, or None for a metric that is undefined on the sample.
    """
    _, cluster_ids, dialogue_sizes = np.unique(dialogue_indices, return_inverse=True, return_counts=True)
    effective_dialogue_count = float(dialogue_sizes.sum() ** 2 / np.square(dialogue_sizes).sum())
    replicate_chunks: dict[str, list[Replicates]] = {name: [] for name in statistics_by_name}
    estimates = {}
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"), warnings.catch_warnings(action="ignore"):
        replicators = {name: _make_replicator(statistic, cluster_ids) for name, statistic in statistics_by_name.items()}
        for dialogue_weights in _iterate_resampling_weights(len(dialogue_sizes), replicate_count):
            for name, replicate in replicators.items():
                replicate_chunks[name].append(replicate(dialogue_weights))
        for name, statistic in statistics_by_name.items():
            value = float(statistic.evaluate(np.ones((1, len(cluster_ids))))[0])
            sample_size = SampleSize(effective_dialogue_count, float(statistic.trial_count))
            estimates[name] = _build_estimate(value, np.concatenate(replicate_chunks[name]), sample_size)
    return estimates


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Returns the mean of `estimates` of one metric on the same examples, such as those of several seeds."""
    mean_value = statistics.fmean(estimate.value for estimate in estimates)
    return Estimate(mean_value, _stack_replicates(estimates).mean(0), _get_smallest_sample_size(estimates))


def subtract_estimates(estimate: Estimate, baseline: Estimate) -> Estimate:
    """Returns the paired difference of `estimate` from `baseline`, which must be on the same examples."""
    replicates, baseline_replicates = _stack_replicates([estimate, baseline])
    sample_size = _get_smallest_sample_size([estimate, baseline])
    return Estimate(estimate.value - baseline.value, replicates - baseline_replicates, sample_size)


def _stack_replicates(estimates: Sequence[Estimate]) -> Float[np.ndarray, "estimates R"]:
    """Returns the replicates that all `estimates` have. An experiment's result file keeps only the first ones."""
    replicate_count = min(len(estimate.replicates) for estimate in estimates)
    return np.stack([estimate.replicates[:replicate_count] for estimate in estimates])


def _get_smallest_sample_size(estimates: Sequence[Estimate]) -> SampleSize | None:
    return min((estimate.sample_size for estimate in estimates if estimate.sample_size), default=None)


def _iterate_resampling_weights(dialogue_count: int, replicate_count: int) -> Iterator[DialogueWeights]:
    """Yields, one chunk of resamples at a time, how often each dialogue was sampled."""
    rng = np.random.RandomState(0)  # unlike `Generator`, its stream is the same in every NumPy version
    for _ in range(replicate_count // REPLICATE_CHUNK_SIZE):
        resamples = rng.randint(dialogue_count, size=(REPLICATE_CHUNK_SIZE, dialogue_count))
        yield np.array([np.bincount(resample, minlength=dialogue_count) for resample in resamples], float)


def _make_replicator(
    statistic: Statistic, cluster_ids: Int[np.ndarray, " N"]
) -> Callable[[DialogueWeights], Replicates]:
    """Returns the function that gives the replicates of `statistic`, up to a constant, for the dialogues' weights."""
    if not statistic.counts_distinct_items:
        return lambda dialogue_weights: statistic.evaluate(dialogue_weights[:, cluster_ids])
    # These replicates have the jackknife's variance, and are still paired with those of other systems.
    influences = _compute_jackknife_influences(statistic, cluster_ids)
    return lambda dialogue_weights: dialogue_weights @ influences


def _compute_jackknife_influences(statistic: Statistic, cluster_ids: Int[np.ndarray, " N"]) -> Float[np.ndarray, " G"]:
    """Returns each dialogue's contribution to `statistic`, from the value of the sample without that dialogue."""
    dialogue_count = cluster_ids.max() + 1
    omitted_ids = np.arange(dialogue_count)[:, None]
    chunks = np.split(omitted_ids, range(REPLICATE_CHUNK_SIZE, dialogue_count, REPLICATE_CHUNK_SIZE))
    values = np.concatenate([statistic.evaluate((cluster_ids != chunk).astype(float)) for chunk in chunks])
    return np.nan_to_num(np.nanmean(values) - values) * (dialogue_count - 1) / dialogue_count


def _build_estimate(value: float, replicates: Replicates, sample_size: SampleSize) -> Estimate | None:
    """Returns `value` with `replicates` centered on it, or None if `value` is NaN."""
    if np.isnan(value):
        return None
    deviations = np.nan_to_num(replicates - np.nanmean(replicates))
    return Estimate(value, value + deviations, sample_size)
