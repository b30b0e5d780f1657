"""Reads and validates a grader's answers, which are lines such as "17 110"."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from emojax.errors import UserError
from emojax.io.input_files import InputFile

CRITERIA = ("grammatical", "sensible", "specific")
MAX_LISTED_ERRORS = 20
_GRADE_LINE = re.compile(r"([0-9]+)\s+([01]{3})")


def read_grades(grades_directory: Path, reply_count: int) -> Bool[np.ndarray, "replies criteria"]:
    """Reads the .txt files of a directory, whose lines may be in any order.

    Args:
        grades_directory: The directory of the grader's answers.
        reply_count: The number of replies on all sheets.

    Returns:
        The grade of each reply, in the order of the ids, on each of `CRITERIA`.

    Raises:
        UserError: If a line is malformed, has an unknown or duplicate id or is specific but not sensible, or if a
            reply has no grade. The message lists the errors.
    """
    grades_by_id: dict[int, list[bool]] = {}
    errors = []
    for path in sorted(grades_directory.glob("*.txt")):
        for line_number, line in InputFile.from_path(path).read_numbered_lines():
            location = f"{path}, line {line_number}"
            match = _GRADE_LINE.fullmatch(line.strip())
            if match is None:
                errors.append(f'{location}: expected a reply number and three binary digits, such as "17 110"')
                continue
            reply_id = int(match[1])
            grammatical, sensible, specific = (digit == "1" for digit in match[2])
            if not 1 <= reply_id <= reply_count:
                errors.append(f"{location}: no sheet has reply {reply_id}")
            elif reply_id in grades_by_id:
                errors.append(f"{location}: duplicate grade for reply {reply_id}")
            elif specific and not sensible:
                errors.append(f"{location}: reply {reply_id} is specific but not sensible")
            grades_by_id[reply_id] = [grammatical, sensible, specific]

    reply_ids = range(1, reply_count + 1)
    errors += [f"reply {reply_id} has no grade" for reply_id in reply_ids if reply_id not in grades_by_id]
    if errors:
        lines = [f"the grades in {grades_directory} are invalid:", *errors[:MAX_LISTED_ERRORS]]
        if len(errors) > MAX_LISTED_ERRORS:
            lines.append(f"and {len(errors) - MAX_LISTED_ERRORS:,} more errors")
        raise UserError("\n".join(lines))
    return np.array([grades_by_id[reply_id] for reply_id in reply_ids])
