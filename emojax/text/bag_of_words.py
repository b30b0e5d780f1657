"""Bag-of-words models over token ids: stop words, LDA topics and logistic regression.

Each function imports scikit-learn itself, because it is slow to import and seldom needed.
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

FREQUENT_TOKEN_FRACTION = 0.75
"""The most frequent words, which together account for at most this fraction of all tokens, count as stop words."""
TOPIC_WORD_PRIOR = 0.01
"""The pseudocount that LDA's Dirichlet prior adds to every word of every topic."""


def build_count_matrix(texts: Sequence[Int[np.ndarray, " _"]], vocab_size: int) -> sparse.csr_array:
    """Returns the `(len(texts), vocab_size)` matrix that counts each token id in each of `texts`."""
    text_indices = np.repeat(np.arange(len(texts), dtype=np.int32), [len(text) for text in texts])
    token_ids = np.concatenate(texts).astype(np.int32)
    return sparse.csr_array((np.ones(len(token_ids)), (text_indices, token_ids)), shape=(len(texts), vocab_size))


def get_stop_words(word_counts: Mapping[str, float]) -> set[str]:
    """Returns the most frequent words in `word_counts`, the English function words, and the contractions of both."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    frequent_mask = _compute_frequent_mask(np.array(list(word_counts.values())))
    frequent_words = {word for word, is_frequent in zip(word_counts, frequent_mask, strict=True) if is_frequent}
    stop_words = frequent_words | ENGLISH_STOP_WORDS
    contractions = {word for word in word_counts if word.endswith("n't") or word.partition("'")[0] in stop_words}
    return stop_words | contractions


def fit_lda_topic_counts(
    count_matrix: sparse.csr_array, topic_count: int, seed: int, word_mask: Bool[np.ndarray, " V"] | bool = True
) -> Float[np.ndarray, "V topics"]:
    """Fits latent Dirichlet allocation (LDA) to a corpus, without its most frequent words.

    Args:
        count_matrix: The corpus, from `build_count_matrix`.
        topic_count: The number of topics.
        seed: The random seed.
        word_mask: The words that may belong to a topic. Default: all.

    Returns:
        The expected number of times that each word is assigned to each topic, without the prior. The rows of the
        most frequent words and of words outside `word_mask` are 0.
    """
    from sklearn.decomposition import LatentDirichletAllocation

    word_counts = count_matrix.sum(0)
    topic_counts = np.zeros((count_matrix.shape[1], topic_count), np.float32)
    modeled_ids = np.flatnonzero(word_mask & (word_counts > 0) & ~_compute_frequent_mask(word_counts))
    if len(modeled_ids):
        model = LatentDirichletAllocation(topic_count, topic_word_prior=TOPIC_WORD_PRIOR, random_state=seed)
        model.fit(count_matrix[:, modeled_ids])
        topic_counts[modeled_ids] = np.maximum(model.components_.T - TOPIC_WORD_PRIOR, 0)
    return topic_counts


def fit_logistic_regression(
    count_matrix: sparse.csr_array, labels: Int[np.ndarray, " N"], class_count: int, penalty: float = 1
) -> tuple[Float[np.ndarray, "V classes"], Float[np.ndarray, " classes"]]:
    """Fits a logistic regression in which every class has the same total weight.

    Args:
        count_matrix: The texts, from `build_count_matrix`.
        labels: The class index of each text.
        class_count: The number of classes, including any that `labels` lacks.
        penalty: The regularization strength.

    Returns:
        The weights and the biases. They are 0 for a class that `labels` lacks, and all 0 if it has only one class.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    weights = np.zeros((count_matrix.shape[1], class_count), np.float32)
    biases = np.zeros(class_count, np.float32)
    if len(np.unique(labels)) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(alpha=penalty, class_weight="balanced").fit(count_matrix, labels)
        # A binary model has coefficients only for its second class, so the first keeps its zeros.
        fitted_classes = model.classes_[-len(model.coef_) :]
        weights[:, fitted_classes] = model.coef_.T
        biases[fitted_classes] = model.intercept_
    return weights, biases


def _compute_frequent_mask(word_counts: Float[np.ndarray, " V"]) -> Bool[np.ndarray, " V"]:
    """Marks the most frequent words, up to `FREQUENT_TOKEN_FRACTION` of all tokens. Ties favor the lower index."""
    descending_order = np.argsort(-word_counts, kind="stable")
    ranks = np.argsort(descending_order)
    cumulative_counts = word_counts[descending_order].cumsum()
    return cumulative_counts[ranks] <= FREQUENT_TOKEN_FRACTION * word_counts.sum()
