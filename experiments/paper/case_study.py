"""Generates the replies of the ME-VRPG paper's Table 8, and the attention weights of its Fig. 5."""

from collections.abc import Sequence
from typing import Any

from emojax.evaluation.human.items import PAPER_EMOTIONS
from emojax.inference.reply import Reply
from emojax.inference.responder import Responder

CONTEXT = (  # as printed in Table 8
    "i may not be the best team, but we're going to look handsome.",
    "for sure, whats your top 5 handsome teams in the nba?",
    "easy. 1.washington 2.cleveland 3.boston 4.76ers 5.portland",
    "i feel that washington is pretty top heavy with wall and kelly."
    " i put cleveland on top with kyrie, love, osman, thompson and korver",
)
SEED_COUNT = 4
PLOTTED_WORD_COUNT = 2
DECIMAL_COUNT = 3


def generate_case_study(responder: Responder) -> dict[str, Any]:
    """Replies to CONTEXT once in each emotion, and with further seeds in the first emotion.

    Args:
        responder: The trained model.

    Returns:
        Three entries of the run's result file. `case` holds the emotion, seed and text of each reply, `read` holds
        the encoder's input tokens, and `attention` holds the decoding steps that Fig. 5 plots.
    """
    emotions = [emotion for emotion in PAPER_EMOTIONS if emotion in responder.emotions]
    emotions = emotions or list(responder.emotions[: len(PAPER_EMOTIONS)])
    conditions = [(emotion, 0) for emotion in emotions] + [(emotions[0], seed) for seed in range(1, SEED_COUNT)]
    replies = [responder.respond(CONTEXT, emotion, seed=seed, style="paper") for emotion, seed in conditions]
    return {
        "case": [[emotion, seed, reply.text] for (emotion, seed), reply in zip(conditions, replies, strict=True)],
        "read": list(replies[0].trace.context),
        "attention": _select_copy_steps(replies),
    }


def _select_copy_steps(replies: Sequence[Reply]) -> list[dict[str, Any]]:
    """Returns the decoding steps of the distinct words that have the highest copy probabilities, highest first."""
    steps: list[dict[str, Any]] = []
    for reply in replies:
        trace = reply.trace
        for word, copy_probability, weights in zip(trace.reply, trace.copied, trace.attention, strict=True):
            if word.isalpha() and copy_probability > 0:
                step = {
                    "word": word,
                    "reply": reply.text,
                    "copied": round(float(copy_probability), DECIMAL_COUNT),
                    "weights": weights.astype(float).round(DECIMAL_COUNT).tolist(),
                }
                steps.append(step)
    # In ascending order, each word's highest probability overwrites its others.
    best_step_by_word = {step["word"].lower(): step for step in sorted(steps, key=lambda step: step["copied"])}
    return sorted(best_step_by_word.values(), key=lambda step: -step["copied"])[:PLOTTED_WORD_COUNT]
