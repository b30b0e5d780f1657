"""Grouping rows that each hold one turn into dialogues."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emojax.data.dialogue import Dialogue, Turn
from emojax.errors import UserError

_TURN_NUMBER = re.compile(r"\d{1,18}(?:[_.-]\d{1,18})*")
"""Matches a simple or compound turn number, such as 3 or 12_3."""


class TurnRow(NamedTuple):
    """One turn of a table or of a JSON file.

    Attributes:
        location: The row's file and line, for messages.
        dialogue_id: The id that the rows of one dialogue share.
        order: The turn's number in its dialogue, as it is written in the file. It is empty if the row has none.
        turn: The turn.
    """

    location: str
    dialogue_id: str
    order: str
    turn: Turn


def group_turn_rows(rows: Iterable[TurnRow]) -> Iterator[Dialogue]:
    """Groups rows by their dialogue id.

    Args:
        rows: All rows of a file. The rows of one dialogue need not be adjacent.

    Yields:
        The dialogues, in order of first appearance. Their turns are sorted by number if every turn has one.

    Raises:
        UserError: If a row has no dialogue id, or repeats the number of its dialogue's first row.
    """
    # Only the order and the turn are kept: the locations of a large corpus would take much memory.
    ordered_turns_by_dialogue = dict[str, list[tuple[str, Turn]]]()
    for row in rows:
        if not row.dialogue_id:
            raise UserError(f"{row.location}: the row has no dialogue id; add one, or remove the row")
        ordered_turns = ordered_turns_by_dialogue.setdefault(row.dialogue_id, [])
        if ordered_turns:
            first_order, _ = ordered_turns[0]
            # Numbering that restarts indicates two dialogues with the same id.
            if row.order == first_order and _TURN_NUMBER.fullmatch(row.order):
                raise UserError(
                    f"{row.location}: dialogue {row.dialogue_id} has turn {row.order} twice;"
                    " give each dialogue a unique id",
                    hint="alternatively, keep the file's order with `columns`=order=",
                )
        ordered_turns.append((row.order, row.turn))

    for ordered_turns in ordered_turns_by_dialogue.values():
        if all(_TURN_NUMBER.fullmatch(order) for order, _ in ordered_turns):
            ordered_turns.sort(key=_compute_sort_key)
        yield Dialogue(tuple(turn for _, turn in ordered_turns))


def _compute_sort_key(ordered_turn: tuple[str, Turn]) -> list[int]:
    """Returns the components of the turn's number: `[12, 3]` for 12_3."""
    order, _ = ordered_turn
    return [int(digits) for digits in re.findall(r"\d+", order)]
