"""Reading rows that each hold one message, from a table or from flat JSON objects."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.assembler import assemble_dialogues
from emojax.data.readers.cell_values import parse_label, parse_text
from emojax.data.readers.cells import parse_name
from emojax.data.readers.field_aliases import FIELD_ALIASES, INBOUND_ALIASES
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.message import Message
from emojax.data.readers.records import parse_turn
from emojax.data.readers.row_annotations import (
    LocatedRecord,
    find_key_columns,
    parse_key,
    parse_split,
    select_records,
)
from emojax.data.readers.visibility import BOOLEAN_VALUES, VisibilityColumns
from emojax.errors import UserError
from emojax.io.table_reader import normalize_column_name

_MESSAGE_FIELDS = ("text", "speaker", "emotion", "order", "timestamp", "id", "parent", "split")
_CHANNEL_ALIASES = ("channelid", "roomid", "channel", "channelname", "room", "roomname", "chatname")
_LOG_SPEAKER_ALIASES = ("user", "username", "userid", "name", "nick")
"""They name the speaker only in a log. Beside a dialogue id, they may name the customer of the whole dialogue."""
_ID_COLUMN = re.compile(r"(?:[\W_](?i:id|uuid|key|number|no|ref)|[a-z]I[dD])$")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_REDDIT_ID_PREFIX = re.compile(r"^t[13]_")
_ROOT_PARENT_IDS = frozenset({"None", "none", "0", "-1"})
"""The reply-to ids that mean "no parent", unless a message has such an id."""


def has_message_columns(names: Sequence[str], reader_context: ReaderContext) -> bool:
    """Returns whether `names` include a text, and a dialogue id, a timestamp or a reply-to id.

    If they also include a context and a response, the layout that `columns` names more fields of is chosen.
    """
    fields = reader_context.match_fields(names)
    if "text" not in fields:
        return False
    if "context" in fields and "response" in fields:
        overridden_fields = {field for field, column in reader_context.column_overrides.items() if column}
        if len(overridden_fields & {"dialogue", "text"}) <= len(overridden_fields & {"context", "response"}):
            return False
    return "timestamp" in fields or "parent" in fields or bool(find_key_columns(names, reader_context))


def is_row_record(record: dict[str, Any], reader_context: ReaderContext) -> bool:
    """Returns whether `record` is one message, and not a whole dialogue or a context with its response."""
    names = list(record)
    if not has_message_columns(names, reader_context):
        return False
    fields = reader_context.match_fields(names)
    if "turns" in fields and isinstance(record[fields["turns"]], list | dict) and fields["turns"] != fields["text"]:
        return False
    text = record[fields["text"]]
    # A list is either the parts of one message or the turns of a dialogue.
    return not isinstance(text, list) or any(isinstance(part, dict) and "type" in part for part in text)


def read_row_dialogues(located_records: Iterable[LocatedRecord], reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Assembles dialogues from records that each hold one message.

    Args:
        located_records: All rows of one table or JSON file, each with its location for messages.
        reader_context: Matches the columns to fields, applies `where`, and counts dropped rows.

    Yields:
        The dialogues.

    Raises:
        UserError: If a value is invalid, or the grouping or the order of the rows is ambiguous.
    """
    parsers: dict[tuple[str, ...], _RowParser] = {}
    messages = []
    for location, record in select_records(located_records, reader_context):
        names = tuple(record)
        try:
            if names not in parsers:
                parsers[names] = _RowParser(names, reader_context)
            messages.append(parsers[names].parse_message(location, record))
        except UserError as error:
            raise error.add_location(location) from None
    if not messages:
        return

    if not any(parser.has_dialogue_id or parser.has_reply_links for parser in parsers.values()):
        for parser in parsers.values():
            parser.check_unused_ids(messages[0].location)
    _check_splits(messages)
    is_continuous_log = any(parser.has_channel for parser in parsers.values())
    yield from assemble_dialogues(_resolve_parent_ids(messages), reader_context, is_continuous_log)


