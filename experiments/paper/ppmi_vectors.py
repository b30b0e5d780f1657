"""Trains word vectors by an SVD of positive PMI (Levy, Goldberg and Dagan, 2015), where no pretrained ones exist."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from emojax.data.dialogue_store import DialogueDataset
from emojax.text.tokenizer import normalize_token

VECTOR_SIZE = 100
WINDOW_SIZE = 5
MIN_WORD_COUNT = 3
CONTEXT_SMOOTHING_EXPONENT = 0.75
SINGULAR_VALUE_EXPONENT = 0.5
DESCRIPTION = (
    f"{VECTOR_SIZE}-dimensional, and trained on the corpus's training split"
    f" (an SVD of positive PMI, with a window of {WINDOW_SIZE} words)"
)

_NO_WORD = -1


def write_ppmi_vectors(dialogues: DialogueDataset, output_path: Path) -> None:
    """Trains vectors on all turns of `dialogues`, and writes them to `output_path` in GloVe's text format."""
    turns = [[normalize_token(token) for token in turn.tokens] for dialogue in dialogues for turn in dialogue.turns]
    word_counts = collections.Counter(word for turn in turns for word in turn)
    words = [word for word, count in word_counts.most_common() if count >= MIN_WORD_COUNT]
    cooccurrences = _count_cooccurrences(turns, {word: word_id for word_id, word in enumerate(words)})
    left_vectors, singular_values, _ = randomized_svd(_compute_ppmi(cooccurrences), VECTOR_SIZE, random_state=0)
    vectors = left_vectors * singular_values**SINGULAR_VALUE_EXPONENT

    lines = []
    for word, vector in zip(words, vectors, strict=True):
        lines.append(" ".join([word, *(f"{component:.4f}" for component in vector)]))
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _count_cooccurrences(turns: Sequence[Sequence[str]], word_ids: Mapping[str, int]) -> sparse.coo_array:
    """Returns the symmetric matrix of how often two words occur within WINDOW_SIZE positions in one turn."""
    flat_ids = []
    for turn in turns:
        flat_ids += [word_ids.get(word, _NO_WORD) for word in turn]
        flat_ids += [_NO_WORD] * WINDOW_SIZE  # so that no window spans two turns
    token_ids = np.array(flat_ids)

    pairs = np.hstack([[token_ids[distance:], token_ids[:-distance]] for distance in range(1, WINDOW_SIZE + 1)])
    pairs = pairs[:, pairs.min(0) != _NO_WORD]
    row_ids, column_ids = np.hstack([pairs, pairs[::-1]])
    cooccurrences = sparse.coo_array((np.ones(len(row_ids)), (row_ids, column_ids)), (len(word_ids), len(word_ids)))
    cooccurrences.sum_duplicates()
    return cooccurrences


def _compute_ppmi(cooccurrences: sparse.coo_array) -> sparse.csr_array:
    """Returns the positive pointwise mutual information, with a smoothed distribution of the context words."""
    word_totals = cooccurrences.sum(0)
    smoothed_totals = word_totals**CONTEXT_SMOOTHING_EXPONENT
    context_probabilities = smoothed_totals / smoothed_totals.sum()
    ppmi = cooccurrences.copy()
    ppmi.data = np.log(ppmi.data / word_totals[ppmi.row] / context_probabilities[ppmi.col]).clip(0)
    return ppmi.tocsr()
