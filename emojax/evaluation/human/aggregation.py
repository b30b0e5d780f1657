"""Aggregates a study's ratings into the papers' tables, with the agreement among raters."""

import collections
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emojax.evaluation.human.ratings import Ratings, read_ratings
from emojax.evaluation.human.rubrics import RUBRICS, Rubric
from emojax.evaluation.human.sheets import StudyKey
from emojax.evaluation.table_markup import TABLE_FORMATS, TableRows
from emojax.metrics.agreement import compute_fleiss_kappa

PAIR_OUTCOMES = ("win", "loss", "tie")
"""The outcomes of a comparison, from the viewpoint of the primary system."""


class CaptionedTable(NamedTuple):
    """A table's `rows`, with a `caption` that reports the agreement among raters."""

    caption: str
    rows: TableRows


def read_study(study_directory: Path) -> list[CaptionedTable]:
    """Returns the tables of single replies and of pairs in `study_directory`, each if it has completed sheets."""
    key = StudyKey.read(study_directory)
    single_ratings: Ratings = {}
    pair_ratings: Ratings = {}
    for question, answers in read_ratings(study_directory, key).items():
        if key.entries[question.item_id].is_pair:
            pair_ratings[question] = answers
        else:
            single_ratings[question] = answers

    tables = []
    if single_ratings:
        tables.append(_build_single_table(single_ratings, key))
    if pair_ratings:
        tables.append(_build_pair_table(pair_ratings, key))
    return tables


def format_study_tables(tables: Sequence[CaptionedTable], output_format: str) -> str:
    """Returns `tables`, each below its caption, in the `output_format` of `TABLE_FORMATS`."""
    table_format = TABLE_FORMATS[output_format]
    sections = []
    for table in tables:
        sections.append(table_format.comment_prefix + table.caption)
        sections.append(table_format.render_table(table.rows))
    return "\n\n".join(sections)


def _build_single_table(ratings: Ratings, key: StudyKey) -> CaptionedTable:
    """Returns each system's mean rating for each emotion and criterion, followed by a summary of each criterion."""
    rubric = RUBRICS[key.paper]
    scores: dict[tuple[str, str, str], list[int]] = collections.defaultdict(list)
    for question, answers in ratings.items():
        entry = key.entries[question.item_id]
        scores[entry.systems[0], entry.emotion, question.criterion] += map(int, answers)

    single_entries = [entry for entry in key.entries.values() if not entry.is_pair]
    emotions = list(dict.fromkeys(entry.emotion for entry in single_entries))
    systems = list(dict.fromkeys(entry.systems[0] for entry in single_entries))

    def compute_means(system: str, pooled_emotions: Sequence[str]) -> list[float]:
        """Returns the mean of each criterion over the system's replies in `pooled_emotions`."""
        return [
            statistics.fmean(score for emotion in pooled_emotions for score in scores[system, emotion, criterion])
            for criterion in rubric.criteria
        ]

    column_groups = [*emotions, "sum" if rubric.sums_emotions else "overall"]
    rows = [["", *(f"{group} {criterion[0].upper()}" for group in column_groups for criterion in rubric.criteria)]]
    for system in systems:
        means = np.array([compute_means(system, [emotion]) for emotion in emotions])
        summaries = means.sum(0) if rubric.sums_emotions else compute_means(system, emotions)
        rows.append([system, *(f"{value:.3f}" for value in (*means.ravel(), *summaries))])
    return CaptionedTable(_format_single_caption(ratings, rubric), rows)


def _format_single_caption(ratings: Ratings, rubric: Rubric) -> str:
    all_answers = list(ratings.values())
    caption = f"{rubric.caption}. Raters: {len(all_answers[0])}. Fleiss' kappa"
    first_scale, *other_scales = rubric.criteria.values()
    if all(scale == first_scale for scale in other_scales):  # answers on different scales cannot be pooled
        caption += f": {_format_kappa(all_answers)}"

    criterion_kappas = []
    for criterion in rubric.criteria:
        criterion_answers = [answers for question, answers in ratings.items() if question.criterion == criterion]
        criterion_kappas.append(f"{criterion} {_format_kappa(criterion_answers)}")
    return f"{caption} ({', '.join(criterion_kappas)})."


def _build_pair_table(ratings: Ratings, key: StudyKey) -> CaptionedTable:
    """Returns the fractions of the primary system's wins, losses and ties against each other system."""
    outcomes_by_opponent: dict[str, list[list[str]]] = collections.defaultdict(list)
    for question, answers in ratings.items():
        system_a, system_b = key.entries[question.item_id].systems
        if system_a == key.primary_system:
            opponent = system_b
            outcome_by_answer = {"a": "win", "b": "loss", "tie": "tie"}
        else:
            opponent = system_a
            outcome_by_answer = {"a": "loss", "b": "win", "tie": "tie"}
        outcomes_by_opponent[opponent].append([outcome_by_answer[answer] for answer in answers])

    rows = [[f"{key.primary_system} against", *PAIR_OUTCOMES]]
    for opponent, outcomes in sorted(outcomes_by_opponent.items()):
        fractions = [np.mean(np.equal(outcomes, outcome)) for outcome in PAIR_OUTCOMES]
        rows.append([opponent, *(f"{fraction:.3f}" for fraction in fractions)])

    all_outcomes = [item_outcomes for outcomes in outcomes_by_opponent.values() for item_outcomes in outcomes]
    agreement = f"Raters: {len(all_outcomes[0])}. Fleiss' kappa: {_format_kappa(all_outcomes)}"
    return CaptionedTable(f"Table 7: the better of two replies. {agreement}.", rows)


def _format_kappa(answers_by_item: Sequence[Sequence[str]]) -> str:
    kappa = compute_fleiss_kappa(answers_by_item)
    return "undefined" if kappa is None else f"{kappa:.3f}"
