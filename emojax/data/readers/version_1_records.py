"""Parsing JSON records under version 1 of the reading rules. Existing runs depend on it, so it must not change."""

from collections.abc import Iterable, Iterator
from typing import Any

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_fields import extract_fields, make_context_error, parse_turn
from emojax.data.readers.json_values import LocatedValue, get_optional_name, get_text_field
from emojax.data.readers.turn_rows import TurnRow, group_turn_rows
from emojax.io.input_files import add_error_location


def parse_version_1_dialogue(value: Any, reader_context: ReaderContext) -> Dialogue:
    """Parses a list of turns, an object with `turns`, or an object with a `context` and a `response`."""
    if isinstance(value, list):
        return Dialogue(_parse_turns(value, "a dialogue", reader_context))
    fields = extract_fields(value, reader_context)
    if ("turns" in fields) == ("context" in fields):
        raise make_context_error(value)
    if "turns" in fields:
        return Dialogue(_parse_turns(fields["turns"], "turns", reader_context))
    turns = _parse_turns(fields["context"], "context", reader_context)
    reply = Turn.from_raw(get_text_field(fields, "response"), get_optional_name(fields, "emotion"))
    return Dialogue((*turns, reply), first_reply_index=len(turns))


def is_version_1_row(value: dict[str, Any], reader_context: ReaderContext) -> bool:
    """Returns whether `value` is a single turn with a dialogue id."""
    fields = extract_fields(value, reader_context)
    return "text" in fields and "dialogue" in fields and "turns" not in fields and "response" not in fields


def read_version_1_rows(located_values: Iterable[LocatedValue], reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Groups objects that each hold one turn by their dialogue id."""
    return group_turn_rows(_parse_turn_row(location, value, reader_context) for location, value in located_values)


def _parse_turns(value: Any, container_name: str, reader_context: ReaderContext) -> tuple[Turn, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(
        Turn(item) if isinstance(item, str) else parse_turn(item, container_name, reader_context) for item in items
    )


def _parse_turn_row(location: str, value: Any, reader_context: ReaderContext) -> TurnRow:
    with add_error_location(location):
        fields = extract_fields(value, reader_context)
        return TurnRow(
            location=location,
            dialogue_id=get_optional_name(fields, "dialogue") or "",
            order=get_optional_name(fields, "order") or "",
            turn=parse_turn(value, "a row", reader_context),
        )
