"""Reading ParlAI's two text formats: lines of `key:value` fields, and numbered lines as in PersonaChat."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.cells import parse_name
from emojax.data.readers.fields import ReaderContext
from emojax.errors import UserError
from emojax.io.input_files import InputFile

_TEXT_FIELD = re.compile(r"(?:^|\t)text:")
_REPLY_FIELD = re.compile(r"(?:^|\t)(?:labels|eval_labels|episode_done):")
_NUMBERED_LINE = re.compile(r"(\d{1,9}) (.*)")
_PERSONA_LINE = re.compile(r"\s*(?:your|partner's|their) persona:", re.IGNORECASE)
_SILENCE = "__SILENCE__"
"""The text of an exchange in which the replying speaker begins the dialogue."""


class _Exchange(NamedTuple):
    """One line: a text, and its alternative replies separated by `|`. Both are still escaped."""

    text: str
    labels: str
    emotion: str | None = None


def has_parlai_fields(lines: Sequence[str]) -> bool:
    """Returns whether most of the nonblank `lines` have a `text:` field, and any has `labels:` or `episode_done:`."""
    text_line_count = sum(bool(_TEXT_FIELD.search(line)) for line in lines)
    return 2 * text_line_count > len(lines) and any(map(_REPLY_FIELD.search, lines))


def has_numbered_exchanges(lines: Sequence[str]) -> bool:
    """Returns whether most of the nonblank `lines` are numbered, starting from 1, and any contains a tab."""
    numbered_line_count = sum(bool(_NUMBERED_LINE.match(line)) for line in lines)
    return 2 * numbered_line_count > len(lines) and lines[0].startswith("1 ") and any("\t" in line for line in lines)


def read_parlai_dialogues(input_file: InputFile, reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Reads lines of tab-separated fields, such as `text:Hi!`, `labels:Hello.` and `episode_done:True`.

    Args:
        input_file: The text file.
        reader_context: Finds the field of the emotion, and counts the persona lines.

    Yields:
        The dialogue of each episode, and one more for each alternative reply. The speakers are "text" and "labels".

    Raises:
        UserError: If a field has no key, or none of several lines ends an episode.
    """
    exchanges = list[_Exchange]()
    names_by_keys: dict[tuple[str, ...], dict[str, str]] = {}
    episode_number = 1
    for line_number, line in input_file.read_numbered_lines():
        fields = _parse_fields(line, f"{input_file}, line {line_number}")
        keys = tuple(fields)
        if keys not in names_by_keys:
            names_by_keys[keys] = _match_keys(keys, reader_context)
        values = {field: fields[key] for field, key in names_by_keys[keys].items()}
        exchanges.append(
            _Exchange(values.get("context", ""), values.get("response", ""), parse_name(values.get("emotion")))
        )
        if values.get("dialogue", "").strip().lower() in ("true", "1"):
            yield from _build_dialogues(exchanges, episode_number, reader_context)
            exchanges = []
            episode_number += 1
    if episode_number == 1 and len(exchanges) > 1:
        raise UserError(f"{input_file} has no episode_done:True field; add one to the last line of each dialogue")
    yield from _build_dialogues(exchanges, episode_number, reader_context)


def read_numbered_dialogues(input_file: InputFile, reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Reads lines of a number, a space, and the tab-separated text, labels, reward and candidate replies.

    Args:
        input_file: The text file, in which the number 1 begins an episode.
        reader_context: Counts the persona lines, and records the ignored columns.

    Yields:
        The same dialogues as `read_parlai_dialogues`.

    Raises:
        UserError: If a line's number is missing, or is neither 1 nor the successor of the previous number.
    """
    exchanges = list[_Exchange]()
    episode_number = 1
    for line_number, line in input_file.read_numbered_lines():
        match = _NUMBERED_LINE.fullmatch(line)
        if not match or int(match[1]) not in (1, len(exchanges) + 1):
            raise UserError(
                f"{input_file}, line {line_number}: expected the line to begin with the number {len(exchanges) + 1},"
                " or with 1 for a new dialogue"
            )
        if int(match[1]) == 1 and exchanges:
            yield from _build_dialogues(exchanges, episode_number, reader_context)
            exchanges = []
            episode_number += 1
        text, _, other_cells = match[2].partition("\t")
        labels, _, ignored_cells = other_cells.partition("\t")
        if ignored_cells:
            reader_context.ignored_columns.add("reward and label candidates")
        exchanges.append(_Exchange(text, labels))
    yield from _build_dialogues(exchanges, episode_number, reader_context)


def _parse_fields(line: str, location: str) -> dict[str, str]:
    fields = {}
    for cell in filter(None, line.split("\t")):
        key, colon, value = cell.partition(":")
        if not colon or key in fields:
            raise UserError(
                f"{location}: expected tab-separated key:value fields with distinct keys, found {cell[:40]!r}"
            )
        fields[key] = value
    return fields


def _match_keys(keys: Sequence[str], reader_context: ReaderContext) -> dict[str, str]:
    """Returns the key of each field that `keys` has, and records them in `reader_context`."""
    candidates = {
        "context": "text",
        "response": "labels" if "labels" in keys else "eval_labels",
        "dialogue": "episode_done",
    }
    # In EmpatheticDialogues, `emotion` describes the `situation` and not the reply.
    if "situation" not in keys or "emotion" in reader_context.column_overrides:
        candidates["emotion"] = reader_context.match_fields(keys).get("emotion", "")
    keys_by_field = {field: key for field, key in candidates.items() if key in keys}
    reader_context.record_columns(keys, keys_by_field)
    return keys_by_field


def _build_dialogues(
    exchanges: Sequence[_Exchange], episode_number: int, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Yields the episode with the first reply of each exchange, and then each other reply with its context."""
    source_id = f"episode#{episode_number}"
    turns = list[Turn]()
    alternatives = list[Dialogue]()
    for exchange in exchanges:
        if text := _remove_personas(_unescape_text(exchange.text), reader_context):
            turns.append(Turn(text, speaker="text"))
        labels = filter(None, map(_unescape_text, exchange.labels.split("|")))
        replies = [Turn.from_raw(label, exchange.emotion, "labels") for label in labels]
        alternatives += [Dialogue((*turns, reply), max(1, len(turns)), source_id=source_id) for reply in replies[1:]]
        turns += replies[:1]
    if exchanges:
        yield Dialogue(tuple(turns), source_id=source_id)
    yield from alternatives


def _remove_personas(text: str, reader_context: ReaderContext) -> str:
    lines = text.split("\n")
    spoken_lines = [line for line in lines if not _PERSONA_LINE.match(line)]
    if len(spoken_lines) < len(lines):
        reader_context.dropped_counts["persona_line"] += len(lines) - len(spoken_lines)
    return "\n".join(spoken_lines).strip()


def _unescape_text(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("__PIPE__", "|").replace(_SILENCE, "").strip()
