"""The metrics that require only the text of replies, with one function for each group of metrics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emojax.evaluation.judges.models import EntityRecognizer, Judge, LanguageModel
from emojax.evaluation.report import ConfusionMatrix
from emojax.metrics.bootstrap import (
    Statistic,
    make_distinct_count_statistic,
    make_exceedance_statistic,
    make_macro_mean_statistic,
    make_mean_statistic,
    make_perplexity_statistic,
)
from emojax.metrics.embedding_similarity import EMBEDDING_METRICS, compute_corpus_similarities
from emojax.metrics.text_metrics import (
    Tokens,
    WordFrequencies,
    has_repetition,
    make_bleu_statistic,
    make_distinct_n_statistic,
)
from emojax.text.tokenizer import detokenize, normalize_token
from emojax.text.vocabulary import Vocabulary

DISFLUENCY_QUANTILE = 0.9
"""The quantile of the references' loss per token above which a reply is disfluent."""

TokenizedContext = Sequence[Tokens]


class MetricGroup(NamedTuple):
    """The measurements of related metrics.

    Attributes:
        statistics: The corpus-level statistics, by their names in `METRICS`.
        reply_values: Lists with one value per reply, by their keys in saved replies.
    """

    statistics: dict[str, Statistic]
    reply_values: dict[str, Sequence[Any]]


def measure_surface_form(
    replies: Sequence[Tokens], contexts: Sequence[TokenizedContext], vocabulary: Vocabulary
) -> MetricGroup:
    """Measures the diversity and length of `replies`, and the words outside `vocabulary` copied from `contexts`."""
    lengths = [len(reply) for reply in replies]
    repetition_flags = [has_repetition(reply) for reply in replies]
    copied_words = [
        _find_copied_unknown_words(reply, context, vocabulary) for reply, context in zip(replies, contexts, strict=True)
    ]
    statistics = {
        "dist1": make_distinct_n_statistic(replies, 1),
        "dist2": make_distinct_n_statistic(replies, 2),
        "oovs": make_distinct_count_statistic(copied_words, normalize=False),
        "empty": make_mean_statistic([not reply for reply in replies]),
        "length": make_mean_statistic(lengths),
        "looped": make_mean_statistic(repetition_flags),
    }
    return MetricGroup(statistics, {"length": lengths, "looped": repetition_flags, "copied_oovs": copied_words})


def measure_informativeness(
    replies: Sequence[Tokens], contexts: Sequence[TokenizedContext], word_frequencies: WordFrequencies
) -> MetricGroup:
    """Measures the entropy of `replies` under `word_frequencies`, and how many reuse a trigger from `contexts`."""
    surprisals = [word_frequencies.compute_surprisal(reply) for reply in replies]
    triggers = [
        word_frequencies.find_triggers(reply, context) for reply, context in zip(replies, contexts, strict=True)
    ]
    statistics = {
        "entropy": make_mean_statistic(surprisals, [len(reply) for reply in replies]),
        "trigger_rate": make_mean_statistic([bool(words) for words in triggers]),
    }
    return MetricGroup(statistics, {"bits": surprisals, "triggers": triggers})


def measure_bleu(replies: Sequence[Tokens], references: Sequence[Tokens]) -> MetricGroup:
    """Measures the corpus BLEU of `replies` against `references`."""
    return MetricGroup({"bleu": make_bleu_statistic(replies, references)}, {})


def measure_embedding_similarity(
    replies: Sequence[Tokens], references: Sequence[Tokens], vectors_path: Path
) -> MetricGroup:
    """Measures the similarity of `replies` to `references` with the word vectors at `vectors_path`."""
    similarities = compute_corpus_similarities(vectors_path, replies, references)
    values_by_metric = dict(zip(EMBEDDING_METRICS, similarities.T.tolist(), strict=True))
    statistics = {name: make_mean_statistic(values) for name, values in values_by_metric.items()}
    return MetricGroup(statistics, values_by_metric)


def measure_entities(replies: Sequence[Tokens], recognizer: EntityRecognizer) -> MetricGroup:
    """Measures the fraction of `replies` in which `recognizer` finds a named entity."""
    entity_flags = recognizer.has_entity([detokenize(reply) for reply in replies])
    return MetricGroup({"entity_rate": make_mean_statistic(entity_flags)}, {"has_entity": entity_flags})


