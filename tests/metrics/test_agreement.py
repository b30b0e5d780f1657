"""Fleiss' kappa against a textbook example."""

import pytest

from emojax.metrics.agreement import compute_fleiss_kappa

# For each item, how many of 14 raters chose each of five categories.
TEXTBOOK_COUNTS = [
    [0, 0, 0, 0, 14],
    [0, 2, 6, 4, 2],
    [0, 0, 3, 5, 6],
    [0, 3, 9, 2, 0],
    [2, 2, 8, 1, 1],
    [7, 7, 0, 0, 0],
    [3, 2, 6, 3, 0],
    [2, 5, 3, 2, 2],
    [6, 5, 2, 1, 0],
    [0, 2, 2, 3, 7],
]


def test_compute_fleiss_kappa_matches_textbook_example():
    ratings = [
        [category for category, count in zip("abcde", item_counts, strict=True) for _ in range(count)]
        for item_counts in TEXTBOOK_COUNTS
    ]
    assert compute_fleiss_kappa(ratings) == pytest.approx(0.210, abs=0.0005)


def test_compute_fleiss_kappa_returns_none_for_one_rater_or_one_category():
    assert compute_fleiss_kappa([["a"], ["b"]]) is None
    assert compute_fleiss_kappa([["a", "a"]]) is None
