"""Finds the emotions that have too few training examples for a model to learn them."""

from collections.abc import Mapping

MIN_EMOTION_EXAMPLE_COUNT = 20
"""An emotion with fewer training examples than this is reported wherever it is offered."""


def select_rare_emotions(emotion_counts: Mapping[str, int]) -> dict[str, int]:
    """Returns the entries of `emotion_counts` that are below `MIN_EMOTION_EXAMPLE_COUNT`."""
    return {emotion: count for emotion, count in emotion_counts.items() if count < MIN_EMOTION_EXAMPLE_COUNT}


def format_rare_emotion_warning(rare_emotions: Mapping[str, int]) -> str:
    """Returns a warning that lists `rare_emotions`, a result of `select_rare_emotions`, with their counts."""
    counts = ", ".join(f"{emotion} ({count})" for emotion, count in rare_emotions.items())
    return (
        f"Warning: replies may not express the emotions with fewer than {MIN_EMOTION_EXAMPLE_COUNT} training"
        f" examples: {counts}"
    )
