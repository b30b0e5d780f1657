"""Reads and validates the sheets that raters have completed."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from emojax.errors import UserError
from emojax.evaluation.human.rubrics import PAIR_CRITERIA, PREFERENCE_COLUMN, RUBRICS
from emojax.evaluation.human.sheets import ID_COLUMN, SHEET_DIRECTORY, StudyKey
from emojax.io.input_files import InputFile, list_input_files
from emojax.io.table_reader import check_duplicate_columns, read_tables
from emojax.text.tokenizer import normalize_label

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")


class Question(NamedTuple):
    """One cell that every rater fills in: the row of `item_id`, in the column of `criterion`."""

    item_id: str
    criterion: str


Ratings = dict[Question, list[str]]
"""The answers to each question, one per rater."""


class _RatingCell(NamedTuple):
    """One rater's `answer` to `question`, or None for an empty cell, with its `location` for error messages."""

    location: str
    question: Question
    answer: str | None


def read_ratings(study_directory: Path, key: StudyKey) -> Ratings:
    """Reads all completed sheets of a study. Sheets without any answer are skipped.

    Args:
        study_directory: The study.
        key: The study's key.

    Returns:
        The raters' answers.

    Raises:
        UserError: If a sheet is invalid, incomplete or duplicated, or if no sheet is completed.
    """
    sheet_directory = study_directory / SHEET_DIRECTORY
    ratings: Ratings = collections.defaultdict(list)
    sheets_by_stem: dict[str, InputFile] = {}
    for sheet in list_input_files(sheet_directory):
        if sheet.normalized_name.suffix not in SHEET_SUFFIXES:
            continue
        answers = _read_answers(sheet, key)
        if not answers:
            continue
        stem = sheet.normalized_name.stem
        if stem in sheets_by_stem:
            raise UserError(
                f"{sheets_by_stem[stem]} and {sheet} are both filled in, which would count one rater twice; remove one"
            )
        sheets_by_stem[stem] = sheet
        for question, answer in answers.items():
            ratings[question].append(answer)
    if not ratings:
        raise UserError(f"no sheet in {sheet_directory} is filled in")
    return dict(ratings)


def _read_answers(sheet: InputFile, key: StudyKey) -> dict[Question, str]:
    """Returns the answers in `sheet`, which must answer either all of its questions or none."""
    answers: dict[Question, str] = {}
    empty_cells = []
    for cell in _iterate_rating_cells(sheet, key):
        if cell.answer is None:
            empty_cells.append(cell)
            continue
        earlier_answer = answers.setdefault(cell.question, cell.answer)
        if earlier_answer != cell.answer:
            raise UserError(f"{cell.location}: {cell.question.item_id} is rated twice, with different answers")
    if answers and empty_cells:
        raise UserError(f"{empty_cells[0].location}: {empty_cells[0].question.criterion} is not filled in")
    _validate_row_coverage(sheet, {question.item_id for question in answers}, key)
    return answers


def _iterate_rating_cells(sheet: InputFile, key: StudyKey) -> Iterator[_RatingCell]:
    """Yields the validated rating cells of every table in `sheet`."""
    single_criteria = RUBRICS[key.paper].criteria

    def is_header(columns: Sequence[str]) -> bool:
        return ID_COLUMN in columns and (PREFERENCE_COLUMN in columns or set(single_criteria) <= set(columns))

    has_table = False
    for table in read_tables(sheet, is_header):
        header = table.header
        has_table = True
        is_pair_table = PREFERENCE_COLUMN in header
        criteria = PAIR_CRITERIA if is_pair_table else single_criteria
        check_duplicate_columns(sheet, header, (ID_COLUMN, *criteria))
        for location, cells in table.rows:
            item_id = cells[header.index(ID_COLUMN)].lower()
            if item_id not in key.entries or key.entries[item_id].is_pair != is_pair_table:
                raise UserError(f"{location}: the id {item_id!r} is not an item of this study")
            for criterion, scale in criteria.items():
                # Spreadsheets may save the number 1 as 1.0.
                text = normalize_label(cells[header.index(criterion)]).removesuffix(".0")
                if text and text not in scale:
                    valid_answers = " or ".join(dict.fromkeys(scale.values()))
                    raise UserError(f"{location}: {criterion} must be {valid_answers}, not {text!r}")
                yield _RatingCell(location, Question(item_id, criterion), scale.get(text))
    if not has_table:
        raise UserError(
            f"{sheet} has no header row with the column {ID_COLUMN}, and either {PREFERENCE_COLUMN} or"
            f" {', '.join(single_criteria)}"
        )


def _validate_row_coverage(sheet: InputFile, rated_ids: set[str], key: StudyKey) -> None:
    """Raises `UserError` if `sheet` rates only some of the single replies, or only some of the pairs."""
    rated_item_types = {key.entries[item_id].is_pair for item_id in rated_ids}
    expected_ids = [item_id for item_id, entry in key.entries.items() if entry.is_pair in rated_item_types]
    missing_ids = [item_id for item_id in expected_ids if item_id not in rated_ids]
    if missing_ids:
        raise UserError(f"{sheet} lacks {len(missing_ids):,} of its rows, such as {missing_ids[0]}")
