"""Inter-rater agreement."""

from collections.abc import Sequence

import numpy as np


def compute_fleiss_kappa(ratings: Sequence[Sequence[str]]) -> float | None:
    """Returns Fleiss' kappa: the agreement among raters, corrected for chance.

    Args:
        ratings: For each item, one answer per rater. All items must have the same number of answers.

    Returns:
        The kappa, or None where it is undefined: with one rater, or when all answers are equal.
    """
    categories = sorted({answer for answers in ratings for answer in answers})
    rater_count = len(ratings[0])
    if rater_count < 2 or len(categories) < 2:
        return None
    counts = np.array([[answers.count(category) for category in categories] for answers in ratings])
    observed_agreement = (counts * (counts - 1)).sum(1).mean() / (rater_count * (rater_count - 1))
    chance_agreement = np.square(counts.sum(0) / counts.sum()).sum()
    return float((observed_agreement - chance_agreement) / (1 - chance_agreement))
