"""A small study, and sheets that are filled in by rules with known results."""

import pytest

from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.sheets import RatingItem, write_study
from tests.support.files import rewrite_csv

# A spreadsheet would take these replies, and the first turn of each context, for formulas.
REPLY_TEMPLATES = {"primary": "=1+1 good {}", "baseline": "@bad {}"}
EMOTIONS_AND_SYSTEMS = [
    ("sad", ["primary"]),
    ("sad", ["baseline"]),
    ("like", ["primary"]),
    ("like", ["baseline"]),
    ("sad", ["primary", "baseline"]),
]


@pytest.fixture
def rating_items():
    """For each of ten contexts, four single replies and one pair."""
    items = []
    for index in range(10):
        for emotion, systems in EMOTIONS_AND_SYSTEMS:
            replies = [REPLY_TEMPLATES[system].format(index) for system in systems]
            items.append(RatingItem([f"-turn {index}", "two"], emotion, systems, replies))
    return items


@pytest.fixture
def completed_study(rating_items, tmp_path):
    """The directory of a study that two raters have completed.

    Both raters accept the content of only the good replies, and the emotion of only the `like` replies. The first
    finds no triggers and prefers the good replies. The second finds a trigger in every reply, and only ties.
    """
    write_study(rating_items, StudyConfig(raters=2, sheets="csv"), tmp_path)
    sheet_directory = tmp_path / "sheets"
    rewrite_csv(sheet_directory / "replies-1.csv", lambda rows: [rate_reply(row, trigger=0) for row in rows])
    rewrite_csv(sheet_directory / "replies-2.csv", lambda rows: [rate_reply(row, trigger=1) for row in rows])
    rewrite_csv(sheet_directory / "pairs-1.csv", lambda rows: [prefer_good_reply(row) for row in rows])
    rewrite_csv(sheet_directory / "pairs-2.csv", lambda rows: [[*row, " TIE"] for row in rows])
    return tmp_path


def rate_reply(row, trigger):
    _, _, emotion, reply = row
    return [*row, int("good" in reply), "Yes" if emotion == "like" else "0.0", trigger]


def prefer_good_reply(row):
    *_, reply_b = row
    return [*row, "B" if "good" in reply_b else "A"]
