"""The bundled emotion classifier for English: logistic regression on the TF-IDF of unigrams and bigrams.

Its weights are trained on GoEmotions (Demszky et al., 2020) by `tools/train_bundled_classifier.py`.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from emojax.text.tokenizer import normalize_token

CLASSIFIER_WEIGHTS_PATH = Path(__file__).with_name("bundled_classifier.npz")

MIN_KNOWN_WORD_FRACTION = 0.5
"""Text counts as English if the classifier knows this fraction of its words. For English conversation it knows 0.9."""


def extract_terms(tokens: Sequence[str]) -> list[str]:
    """Returns the normalized unigrams of `tokens`, followed by their bigrams."""
    words = [normalize_token(token) for token in tokens]
    bigrams = [f"{word} {next_word}" for word, next_word in itertools.pairwise(words)]
    return words + bigrams


@dataclasses.dataclass(frozen=True)
class BundledClassifier:
    """The parameters of the bundled classifier.

    Attributes:
        labels: The labels, in the order of the columns of `weights`.
        term_ids: The row in `idf` and `weights` of each known unigram and bigram.
        idf: The inverse document frequency of each term.
        weights: The coefficients of the logistic regression.
        bias: Its intercepts.
    """

    labels: tuple[str, ...]
    term_ids: dict[str, int]
    idf: Float[np.ndarray, " terms"]
    weights: Float[np.ndarray, "terms labels"]
    bias: Float[np.ndarray, " labels"]

    def supports_language(self, texts: Iterable[Sequence[str]]) -> bool:
        """Returns whether the tokenized `texts` are in English, judging by the fraction of their words it knows."""
        words = [normalize_token(token) for tokens in texts for token in tokens if token[0].isalpha()]
        known_count = sum(word in self.term_ids for word in words)
        return known_count >= MIN_KNOWN_WORD_FRACTION * len(words)

    def predict_probabilities(self, texts: Sequence[Sequence[str]]) -> Float[np.ndarray, "texts labels"]:
        """Returns the probability of each label for each of the tokenized `texts`."""
        logits = np.tile(self.bias, (len(texts), 1))
        for text_logits, tokens in zip(logits, texts, strict=True):
            term_counts = collections.Counter(
                self.term_ids[term] for term in extract_terms(tokens) if term in self.term_ids
            )
            if term_counts:
                term_ids = list(term_counts)
                tfidf = (1 + np.log(list(term_counts.values()))) * self.idf[term_ids]
                text_logits += tfidf @ self.weights[term_ids] / np.sqrt(tfidf @ tfidf)
        unnormalized_probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        return unnormalized_probabilities / unnormalized_probabilities.sum(axis=1, keepdims=True)


@functools.cache
def load_bundled_classifier() -> BundledClassifier:
    """Returns the bundled classifier, whose weights are read once per process."""
    with np.load(CLASSIFIER_WEIGHTS_PATH) as arrays:
        terms = arrays["terms"].tobytes().decode().split("\n")
        return BundledClassifier(
            labels=tuple(arrays["labels"].tolist()),
            term_ids={term: term_id for term_id, term in enumerate(terms)},
            idf=arrays["idf"].astype(np.float64),
            weights=arrays["weights"].astype(np.float64),
            bias=arrays["bias"].astype(np.float64),
        )
