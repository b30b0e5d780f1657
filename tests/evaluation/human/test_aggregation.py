"""Reading completed sheets into the papers' tables."""

import pytest

from emojax.errors import UserError
from emojax.evaluation.human.aggregation import read_study
from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.sheets import write_study
from tests.support.files import rewrite_csv


def test_read_study_builds_table_6_from_single_ratings(completed_study):
    table, _ = read_study(completed_study)
    header, *body = table.rows
    assert header[1:5] == ["sad C", "sad E", "sad T", "like C"]
    assert [[system, *map(float, means)] for system, *means in body] == [
        ["primary", 1, 0, 0.5, 1, 1, 0.5, 2, 1, 1],
        ["baseline", 0, 0, 0.5, 0, 1, 0.5, 0, 1, 1],
    ]
    assert "kappa: 0.333 (content 1.000, emotion 1.000, trigger -1.000)" in table.caption


def test_read_study_builds_table_7_from_pair_ratings(completed_study):
    _, table = read_study(completed_study)
    assert table.rows[1] == ["baseline", "0.500", "0.000", "0.500"]
    assert "Raters: 2. Fleiss' kappa: -1.000" in table.caption


def test_read_study_rejects_study_without_completed_sheets(rating_items, tmp_path):
    write_study(rating_items, StudyConfig(raters=2, sheets="xlsx"), tmp_path)
    with pytest.raises(UserError, match=r"no sheet in .* is filled in"):
        read_study(tmp_path)


@pytest.mark.parametrize(
    ("edit_rows", "message"),
    [
        (lambda rows: [rows[0][:-1], *rows[1:]], "line 2: trigger is not filled in"),
        (lambda rows: [[*rows[0][:-1], "2"], *rows[1:]], "line 2: trigger must be 1 or 0, not '2'"),
        (lambda rows: rows[1:], "lacks 1 of its rows"),
        (lambda rows: [["r0", *rows[0][1:]], *rows], "the id 'r0' is not an item of this study"),
        (lambda rows: [*rows, [*rows[0][:-1], "1"]], "rated twice"),
    ],
    ids=["empty_cell", "invalid_answer", "missing_row", "unknown_id", "conflicting_rows"],
)
def test_read_study_rejects_invalid_sheet(completed_study, edit_rows, message):
    rewrite_csv(completed_study / "sheets" / "replies-1.csv", edit_rows)
    with pytest.raises(UserError, match=message):
        read_study(completed_study)
