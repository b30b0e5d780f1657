"""The similarity of a reply's word vectors to its reference's (Liu et al., 2016)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from emojax.metrics.text_metrics import Tokens
from emojax.text.tokenizer import normalize_token
from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from emojax.text.word_vectors import read_word_vectors

EMBEDDING_METRICS = ("embedding_average", "greedy_matching", "vector_extrema")
PREFERRED_VECTOR_SIZE = 300
"""Selects the file in an archive that has vectors of several sizes, such as glove.6B.zip."""
MIN_NORM = 1e-12

SentenceVectors = Float[np.ndarray, "tokens I"]


def compute_similarities(reply: SentenceVectors, reference: SentenceVectors) -> tuple[float, float, float]:
    """Returns the `EMBEDDING_METRICS` of `reply` against `reference`, which are all 0 if either is empty.

    The embedding average is the ME-VRPG paper's Eq. 43.
    """
    if not len(reply) or not len(reference):
        return 0.0, 0.0, 0.0
    cosines = _normalize_vectors(reply) @ _normalize_vectors(reference).T
    embedding_average = _compute_cosine(reply.sum(0), reference.sum(0))
    greedy_matching = float(cosines.max(0).mean() + cosines.max(1).mean()) / 2
    vector_extrema = _compute_cosine(_compute_extrema(reply), _compute_extrema(reference))
    return embedding_average, greedy_matching, vector_extrema


def compute_corpus_similarities(
    vectors_path: Path, replies: Sequence[Tokens], references: Sequence[Tokens]
) -> Float[np.ndarray, "N 3"]:
    """Computes the `EMBEDDING_METRICS` of each reply against its reference.

    Args:
        vectors_path: A text file of word vectors. A word that it lacks gets the mean vector of the references'
            distinct words.
        replies: The tokenized replies.
        references: One tokenized reference per reply.

    Returns:
        One row per reply, and one column per metric.
    """
    reference_words = _collect_words(references)
    reply_only_words = _collect_words(replies) - reference_words
    vocabulary = Vocabulary((*SPECIAL_TOKENS, *sorted(reference_words), *sorted(reply_only_words)), 0)
    vectors, has_vector_mask, _ = read_word_vectors(vectors_path, vocabulary, PREFERRED_VECTOR_SIZE)

    reference_end = len(SPECIAL_TOKENS) + len(reference_words)
    reference_vectors = vectors[:reference_end][has_vector_mask[:reference_end]]
    vectors[~has_vector_mask] = reference_vectors.sum(0) / max(1, len(reference_vectors))

    def embed_tokens(tokens: Tokens) -> SentenceVectors:
        return vectors[[vocabulary.ids[normalize_token(token)] for token in tokens]]

    similarities = [
        compute_similarities(embed_tokens(reply), embed_tokens(reference))
        for reply, reference in zip(replies, references, strict=True)
    ]
    return np.array(similarities)


def _collect_words(sentences: Sequence[Tokens]) -> set[str]:
    return {normalize_token(token) for tokens in sentences for token in tokens} - set(SPECIAL_TOKENS)


def _normalize_vectors(vectors: Float[np.ndarray, "*N I"]) -> Float[np.ndarray, "*N I"]:
    norms = np.sqrt(np.square(vectors).sum(-1, keepdims=True))
    return vectors / np.maximum(norms, MIN_NORM)


def _compute_cosine(left: Float[np.ndarray, " I"], right: Float[np.ndarray, " I"]) -> float:
    return float(_normalize_vectors(left) @ _normalize_vectors(right))


def _compute_extrema(sentence: SentenceVectors) -> Float[np.ndarray, " I"]:
    """Returns the value of the largest magnitude in each dimension."""
    maxima = sentence.max(0)
    minima = sentence.min(0)
    return np.where(maxima > np.abs(minima), maxima, minima)