def measure_fluency(
    replies: Sequence[Tokens], references: Sequence[Tokens], language_model: LanguageModel
) -> MetricGroup:
    """Measures the perplexity of replies without their contexts, and the fraction of them that are disfluent.

    Args:
        replies: The tokenized replies.
        references: The replies in the data. A reply is disfluent if it is empty, or if its loss per token exceeds the
            `DISFLUENCY_QUANTILE` of theirs.
        language_model: The model that scores both.

    Returns:
        The measurements.
    """
    reference_surprisals = language_model.compute_surprisals([detokenize(reference) for reference in references])
    reference_token_losses = [loss / max(token_count, 1) for loss, token_count in reference_surprisals]
    threshold = float(np.quantile(reference_token_losses, DISFLUENCY_QUANTILE))

    surprisals = language_model.compute_surprisals([detokenize(reply) for reply in replies])
    losses, token_counts = zip(*surprisals, strict=True)
    token_losses = [loss / token_count if token_count else np.inf for loss, token_count in surprisals]
    statistics = {
        "fluency": make_perplexity_statistic(losses, token_counts),
        "disfluent": make_exceedance_statistic(token_losses, reference_token_losses, DISFLUENCY_QUANTILE),
    }
    reply_values: dict[str, Sequence[Any]] = {
        "fluency_loss": losses,
        "fluency_tokens": token_counts,
        "disfluent": [token_loss > threshold for token_loss in token_losses],
    }
    return MetricGroup(statistics, reply_values)


def measure_relevance(
    replies: Sequence[Tokens], contexts: Sequence[TokenizedContext], language_model: LanguageModel
) -> MetricGroup:
    """Measures the mean of log p(reply | context) - log p(reply) over `replies` and `contexts`, by `language_model`.

    The gain is not divided by the reply's length, because per token a short generic reply gains as much as a reference.
    """
    texts = [detokenize(reply) for reply in replies]
    context_texts = [[detokenize(turn) for turn in context] for context in contexts]
    unconditional_losses = [loss for loss, _ in language_model.compute_surprisals(texts)]
    conditional_losses = [loss for loss, _ in language_model.compute_surprisals(texts, context_texts)]
    log_ratios = np.subtract(unconditional_losses, conditional_losses).tolist()
    return MetricGroup({"relevance": make_mean_statistic(log_ratios)}, {"relevance": log_ratios})


def measure_emotion_accuracy(
    replies: Sequence[Tokens], target_emotions: Sequence[str], judge: Judge
) -> tuple[MetricGroup, ConfusionMatrix]:
    """Measures how often the judge predicts each reply's target emotion, as a macro average over the emotions.

    Args:
        replies: The tokenized replies.
        target_emotions: One emotion per reply.
        judge: The classifier. It chooses only among the emotions that occur in `target_emotions`.

    Returns:
        The measurements, and the confusion matrix.
    """
    emotions = sorted(set(target_emotions))
    label_indices = [judge.labels.index(emotion) for emotion in emotions]
    probabilities = judge.predict_probabilities(replies)[:, label_indices]
    predicted_emotions = [emotions[index] for index in probabilities.argmax(axis=1)]

    confusion = {emotion: dict.fromkeys(emotions, 0) for emotion in emotions}
    for target_emotion, predicted_emotion in zip(target_emotions, predicted_emotions, strict=True):
        confusion[target_emotion][predicted_emotion] += 1
    correct_mask = np.equal(predicted_emotions, target_emotions)
    statistics = {"emotion_accuracy": make_macro_mean_statistic(correct_mask, target_emotions)}
    return MetricGroup(statistics, {"judged": predicted_emotions}), confusion


def _find_copied_unknown_words(reply: Tokens, context: TokenizedContext, vocabulary: Vocabulary) -> list[str]:
    """Returns the words that `reply` shares with `context` and that `vocabulary` cannot represent, sorted."""
    unknown_words = {normalize_token(token) for token in reply if not _is_representable(token, vocabulary)}
    if not unknown_words:
        return []
    context_words = {normalize_token(token) for turn in context for token in turn}
    return sorted(unknown_words & context_words)


def _is_representable(token: str, vocabulary: Vocabulary) -> bool:
    subwords = vocabulary.split_corpus_tokens([token])
    return all(vocabulary.get_lookup_key(subword) in vocabulary.ids for subword in subwords)
