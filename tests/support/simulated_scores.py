"""Simulated evaluations with known true scores, to measure the coverage of intervals and the size of paired tests."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from emojax.metrics.bootstrap import (
    Statistic,
    bootstrap_statistics,
    make_distinct_count_statistic,
    make_exceedance_statistic,
    make_macro_mean_statistic,
    make_mean_statistic,
    make_perplexity_statistic,
)
from emojax.metrics.text_metrics import make_bleu_statistic, make_distinct_n_statistic

POPULATION_SIZE = 100_000
DIALOGUE_CORRELATION = 0.5
"""The correlation between the latent normal variables of two examples in one dialogue."""
WORDS = np.array([f"w{rank}" for rank in range(1000)])


class Scenario(NamedTuple):
    """A distribution of one statistic.

    Attributes:
        metric_names: The metrics that are computed with this statistic.
        sample_statistic: Samples it, given a generator and the dialogue index of each example.
        population_size: The number of examples on which its true value is computed.
    """

    metric_names: tuple[str, ...]
    sample_statistic: Callable[[np.random.Generator, np.ndarray], Statistic]
    population_size: int = POPULATION_SIZE


def sample_latents(rng, dialogue_indices, correlation=DIALOGUE_CORRELATION):
    """Returns a standard normal variable for each example, with `correlation` within a dialogue."""
    dialogue_effects, example_effects = rng.normal(size=(2, len(dialogue_indices)))
    return np.sqrt(correlation) * dialogue_effects[dialogue_indices] + np.sqrt(1 - correlation) * example_effects


def sample_flags(rng, dialogue_indices, rate, correlation=DIALOGUE_CORRELATION):
    return sample_latents(rng, dialogue_indices, correlation) < special.ndtri(rate)


def sample_lengths(rng, dialogue_indices):
    return np.ceil(np.exp(1.8 + 0.6 * sample_latents(rng, dialogue_indices))).astype(int)


def sample_texts(rng, dialogue_indices, generic_rate):
    """Returns texts with Zipfian words, of which a fraction `generic_rate` are one fixed text."""
    lengths = sample_lengths(rng, dialogue_indices)
    words = WORDS[(len(WORDS) ** rng.random(lengths.sum())).astype(int)]
    texts = [text.tolist() for text in np.split(words, lengths.cumsum()[:-1])]
    generic_mask = sample_flags(rng, dialogue_indices, generic_rate)
    return [
        ["i", "do", "not", "know"] if is_generic else text for text, is_generic in zip(texts, generic_mask, strict=True)
    ]


def sample_rate(rng, dialogue_indices, rate, correlation=DIALOGUE_CORRELATION):
    return make_mean_statistic(sample_flags(rng, dialogue_indices, rate, correlation))


def sample_accuracy(rng, dialogue_indices, accuracies, emotion_cycle):
    """Samples a macro average, in which the examples repeat `emotion_cycle` and each emotion has its own accuracy."""
    emotion_ids = np.resize(emotion_cycle, len(dialogue_indices))
    return make_macro_mean_statistic(sample_flags(rng, dialogue_indices, np.take(accuracies, emotion_ids)), emotion_ids)


def sample_disfluency(rng, dialogue_indices, shift):
    reply_losses = sample_latents(rng, dialogue_indices) + shift
    return make_exceedance_statistic(reply_losses, sample_latents(rng, dialogue_indices), 0.9)


def sample_token_mean(rng, dialogue_indices, make_statistic, mean, log_deviation):
    """Samples a statistic of per-token values that are lognormal around `mean`."""
    lengths = sample_lengths(rng, dialogue_indices)
    return make_statistic(lengths * mean * np.exp(log_deviation * sample_latents(rng, dialogue_indices)), lengths)


def sample_length(rng, dialogue_indices):
    return make_mean_statistic(sample_lengths(rng, dialogue_indices))


def sample_relevance(rng, dialogue_indices):
    return make_mean_statistic(3 * np.exp(0.7 * sample_latents(rng, dialogue_indices)) - 2)


def sample_similarity(rng, dialogue_indices, empty_rate):
    """Samples cosines near 0.9, and the 0 of an empty reply."""
    cosines = np.tanh(1.5 + 0.3 * sample_latents(rng, dialogue_indices))
    return make_mean_statistic(cosines * ~sample_flags(rng, dialogue_indices, empty_rate))


def sample_distinct_n(rng, dialogue_indices, order, generic_rate):
    return make_distinct_n_statistic(sample_texts(rng, dialogue_indices, generic_rate), order)


def sample_copied_words(rng, dialogue_indices, rate):
    """Samples the number of distinct copied words, in which each dialogue has two words to copy."""
    word_ids = 2 * dialogue_indices + rng.integers(2, size=len(dialogue_indices))
    copy_mask = sample_flags(rng, dialogue_indices, rate)
    words = [[word_id] if is_copied else [] for word_id, is_copied in zip(word_ids, copy_mask, strict=True)]
    return make_distinct_count_statistic(words, normalize=False)


def sample_bleu(rng, dialogue_indices, match_rate):
    """Samples the BLEU of replies that equal their references at `match_rate`, and are otherwise unrelated to them."""
    references = sample_texts(rng, dialogue_indices, 0)
    other_texts = sample_texts(rng, dialogue_indices, 0)
    match_mask = sample_flags(rng, dialogue_indices, match_rate)
    replies = [references[index] if is_match else other_texts[index] for index, is_match in enumerate(match_mask)]
    return make_bleu_statistic(replies, references)


def build_scenario(metric_names, sample_statistic, population_size=POPULATION_SIZE, **parameters):
    return Scenario(tuple(metric_names.split()), functools.partial(sample_statistic, **parameters), population_size)


_RATES = "entity_rate trigger_rate looped cut_off empty direction_accuracy direction_unmarked direction_majority"
_PERPLEXITIES = "ppl ppl_elbo ppl_reconstruction ppl_marks ppl_parts fluency"
_SIMILARITIES = "embedding_average greedy_matching vector_extrema"
SCENARIOS = {
    **{f"rate {rate}": build_scenario(_RATES, sample_rate, rate=rate) for rate in (0, 0.02, 0.5, 0.95, 1)},
    "rate by dialogue": build_scenario(_RATES, sample_rate, rate=0.1, correlation=1),
    "balanced accuracy": build_scenario(
        "emotion_accuracy", sample_accuracy, accuracies=np.linspace(0.7, 1, 8), emotion_cycle=range(8)
    ),
    "unbalanced accuracy": build_scenario(
        "emotion_accuracy", sample_accuracy, accuracies=[0.95, 0.5], emotion_cycle=[1] + [0] * 9
    ),
    "fluent": build_scenario("disfluent", sample_disfluency, shift=-1),
    "disfluent": build_scenario("disfluent", sample_disfluency, shift=1),
    "perplexity": build_scenario(
        _PERPLEXITIES, sample_token_mean, make_statistic=make_perplexity_statistic, mean=4, log_deviation=0.25
    ),
    "perplexity near 1": build_scenario(
        _PERPLEXITIES, sample_token_mean, make_statistic=make_perplexity_statistic, mean=0.01, log_deviation=0.7
    ),
    "entropy": build_scenario(
        "entropy kl", sample_token_mean, make_statistic=make_mean_statistic, mean=8, log_deviation=0.2
    ),
    "length": build_scenario("length", sample_length),
    "relevance": build_scenario("relevance", sample_relevance),
    "similarity": build_scenario(_SIMILARITIES, sample_similarity, empty_rate=0),
    "similarity with empty replies": build_scenario(_SIMILARITIES, sample_similarity, empty_rate=0.03),
    "distinct-1": build_scenario("dist1", sample_distinct_n, order=1, generic_rate=0.2),
    "distinct-2 near 1": build_scenario("dist2", sample_distinct_n, order=2, generic_rate=0),
    "distinct-2 near 0": build_scenario("dist2", sample_distinct_n, order=2, generic_rate=0.95),
    "rare copies": build_scenario("oovs", sample_copied_words, rate=0.03),
    "frequent copies": build_scenario("oovs", sample_copied_words, rate=0.7),
    "low BLEU": build_scenario("bleu", sample_bleu, population_size=5000, match_rate=0.02),
    "high BLEU": build_scenario("bleu", sample_bleu, population_size=5000, match_rate=0.5),
}


def simulate_trials(scenario, dialogue_sizes, trial_count, replicate_count, seed=0):
    """Evaluates a scenario on independent samples.

    Args:
        scenario: The distribution to sample.
        dialogue_sizes: The number of examples in each dialogue of a sample.
        trial_count: The number of samples.
        replicate_count: The number of bootstrap replicates of each sample.
        seed: The seed of the samples.

    Returns:
        The `Estimate` of each sample, and the true value. That of a count of distinct items depends on the sample
        size, so it is the mean over the samples.
    """
    rng = np.random.default_rng(seed)
    dialogue_indices = np.repeat(np.arange(len(dialogue_sizes)), dialogue_sizes)
    statistics = {str(index): scenario.sample_statistic(rng, dialogue_indices) for index in range(trial_count)}
    estimates = list(bootstrap_statistics(statistics, dialogue_indices, replicate_count).values())
    if statistics["0"].counts_distinct_items:
        return estimates, np.mean([estimate.value for estimate in estimates])
    return estimates, compute_population_value(scenario)


@functools.cache
def compute_population_value(scenario):
    population = scenario.sample_statistic(np.random.default_rng(1), np.arange(scenario.population_size))
    return population.evaluate(np.ones((1, scenario.population_size)))[0]
