"""The table of all metrics, from which reports and comparisons take their names, order and formatting.

To add a metric, add its definition to `METRICS`, and compute its statistic in `reply_metrics.py` or `likelihood.py`.
"""

import dataclasses

from emojax.evaluation.judges.pretrained import INSTALL_COMMAND
from emojax.metrics.intervals import (
    COUNT,
    NONNEGATIVE_MEAN,
    PERCENTAGE,
    PERPLEXITY,
    PROPORTION,
    SIGNED_UNIT_MEAN,
    UNBOUNDED_MEAN,
    Scale,
)

HIGHER_IS_BETTER = 1
LOWER_IS_BETTER = -1
UNRANKED = 0


@dataclasses.dataclass(frozen=True)
class MetricDefinition:
    """How one metric is displayed and ranked.

    Attributes:
        title: The column heading in comparison tables, which is the paper's if the paper reports the metric.
        decimal_count: The number of decimals to print.
        direction: The sign of an improvement: `HIGHER_IS_BETTER`, `LOWER_IS_BETTER` or `UNRANKED`.
        scale: The metric's range, and the kind of its confidence interval.
        note: A remark that `evaluate` prints beside the value.
        missing_hint: What the metric requires, which is reported when it was not measured.
        default_column: The metric's position among the columns that `compare` shows by default, or None to omit it.
            The first eight columns are those of the ME-VRPG paper's Table 4.
        is_keyword_only: Whether only keyword models have the metric.
    """

    title: str
    decimal_count: int
    direction: int
    scale: Scale
    note: str = ""
    missing_hint: str = ""
    default_column: int | None = None
    is_keyword_only: bool = False

    def format_value(self, value: float) -> str:
        """Returns `value` with this metric's number of decimals."""
        return f"{value:.{self.decimal_count}f}"


_VECTORS_HINT = (
    "run python -m emojax.evaluate --vectors=FILE, such as glove.6B.zip from nlp.stanford.edu/projects/glove"
)
_TRAINING_SPLIT_HINT = "requires word frequencies, but the data has no training split"
_JUDGE_HINT = (
    "requires at least two emotions, and a judge that supports them and the language:"
    f" {INSTALL_COMMAND}, train one with python -m emojax.judge --output=DIR,"
    " and run python -m emojax.evaluate --judge=DIR"
)
_ENTITIES_HINT = f"{INSTALL_COMMAND}, and run python -m emojax.evaluate --entities=dslim/bert-base-NER"
_FLUENCY_HINT = f"{INSTALL_COMMAND}, and run python -m emojax.evaluate --fluency=distilbert/distilgpt2"

METRICS = {
    "ppl": MetricDefinition(
        "PPL",
        1,
        LOWER_IS_BETTER,
        PERPLEXITY,
        note="the importance-weighted bound; the main result",
        missing_hint="requires a model that decodes from left to right",
        default_column=0,
    ),
    "ppl_elbo": MetricDefinition("PPL by the ELBO", 1, LOWER_IS_BETTER, PERPLEXITY, note="a looser bound"),
    "ppl_reconstruction": MetricDefinition(
        "Reconstruction only",
        1,
        UNRANKED,
        PERPLEXITY,
        note="not a bound: the posterior is conditioned on the reference",
    ),
    "ppl_marks": MetricDefinition("PPL with UNK", 1, UNRANKED, PERPLEXITY, note="with the UNK token scored as a word"),
    "ppl_parts": MetricDefinition(
        "PPL of segments",
        1,
        UNRANKED,
        PERPLEXITY,
        note="comparable only among runs of this model",
        is_keyword_only=True,
    ),
    "direction_accuracy": MetricDefinition("Direction", 3, HIGHER_IS_BETTER, PROPORTION, is_keyword_only=True),
    "direction_unmarked": MetricDefinition(
        "Direction, no closing mark",
        3,
        HIGHER_IS_BETTER,
        PROPORTION,
        note="without final punctuation",
        is_keyword_only=True,
    ),
    "direction_majority": MetricDefinition(
        "Commoner direction", 3, UNRANKED, PROPORTION, note="the majority-class baseline", is_keyword_only=True
    ),
    "kl": MetricDefinition("KL", 3, UNRANKED, NONNEGATIVE_MEAN),
    "embedding_average": MetricDefinition(
        "Eavg", 3, HIGHER_IS_BETTER, SIGNED_UNIT_MEAN, missing_hint=_VECTORS_HINT, default_column=1
    ),
    "greedy_matching": MetricDefinition("Greedy", 3, HIGHER_IS_BETTER, SIGNED_UNIT_MEAN, missing_hint=_VECTORS_HINT),
    "vector_extrema": MetricDefinition("Extrema", 3, HIGHER_IS_BETTER, SIGNED_UNIT_MEAN, missing_hint=_VECTORS_HINT),
    "bleu": MetricDefinition("BLEU", 2, HIGHER_IS_BETTER, PERCENTAGE, default_column=9),
    "dist1": MetricDefinition("Dist1", 3, HIGHER_IS_BETTER, PROPORTION, default_column=2),
    "dist2": MetricDefinition("Dist2", 3, HIGHER_IS_BETTER, PROPORTION, default_column=3),
    "entropy": MetricDefinition(
        "Entro", 2, HIGHER_IS_BETTER, NONNEGATIVE_MEAN, missing_hint=_TRAINING_SPLIT_HINT, default_column=4
    ),
    "emotion_accuracy": MetricDefinition(
        "Acc", 3, HIGHER_IS_BETTER, PROPORTION, missing_hint=_JUDGE_HINT, default_column=5
    ),
    "entity_rate": MetricDefinition(
        "Enti", 3, HIGHER_IS_BETTER, PROPORTION, missing_hint=_ENTITIES_HINT, default_column=6
    ),
    "oovs": MetricDefinition("OOVs", 0, HIGHER_IS_BETTER, COUNT, default_column=7),
    "trigger_rate": MetricDefinition(
        "Triggers", 3, HIGHER_IS_BETTER, PROPORTION, missing_hint=_TRAINING_SPLIT_HINT, default_column=8
    ),
    "fluency": MetricDefinition(
        "Fluency", 1, LOWER_IS_BETTER, PERPLEXITY, missing_hint=_FLUENCY_HINT, default_column=10
    ),
    "disfluent": MetricDefinition(
        "Disfluent", 3, LOWER_IS_BETTER, PROPORTION, missing_hint=_FLUENCY_HINT, default_column=11
    ),
    "relevance": MetricDefinition(
        "Relevance", 2, HIGHER_IS_BETTER, UNBOUNDED_MEAN, missing_hint=_FLUENCY_HINT, default_column=12
    ),
    "looped": MetricDefinition("Looped", 3, LOWER_IS_BETTER, PROPORTION),
    "cut_off": MetricDefinition("Cut off", 3, LOWER_IS_BETTER, PROPORTION),
    "empty": MetricDefinition("Empty", 3, LOWER_IS_BETTER, PROPORTION),
    "length": MetricDefinition("Length", 1, UNRANKED, NONNEGATIVE_MEAN),
}
"""Every metric, by its key in saved scores, in the order in which `evaluate` prints them."""

_DEFAULT_COLUMNS = sorted(
    (metric.default_column, name) for name, metric in METRICS.items() if metric.default_column is not None
)
DEFAULT_METRICS = tuple(name for _, name in _DEFAULT_COLUMNS)
"""The metrics that `compare` shows by default."""
