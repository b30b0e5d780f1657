"""Writes the ME-VRPG paper's tables, claims and plots for one corpus, from its result files alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from emojax.evaluation.comparison import build_score_table
from emojax.evaluation.metric_definitions import DEFAULT_METRICS, METRICS
from emojax.evaluation.report import EvaluationReport
from emojax.evaluation.systems import SystemRuns
from emojax.evaluation.table_markup import escape_markdown, render_markdown
from paper import case_study
from paper.claims import build_claims_section
from paper.plots import plot_attention, plot_learning_curves
from paper.reported_results import ABLATIONS, BASELINES_WITH_EMOTION, BASELINES_WITHOUT_EMOTION, ME_VRPG
from paper.result_files import RunResult, read_results

MODELS_BY_TABLE = {
    "Table 4: without emotion": [*BASELINES_WITHOUT_EMOTION, "vrpg"],
    "Table 4: with emotion": [*BASELINES_WITH_EMOTION, "me_vrpg"],
    "Table 5: ablations": [*ABLATIONS, "me_vrpg"],
}
ADDITIONAL_METRICS = (
    "ppl_elbo",
    "ppl_reconstruction",
    "kl",
    "greedy_matching",
    "vector_extrema",
    "looped",
    "cut_off",
    "length",
)
CASE_STUDY_MODELS = ("emods", "mojitalk", "e_seq2seq", "me_vrpg")
MIN_COPY_PROBABILITY = 0.5
"""The copy probability from which a word counts as copied."""
INTRODUCTION_TEMPLATE = """\
# The ME-VRPG paper's comparison on {name}

`compare_models.py` generates this page from [the runs' results](results/{name}).
[The comparison](../docs/comparison.md) gives the command and discusses the results, and
[Evaluation](../docs/evaluation.md) defines the metrics.

Every model is trained with the `{preset}` preset for {steps:,} steps, and decodes from its best checkpoint with a
beam size of {beam_size}. PPL is computed on {examples:,} test examples. The other metrics are computed on {replies:,}
replies, each with its reference's emotion as the target.
± is the standard deviation over seeds, and bold marks the best mean, whether or not the difference is significant.
The emotion classifier for Acc is {judge}."""


def write_page(results_directory: Path, page_path: Path) -> None:
    """Writes the Markdown page `page_path` from the result files in `results_directory`, and its plots beside them."""
    systems, first_seed_results = read_results(results_directory)
    models_by_table = _group_models(systems)

    blocks = [_format_introduction(next(iter(systems.values())).runs[0], results_directory.name)]
    metrics = [name for name in DEFAULT_METRICS if any(system.compute_mean(name) for system in systems.values())]
    for title, models in models_by_table.items():
        score_table = build_score_table([systems[model] for model in models], metrics)
        blocks += [f"## {title}", render_markdown(score_table)]
    blocks += build_claims_section(systems, ME_VRPG)
    blocks += _build_additional_metrics_section(systems, models_by_table)
    blocks += _build_learning_curve_section(first_seed_results, models_by_table, results_directory)
    blocks += _build_case_study_section(first_seed_results)
    if "me_vrpg" in first_seed_results:
        blocks += _build_attention_section(first_seed_results["me_vrpg"], results_directory)
    page_path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _group_models(systems: Mapping[str, SystemRuns]) -> dict[str, list[str]]:
    """Returns the models of each table that were run, by the table's title. Empty tables are omitted."""
    other_models = [model for model in systems if model not in ME_VRPG.reported_values]
    models_by_table = {}
    for title, models in (MODELS_BY_TABLE | {"Other models": other_models}).items():
        if available_models := [model for model in models if model in systems]:
            models_by_table[title] = available_models
    return models_by_table


def _format_introduction(report: EvaluationReport, experiment_name: str) -> str:
    judge_description = report.judge["name"]
    if "accuracy" in report.judge:
        judge_description += f", with an accuracy of {report.judge['accuracy']:.3f} on its own test split"
    fields = report.settings | report.signature | {"name": experiment_name, "judge": judge_description}
    return INTRODUCTION_TEMPLATE.format(**fields)


def _build_additional_metrics_section(
    systems: Mapping[str, SystemRuns], models_by_table: Mapping[str, Sequence[str]]
) -> list[str]:
    rows = [["", "Best step", *(METRICS[metric].title for metric in ADDITIONAL_METRICS)]]
    for model in dict.fromkeys(model for models in models_by_table.values() for model in models):
        row = [model, str(systems[model].runs[0].signature["step"])]
        for metric in ADDITIONAL_METRICS:
            mean = systems[model].compute_mean(metric)
            row.append(f"{mean.value:.{METRICS[metric].decimal_count}f}" if mean else "-")
        rows.append(row)
    return ["## Additional metrics", render_markdown(rows)]


def _build_learning_curve_section(
    results: Mapping[str, RunResult], models_by_table: Mapping[str, Sequence[str]], results_directory: Path
) -> list[str]:
    """Writes curves.png, and returns the section that shows it."""
    curves_by_panel = {
        title: {model: results[model]["curve"] for model in models} for title, models in models_by_table.items()
    }
    plot_learning_curves(curves_by_panel, results_directory / "curves.png")
    return ["## Learning curves", f"![Validation loss by step](results/{results_directory.name}/curves.png)"]


def _build_case_study_section(results: Mapping[str, RunResult]) -> list[str]:
    rows = [["", "Target emotion", "Reply"]]
    for model in CASE_STUDY_MODELS:
        if model not in results:
            continue
        for emotion, seed, text in results[model]["case"]:
            if seed == 0:
                rows.append([model, emotion, text])
            elif model == "me_vrpg":
                rows.append([model, f"{emotion}, sample {seed + 1}", text])
    quoted_context = "\n>\n".join(f"> {escape_markdown(turn)}" for turn in case_study.CONTEXT)
    return ["## Table 8: the paper's case study", quoted_context, render_markdown(rows)]


def _build_attention_section(result: RunResult, results_directory: Path) -> list[str]:
    """Writes attention.png, and returns the section that shows it, unless no word has a copy probability."""
    steps = result["attention"]
    if not steps:
        return []
    plot_attention(result["read"], steps, results_directory / "attention.png")
    caption = "`me_vrpg`'s attention over its input tokens, at the two words above with the highest copy probability."
    if steps[0]["copied"] < MIN_COPY_PROBABILITY:
        caption += " Neither was copied: most of their probability came from the vocabulary."
    image = f"![Attention over the context](results/{results_directory.name}/attention.png)"
    return ["## Fig. 5: attention", caption, image]
