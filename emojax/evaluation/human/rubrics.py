"""The rating protocol of each paper's human evaluation."""

from collections.abc import Mapping
from typing import NamedTuple

Criteria = Mapping[str, Mapping[str, str]]
"""For each column that raters fill in, the accepted lowercase entries and the answer that each one means."""

BINARY_SCALE = {"1": "1", "0": "0", "yes": "1", "no": "0", "true": "1", "false": "0"}
THREE_POINT_SCALE = {"2": "2", "1": "1", "0": "0"}
PREFERENCE_COLUMN = "better"
PAIR_CRITERIA: Criteria = {PREFERENCE_COLUMN: {"a": "a", "b": "b", "tie": "tie"}}


class Rubric(NamedTuple):
    """One paper's rating protocol.

    Attributes:
        criteria: The questions about a single reply.
        instructions: The text that raters receive.
        caption: The caption of the paper's table of single-reply ratings.
        context_count: The default number of test contexts.
        rater_count: The default number of raters.
        has_pairs: Whether raters also compare pairs of replies. Such a study rates each context in several emotions;
            any other rates it once, in its reference's emotion.
        sums_emotions: Whether the table's last columns sum the per-emotion means. If not, they are the overall means.
    """

    criteria: Criteria
    instructions: str
    caption: str
    context_count: int
    rater_count: int
    has_pairs: bool
    sums_emotions: bool


RUBRICS = {
    "me_vrpg": Rubric(
        criteria={"content": BINARY_SCALE, "emotion": BINARY_SCALE, "trigger": BINARY_SCALE},
        instructions="""\
In replies, put 1 for yes or 0 for no in each of the last three columns.
  content   The reply fits the conversation, and is sound in logic and grammar.
  emotion   The reply shows the emotion that was asked for.
  trigger   The reply names a fitting cause of that emotion.
In pairs, put A or B under better for the reply that is better overall, or tie.
""",
        caption="Table 6: the fraction of yes answers for content (C), emotion (E) and emotional trigger (T)",
        context_count=200,
        rater_count=3,
        has_pairs=True,
        sums_emotions=True,
    ),
    "e_scba": Rubric(
        criteria={"consistency": THREE_POINT_SCALE, "logic": THREE_POINT_SCALE, "emotion": BINARY_SCALE},
        instructions="""\
Put a number in each of the last three columns.
  consistency   2 if the reply is fluent and grammatical, 1 if it is partly so, 0 if it is not.
  logic         2 if it follows from the conversation, 1 if it partly does, 0 if it does not.
                A reply that is very short or fits anywhere, such as "Me too", gets at most 1.
  emotion       1 if it shows the emotion that was asked for, 0 if it shows another or none.
""",
        caption="Table 1: mean consistency (C) and logic (L), from 0 to 2, and emotion (E), from 0 to 1",
        context_count=700,
        rater_count=4,
        has_pairs=False,
        sums_emotions=False,
    ),
}
"""The protocols, by the name of the paper's model."""
