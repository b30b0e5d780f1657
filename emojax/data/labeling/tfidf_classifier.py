"""An emotion classifier that is trained on the labeled turns of a user's corpus."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from emojax.data.labeling.bundled_classifier import extract_terms
from emojax.errors import UserError

log = logging.getLogger(__name__)

FOLD_COUNT = 3
"""The number of cross-validation folds, and thus the fewest turns that each label needs."""
L2_PENALTY = 0.25
MAX_ITERATIONS = 1000


class TfidfClassifier:
    """Logistic regression on the TF-IDF of unigrams and bigrams, like the bundled classifier.

    Attributes:
        labels: The labels, in the order of the columns of `predict_probabilities`.
    """

    def __init__(self, texts: Sequence[Sequence[str]], text_labels: Sequence[str]) -> None:
        """Trains on the tokenized `texts` and their `text_labels`, and logs the cross-validated accuracy.

        Raises:
            UserError: If there are fewer than two labels, or a label has fewer than `FOLD_COUNT` texts.
        """
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import cross_val_score
        from sklearn.pipeline import make_pipeline

        label_counts = Counter(text_labels)
        _validate_label_counts(label_counts)
        # The square root of the weights that would balance the labels exactly.
        class_weights = {
            label: (len(text_labels) / len(label_counts) / count) ** 0.5 for label, count in label_counts.items()
        }
        self._pipeline = make_pipeline(
            TfidfVectorizer(analyzer=extract_terms, sublinear_tf=True),
            LogisticRegression(alpha=L2_PENALTY, class_weight=class_weights, max_iter=MAX_ITERATIONS),
        )

        accuracy = cross_val_score(self._pipeline, texts, text_labels, cv=FOLD_COUNT).mean()
        majority_accuracy = max(label_counts.values()) / len(text_labels)
        log.info(
            f"Trained on {len(text_labels):,} labeled turns: {accuracy:.0%} accuracy in {FOLD_COUNT}-fold"
            f" cross-validation, against {majority_accuracy:.0%} for the most frequent label"
        )
        self._pipeline.fit(texts, text_labels)
        self.labels: list[str] = self._pipeline.classes_.tolist()

    def predict_probabilities(self, texts: Sequence[Sequence[str]]) -> Float[np.ndarray, "texts labels"]:
        """Returns the probability of each label for each of the tokenized `texts`."""
        return self._pipeline.predict_proba(texts)


def _validate_label_counts(label_counts: Counter[str]) -> None:
    if len(label_counts) < 2 or min(label_counts.values()) < FOLD_COUNT:
        formatted_counts = ", ".join(f"{count:,} {label}" for label, count in label_counts.items())
        raise UserError(
            f"training a classifier requires at least 2 labels with at least {FOLD_COUNT} turns each, but the data has"
            f" {formatted_counts}; label more turns, or use `labels`=model for the bundled classifier's emotions"
        )
