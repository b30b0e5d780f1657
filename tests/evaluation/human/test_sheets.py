"""The sheets that raters receive."""

import openpyxl

from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.sheets import write_study
from tests.support.files import rewrite_csv


def read_worksheet_cells(path):
    return list(openpyxl.load_workbook(path).active.rows)


def read_worksheet_values(path):
    return [tuple(cell.value for cell in row) for row in read_worksheet_cells(path)]


def test_write_study_shuffles_rows_per_rater_and_hides_system_names(rating_items, tmp_path):
    write_study(rating_items, StudyConfig(raters=2, sheets="xlsx"), tmp_path)
    first_rater_rows = read_worksheet_values(tmp_path / "sheets" / "replies-1.xlsx")
    second_rater_rows = read_worksheet_values(tmp_path / "sheets" / "replies-2.xlsx")
    assert first_rater_rows != second_rater_rows
    assert sorted(first_rater_rows) == sorted(second_rater_rows)
    assert "primary" not in str(first_rater_rows)
    assert "=1+1 good 0" in str(first_rater_rows)


def test_write_study_stores_xlsx_cells_as_text(rating_items, tmp_path):
    write_study(rating_items, StudyConfig(raters=2, sheets="xlsx"), tmp_path)
    rows = read_worksheet_cells(tmp_path / "sheets" / "replies-1.xlsx")
    assert {cell.data_type for row in rows for cell in row if cell.value} == {"s"}


def test_write_study_escapes_csv_formulas_and_randomizes_pair_order(rating_items, tmp_path):
    write_study(rating_items, StudyConfig(raters=2, sheets="csv"), tmp_path)
    rows = rewrite_csv(tmp_path / "sheets" / "pairs-1.csv", list)
    _, conversations, _, first_replies, _ = zip(*rows, strict=True)
    assert {reply[:2] for reply in first_replies} == {"'=", "'@"}
    assert all(conversation.startswith("'-turn") for conversation in conversations)