class _RowParser:
    """Parses the rows that have one set of column names."""

    def __init__(self, names: Sequence[str], reader_context: ReaderContext) -> None:
        self._reader_context = reader_context
        self._original_names = reader_context.index_names(names)
        fields = reader_context.match_fields(names)
        _check_response_column(fields)
        self._columns = {field: fields[field] for field in _MESSAGE_FIELDS if field in fields}
        self._key_columns = find_key_columns(names, reader_context)
        self._visibility_columns = VisibilityColumns(names, reader_context)
        self._date_column = self._original_names.get("date")
        self._is_inbound_flag = normalize_column_name(fields.get("speaker", "")) in INBOUND_ALIASES

        self.has_dialogue_id = bool(self._key_columns)
        self.has_reply_links = "parent" in fields
        if not self.has_dialogue_id:
            if "speaker" not in fields and (column := self._find_column("speaker", _LOG_SPEAKER_ALIASES)):
                self._columns["speaker"] = column
            if not self.has_reply_links and (column := self._find_column("dialogue", _CHANNEL_ALIASES)):
                self._key_columns = [column]
        self.has_channel = bool(self._key_columns) and not self.has_dialogue_id

        reader_context.record_columns(
            names, {field: name for field, name in self._columns.items() if field != "id" or self.has_reply_links}
        )
        for column in self._key_columns:
            reader_context.record_columns((), {"dialogue": column})
        if "visibility" in fields:
            reader_context.record_columns((), {"visibility": fields["visibility"]})

    def parse_message(self, location: str, record: dict[str, Any]) -> Message:
        """Returns the message in `record`, which is at `location`."""
        values = {field: record[column] for field, column in self._columns.items()}
        conversation_key = parse_key(record, self._key_columns)
        if self._key_columns and not conversation_key:
            raise UserError("the row has no dialogue id; add one, or remove the row")
        private_column = self._visibility_columns.find_private_column(record)
        if private_column and private_column not in self._reader_context.used_columns:
            self._reader_context.record_columns((), {"visibility": private_column})
        return Message(
            location=location,
            turn=self._parse_turn(values, record),
            conversation_key=conversation_key,
            order_key=parse_name(values.get("order")) or "",
            timestamp=self._parse_timestamp(values.get("timestamp"), record),
            message_id=parse_name(values.get("id")) or "",
            parent_id=parse_name(values.get("parent")) or "",
            is_public=private_column is None,
            split=parse_split(record, self._columns.get("split"), self._reader_context),
        )

    def check_unused_ids(self, location: str) -> None:
        """Rejects a log with a column that may identify its dialogues: cutting it at pauses could interleave them."""
        if self.has_channel or "dialogue" in self._reader_context.column_overrides:
            return
        known_aliases = {*FIELD_ALIASES["id"], *FIELD_ALIASES["speaker"], *FIELD_ALIASES["order"]}
        for alias, name in self._original_names.items():
            if _ID_COLUMN.search(name) and alias not in known_aliases and name not in self._columns.values():
                raise UserError(
                    f"{location}: no column is recognized as the dialogue id, but {name} may be one",
                    hint=f"if it is, name it with `columns`=dialogue={name};"
                    " if all rows belong to one chat, cut it at long pauses with `columns`=dialogue=",
                )

    def _find_column(self, field: str, aliases: Sequence[str]) -> str | None:
        overrides = self._reader_context.column_overrides
        if field in overrides:
            return None
        free_aliases = (alias for alias in aliases if alias not in overrides.values())
        return next(filter(None, map(self._original_names.get, free_aliases)), None)

    def _parse_turn(self, values: dict[str, Any], record: dict[str, Any]) -> Turn:
        text = values.get("text")
        if isinstance(text, list | dict):
            text = parse_turn({self._columns["text"]: text}, "a row", self._reader_context).text
        speaker = parse_label(values.get("speaker"))
        if self._is_inbound_flag and speaker and speaker.lower() in BOOLEAN_VALUES:
            speaker = "customer" if BOOLEAN_VALUES[speaker.lower()] else "agent"
        turn = Turn.from_raw(parse_text(text), parse_label(values.get("emotion")), speaker)
        return turn._replace(is_target=False) if parse_name(record.get("weight")) == "0" else turn

    def _parse_timestamp(self, value: Any, record: dict[str, Any]) -> str:
        timestamp = parse_name(value) or ""
        if self._date_column is None or not _TIME_OF_DAY.match(timestamp):
            return timestamp
        # A spreadsheet stores a date as its midnight.
        date = (parse_name(record[self._date_column]) or "").removesuffix(" 00:00:00")
        return f"{date} {timestamp}" if date else ""


def _check_response_column(fields: dict[str, str]) -> None:
    """Rejects rows that hold both a message and its response, which reading them as messages would lose."""
    column = fields.get("response", "")
    if "context" not in fields and normalize_column_name(column) in ("response", "reply", "answer", "completion"):
        raise UserError(
            f"the row has both {fields['text']} and {column}, so it may hold one message or two",
            hint=f"if {column} replies to {fields['text']}, use `columns`=context={fields['text']};"
            " if it is not a message, use `columns`=response=",
        )


def _check_splits(messages: Sequence[Message]) -> None:
    """Rejects a partly blank split column, which would cut dialogues in two."""
    if any(message.split for message in messages):
        for message in messages:
            if message.split is None:
                raise UserError(
                    f"{message.location}: the row names no split, unlike other rows; fill it in",
                    hint="if the column does not name splits, ignore it with `columns`=split=",
                )


def _resolve_parent_ids(messages: list[Message]) -> list[Message]:
    """Returns `messages` with each `parent_id` spelled as that message's id is, and empty for a root."""
    if not any(message.parent_id for message in messages):
        return messages
    message_ids = {message.message_id for message in messages} - {""}
    resolved_messages = []
    for message in messages:
        parent_id = message.parent_id
        if parent_id not in message_ids:
            parent_id = "" if parent_id in _ROOT_PARENT_IDS else _REDDIT_ID_PREFIX.sub("", parent_id)
        resolved_messages.append(message._replace(parent_id="" if parent_id == message.message_id else parent_id))

    replies = [message for message in resolved_messages if message.parent_id]
    if replies and not any(reply.parent_id in message_ids for reply in replies):
        raise UserError(
            f"{replies[0].location}: the row replies to {replies[0].parent_id}, but no reply-to id in the file is the"
            " id of a message",
            hint="name the column of message ids with `columns`=id=NAME;"
            " if the column does not link messages, ignore it with `columns`=parent=",
        )
    return resolved_messages
