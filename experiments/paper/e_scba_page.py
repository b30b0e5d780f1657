"""Writes the E-SCBA paper's tables and claims for one corpus, from its result files alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from emojax.evaluation.comparison import build_score_table
from emojax.evaluation.systems import SystemRuns
from emojax.evaluation.table_markup import render_markdown
from paper.claims import MARGIN_STANDARD_ERRORS, build_claims_section, estimate_seed_variance, select_verdict
from paper.reported_results import E_SCBA
from paper.result_files import read_results

TABLE_METRICS = (*E_SCBA.metrics, "fluency", "disfluent", "relevance", "length", "cut_off")
DIRECTION_METRICS = ("direction_accuracy", "direction_unmarked", "direction_majority")
INTRODUCTION_TEMPLATE = """\
# The E-SCBA paper's comparison on {data}

`keyword_models.py` generates this page from [the runs' results](results/{name}). [Keyword models](../docs/keywords.md)
gives the command and discusses the results, and [Evaluation](../docs/evaluation.md) defines the metrics.

Every model is trained on the same {training:,} replies, which are the usable {usable_share:.1%} of the training split.
It uses the `{preset}` preset and {steps:,} steps, and decodes from its best checkpoint with a beam size of {beam_size}.
The metrics are computed on {replies:,} replies to test contexts, with no emotion or keyword specified.
± is the standard deviation over seeds, and bold marks the best mean, whether or not the difference is significant.
The word vectors are {vectors}."""
HUMAN_EVALUATION_NOTE = (
    "Table 1's claims about consistency, logic and emotion are untested: these replies have no human ratings."
)


def write_page(results_directory: Path, page_path: Path) -> None:
    """Writes the Markdown page `page_path` from the result files in `results_directory`."""
    systems, first_seed_results = read_results(results_directory)
    # The paper's models come first, in its order.
    model_names = dict.fromkeys([*E_SCBA.reported_values, *systems])
    ordered_systems = [systems[name] for name in model_names if name in systems]
    report = ordered_systems[0].runs[0]
    fields = report.settings | report.signature | first_seed_results[report.system] | {"name": results_directory.name}
    measured_metrics = [metric for metric in TABLE_METRICS if ordered_systems[0].compute_mean(metric)]

    blocks = [
        INTRODUCTION_TEMPLATE.format(**fields),
        "## Table 2",
        render_markdown(build_score_table(ordered_systems, measured_metrics)),
        *build_claims_section(systems, E_SCBA),
        *build_diversity_paragraph(systems),
        HUMAN_EVALUATION_NOTE,
    ]
    if "e_scba" in systems:
        blocks += _build_direction_section(systems["e_scba"], report.signature["examples"])
        blocks += _build_sample_section(first_seed_results["e_scba"]["samples"])
    page_path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def build_diversity_paragraph(systems: Mapping[str, SystemRuns]) -> list[str]:
    """Returns the verdict on the ratio of E-SCBA's distinct-2 to seq2seq's, if both were run."""
    if "e_scba" not in systems or "seq2seq" not in systems:
        return []
    model_mean = systems["e_scba"].compute_mean("dist2")
    baseline_mean = systems["seq2seq"].compute_mean("dist2")
    if not model_mean or not baseline_mean:
        return []
    reported_ratio = E_SCBA.get_reported_value("e_scba", "dist2") / E_SCBA.get_reported_value("seq2seq", "dist2")
    measured_ratio = model_mean.value / baseline_mean.value
    data_variance = np.var(model_mean.replicates / baseline_mean.replicates, ddof=1)
    training_variance = estimate_seed_variance(systems["e_scba"], "dist2") / len(systems["e_scba"].runs)
    margin = MARGIN_STANDARD_ERRORS * np.sqrt(data_variance + training_variance / baseline_mean.value**2)
    return [
        f"The paper reports E-SCBA's distinct-2 as {reported_ratio:.1f} times seq2seq's. The measured ratio is"
        f" {measured_ratio:.1f}, with a noise margin of {margin:.1f} from the test examples and E-SCBA's seeds."
        f" The verdict on at least the reported ratio: {select_verdict(measured_ratio - reported_ratio, margin)}."
    ]


def _build_direction_section(system: SystemRuns, example_count: int) -> list[str]:
    *rows, _references_row = build_score_table([system], DIRECTION_METRICS)
    return [
        "## The direction selector",
        f"The selector's accuracy on {example_count:,} test replies.",
        render_markdown(rows),
    ]


def _build_sample_section(sample_rows: Sequence[Sequence[str]]) -> list[str]:
    if not sample_rows:
        return []
    header = ["Post", "Emotion", "Reply", "Emotion keyword", "Topic keyword", "Direction"]
    return [
        "## Table 3: samples",
        "`e_scba`'s replies to evenly spaced posts of another corpus, one for each emotion. None was selected by hand.",
        render_markdown([header, *sample_rows]),
    ]
