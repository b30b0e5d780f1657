"""The metrics of keyword models: the perplexity of their segments, and the accuracy of E-SCBA's direction selector."""

import functools

import numpy as np

from emojax.data.examples import Batch, Examples
from emojax.evaluation.likelihood import compute_importance_weights
from emojax.metrics.bootstrap import Statistic, make_mean_statistic
from emojax.models.family import get_keyword_types
from emojax.runs.loaded_model import LoadedModel
from emojax.text.vocabulary import END, PAD, Vocabulary


def apply_keyword_metrics(
    likelihood_statistics: dict[str, Statistic], model: LoadedModel, examples: Examples, batch_size: int
) -> dict[str, Statistic]:
    """Replaces the likelihood metrics of a keyword model with the metrics that apply to it.

    A keyword model scores only one way to build a reply, so its perplexity is not comparable with that of a
    left-to-right model, and is reported under another name.

    Args:
        likelihood_statistics: The result of `LikelihoodTerms.build_statistics`.
        model: The model to evaluate.
        examples: The examples that the statistics were computed on.
        batch_size: The number of examples per batch.

    Returns:
        For a keyword model, `ppl_parts`, and the direction metrics if it has both keywords. For any other model,
        `likelihood_statistics`.
    """
    keyword_types = get_keyword_types(model.family)
    if not keyword_types:
        return likelihood_statistics
    statistics = {"ppl_parts": likelihood_statistics["ppl"]}
    if len(keyword_types) > 1:
        statistics |= _compute_direction_statistics(model, examples, batch_size)
    return statistics


def strip_final_punctuation(batch: Batch, vocabulary: Vocabulary) -> Batch:
    """Returns `batch` with each reply ending at its last word: a token that is alphanumeric or outside `vocabulary`."""
    punctuation_ids = [token_id for token_id, token in enumerate(vocabulary.words) if not any(map(str.isalnum, token))]
    word_mask = ~np.isin(batch.reply, [PAD, END, *punctuation_ids])
    remaining_word_counts = word_mask[:, ::-1].cumsum(1)[:, ::-1]
    keep_mask = remaining_word_counts > 0
    stripped_lengths = keep_mask.sum(1, keepdims=True)
    # A row with no word, such as a padding row, gets no EOS token.
    eos_mask = (np.arange(keep_mask.shape[1]) == stripped_lengths) & (stripped_lengths > 0)
    stripped_replies = np.where(keep_mask, batch.reply, PAD)
    return batch._replace(reply=np.where(eos_mask, END, stripped_replies))


def _compute_direction_statistics(model: LoadedModel, examples: Examples, batch_size: int) -> dict[str, Statistic]:
    """Returns the accuracy of the direction selector on the references, and that of the majority-class baseline."""
    compute_terms = functools.partial(
        compute_importance_weights, model, examples, sample_count=1, batch_size=batch_size, seed=0
    )
    terms = compute_terms()
    # Final punctuation almost determines the direction, so the selector is also evaluated without it.
    stripped_terms = compute_terms(transform_batch=lambda batch: strip_final_punctuation(batch, model.run.vocabulary))
    is_majority_backward = terms["backward"].mean() > 0.5
    return {
        "direction_accuracy": make_mean_statistic(terms["direction_accuracy"]),
        "direction_unmarked": make_mean_statistic(stripped_terms["direction_accuracy"]),
        "direction_majority": make_mean_statistic(terms["backward"] == is_majority_backward),
    }
