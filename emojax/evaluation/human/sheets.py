"""Writes the files of a blind rating study.

A study directory contains `SHEET_DIRECTORY`, with shuffled sheets that name no system, and `KEY_FILE`, which maps each
item id to its systems.
"""

import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from emojax.evaluation.digests import compute_json_digest
from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.rubrics import PREFERENCE_COLUMN, RUBRICS, Rubric
from emojax.io.input_files import read_json
from emojax.io.table_writer import write_csv, write_workbook

KEY_FILE = "key.json"
SHEET_DIRECTORY = "sheets"
INSTRUCTIONS_FILE = "README.txt"
COMMON_INSTRUCTIONS = "Work alone, fill in every row, and leave the id column as it is.\n"
ID_COLUMN = "id"

# Column headings, with their widths in characters.
_PROMPT_COLUMNS = {ID_COLUMN: 15, "conversation": 70, "asked for": 10}
_PAIR_COLUMNS = {"reply A": 45, "reply B": 45, PREFERENCE_COLUMN: 9}
_REPLY_COLUMNS = {"reply": 50}
_CRITERION_WIDTHS = (12, 9, 9)


class RatingItem(NamedTuple):
    """One row of a sheet: one system's reply to rate, or two systems' replies to compare.

    Attributes:
        context: The turns that raters see.
        emotion: The target emotion.
        systems: The names of the one or two systems.
        replies: The reply of each system.
    """

    context: Sequence[str]
    emotion: str
    systems: Sequence[str]
    replies: Sequence[str]

    def to_json(self) -> list[Any]:
        """Returns the list from which the item's id is derived."""
        return [self.context, self.emotion, self.systems, self.replies]


class KeyEntry(NamedTuple):
    """An item's target `emotion` and its `systems`, in the order in which the sheets show their replies."""

    emotion: str
    systems: Sequence[str]

    @property
    def is_pair(self) -> bool:
        """Whether the item compares two replies."""
        return len(self.systems) == 2


class StudyKey(NamedTuple):
    """The content of `KEY_FILE`.

    Attributes:
        paper: The study's key in `RUBRICS`.
        primary_system: The system that every pair compares with another.
        entries: The entry of each item, by item id.
    """

    paper: str
    primary_system: str
    entries: Mapping[str, KeyEntry]

    @classmethod
    def read(cls, study_directory: Path) -> Self:
        """Reads the key of the study in `study_directory`."""
        content = read_json(study_directory / KEY_FILE)
        entries = {item_id: KeyEntry(emotion, systems) for item_id, (emotion, *systems) in content["items"].items()}
        paper = content.get("paper", "me_vrpg")  # the keys of older studies name no paper
        return cls(paper, content["ours"], entries)

    def write(self, study_directory: Path) -> None:
        """Writes the key into `study_directory`."""
        items = {item_id: [entry.emotion, *entry.systems] for item_id, entry in self.entries.items()}
        content = {"paper": self.paper, "ours": self.primary_system, "items": items}
        (study_directory / KEY_FILE).write_text(json.dumps(content, indent=1) + "\n")


class _SheetLayout(NamedTuple):
    """A type of sheet: the prefix of its file names, the replies per row, and the width of each column by heading."""

    name: str
    reply_count: int
    column_widths: Mapping[str, int]


def write_study(items: Sequence[RatingItem], config: StudyConfig, study_directory: Path) -> None:
    """Writes the instructions, separately shuffled sheets for each rater, and the key.

    Args:
        items: The items to rate. The first system of the first item is the study's primary system.
        config: The protocol, the number of raters, the file format and the seed.
        study_directory: The directory to write into.
    """
    rng = random.Random(config.seed)
    rubric = RUBRICS[config.paper]
    items_by_id = _blind_items(items, rng)

    sheet_directory = study_directory / SHEET_DIRECTORY
    sheet_directory.mkdir(parents=True)
    (sheet_directory / INSTRUCTIONS_FILE).write_text(rubric.instructions + COMMON_INSTRUCTIONS)
    rater_count = config.raters or rubric.rater_count
    for rater_number in range(1, rater_count + 1):
        for layout in _build_layouts(rubric):
            rows = _build_rows(items_by_id, layout)
            if rows:
                path = sheet_directory / f"{layout.name}-{rater_number}.{config.sheets}"
                _write_sheet(rng.sample(rows, len(rows)), layout, path)

    entries = {item_id: KeyEntry(item.emotion, item.systems) for item_id, item in items_by_id.items()}
    StudyKey(config.paper, items[0].systems[0], entries).write(study_directory)


def _blind_items(items: Sequence[RatingItem], rng: random.Random) -> dict[str, RatingItem]:
    """Returns the items by opaque ids, with the two replies of each pair in random order."""
    items_by_id = {}
    for index, item in enumerate(items):
        if rng.random() < 0.5:
            item = item._replace(systems=item.systems[::-1], replies=item.replies[::-1])
        item_id = "r" + compute_json_digest([index, item.to_json()])
        items_by_id[item_id] = item
    return items_by_id


def _build_layouts(rubric: Rubric) -> list[_SheetLayout]:
    criterion_columns = dict(zip(rubric.criteria, _CRITERION_WIDTHS, strict=True))
    return [
        _SheetLayout("replies", 1, _PROMPT_COLUMNS | _REPLY_COLUMNS | criterion_columns),
        _SheetLayout("pairs", 2, _PROMPT_COLUMNS | _PAIR_COLUMNS),
    ]


def _build_rows(items_by_id: Mapping[str, RatingItem], layout: _SheetLayout) -> list[list[str]]:
    return [
        [item_id, "\n".join(item.context), item.emotion, *item.replies]
        for item_id, item in items_by_id.items()
        if len(item.replies) == layout.reply_count
    ]


def _write_sheet(rows: Sequence[Sequence[str]], layout: _SheetLayout, path: Path) -> None:
    header = list(layout.column_widths)
    if path.suffix == ".csv":
        write_csv([header, *rows], path)
    else:
        write_workbook([header, *rows], path, list(layout.column_widths.values()))
