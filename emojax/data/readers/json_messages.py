"""Parsing the list of messages inside one JSON record."""

import itertools
from typing import Any

from emojax.data.cleaning import SYSTEM_ROLES, TOOL_ROLES
from emojax.data.dialogue import Turn
from emojax.data.readers.cells import is_missing, parse_name
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_layouts import MessageLayout
from emojax.data.readers.json_values import (
    LabelParser,
    format_keys,
    format_preview,
    get_text_field,
    parse_id,
    parse_speaker,
)
from emojax.data.readers.message import Message
from emojax.errors import UserError

_TOOL_SPEAKERS = TOOL_ROLES | {"tool", "function"}
_TOOL_ITEM_TYPES = ("function_call", "function_call_output", "tool_call", "tool_use", "tool_result")
_TOOL_TEXT_PREFIXES = ("<tool_call>", "<tool_response>", "<functioncall>")
"""They begin a tool call or a result that is stored as an ordinary message, as in the Hermes and Glaive corpora."""
_TEXT_PART_TYPES = (None, "text", "input_text", "output_text")
_MAX_TURN_NUMBER_LENGTH = 9
"""A longer number may be a Unix time."""
_MAX_DURATION = 1e8
"""A larger number under the key `time` is a Unix time."""


class MessageListParser:
    """Parses lists of strings and message objects, and counts the messages that are not utterances.

    Attributes:
        label_parser: Parses the labels of the same file.
    """

    def __init__(self, reader_context: ReaderContext) -> None:
        self._reader_context = reader_context
        self._layouts = reader_context.json_layouts
        self.label_parser = LabelParser(is_key_explicit="emotion" in reader_context.column_overrides)

    def parse_messages(self, items: list[Any], container_name: str) -> tuple[list[Turn], dict[int, dict[str, Any]]]:
        """Parses `items`, in the order of the list.

        Args:
            items: Strings, and objects with a text and optionally a speaker, a label, a weight and a visibility.
            container_name: The list's name in messages.

        Returns:
            The turns, and the values of `order`, `timestamp`, `id` and `parent` by the index of each turn that has any.
            A dropped message with a reply link leaves an empty turn, whose values include `is_dropped`.

        Raises:
            UserError: If an item is not a message, or no item has a recognized key for its text.
        """
        turns = list[Turn]()
        ordering_values = dict[int, dict[str, Any]]()
        textless_items = []
        for item in items:
            if isinstance(item, str):
                turns.append(Turn(item))
                continue
            layout = self._get_layout(item, container_name)
            turn = self._parse_message(item, layout)
            if turn is None and layout.text is None:
                textless_items.append(item)
            if not layout.is_plain:
                turn, values = self._apply_annotations(turn, item, layout)
                if values:
                    ordering_values[len(turns)] = values
            if turn is not None:
                turns.append(turn)
        if items and len(textless_items) == len(items):
            raise UserError(
                f'"text" is missing from every message; the first has the keys {format_keys(items[0])}',
                hint="if each object is one message, name the key of its text with `columns`=text=NAME",
            )
        return turns, ordering_values

    def _get_layout(self, item: Any, container_name: str) -> MessageLayout:
        if not isinstance(item, dict):
            raise UserError(
                f'"{container_name}" must contain strings, or objects with a "text"; found {format_preview(item)}'
            )
        names = tuple(item)
        layout = self._layouts.get(names)
        if layout is None:
            layout = self._layouts[names] = MessageLayout(names, self._reader_context)
        return layout

    def _parse_message(self, item: dict[str, Any], layout: MessageLayout) -> Turn | None:
        """Returns the turn in `item`, or counts it as dropped and returns None."""
        speaker = parse_speaker(item[layout.speaker]) if layout.speaker else None
        text = item[layout.text] if layout.text else None
        if speaker in _TOOL_SPEAKERS:
            return self._drop_message("tool_message")
        if not isinstance(text, str):
            if _is_tool_item(item, text, layout):
                return self._drop_message("tool_message")
            text = self._parse_content(text)
            if not text:
                return self._drop_message("non_text_message")
        elif text.startswith(_TOOL_TEXT_PREFIXES) or (not text and _is_tool_item(item, None, layout)):
            return self._drop_message("tool_message")
        emotion = self.label_parser.parse_label(item[layout.emotion]) if layout.emotion else None
        return Turn(text, emotion, speaker)

    def _drop_message(self, reason: str) -> Turn | None:
        self._reader_context.dropped_counts[reason] += 1
        return None

    def _parse_content(self, content: Any) -> str:
        """Returns the text of a `content` that is not a string. It is empty if `content` is missing."""
        if is_missing(content):
            return ""
        if isinstance(content, list):
            return join_message_parts(content, self._reader_context)
        return get_text_field({"text": content}, "text")

    def _apply_annotations(
        self, turn: Turn | None, item: dict[str, Any], layout: MessageLayout
    ) -> tuple[Turn | None, dict[str, Any]]:
        """Returns `turn` after applying its weight and visibility, and its values of `layout.ordering_keys`."""
        values = {
            field: item[key]
            for field, key in layout.ordering_keys.items()
            if not (key == layout.duration and _is_duration(item[key]))
        }
        if turn is not None:
            if layout.weight and item[layout.weight] in (0, "0"):
                turn = turn._replace(is_target=False)
            if layout.tool_call and item[layout.tool_call]:  # the text beside the call is an utterance
                self._drop_message("tool_message")
            if layout.visibility.find_private_column(item):
                turn = self._drop_message("private_message")
        if turn is not None:
            return turn, values
        # A placeholder keeps a chain of replies connected.
        return (Turn(""), values | {"is_dropped": True}) if "parent" in values else (None, {})


def _is_duration(value: Any) -> bool:
    return isinstance(value, int | float) and value < _MAX_DURATION


def build_messages(
    turns: list[Turn], ordering_values: dict[int, dict[str, Any]], location: str, conversation_key: str
) -> tuple[list[Turn], list[Message]]:
    """Converts the result of `MessageListParser.parse_messages` into the input of `assemble_dialogues`.

    Args:
        turns: The turns of one record, in the order of its list.
        ordering_values: Their values of `order`, `timestamp`, `id` and `parent`.
        location: The record's location for messages, or an empty string.
        conversation_key: The key that the messages will share.

    Returns:
        The turns that precede all others, and the messages that remain to be ordered.
    """
    values_by_index = [ordering_values.get(index, {}) for index in range(len(turns))]
    parent_ids = _resolve_parent_ids(values_by_index)
    leading_turns = list[Turn]()
    messages = list[Message]()
    for index, (turn, values) in enumerate(zip(turns, values_by_index, strict=True)):
        order_key = parse_name(values.get("order")) or ""
        timestamp = parse_name(values.get("timestamp")) or ""
        if parent_ids is None and "is_dropped" in values:
            continue
        if parent_ids is None and turn.speaker in SYSTEM_ROLES and not order_key and not timestamp:
            leading_turns.append(turn)
            continue
        message_location = f"{location}, message {index + 1}".removeprefix(", ")
        links = (parse_id(values.get("id")) or "", parent_ids[index]) if parent_ids else ("", "")
        messages.append(Message(message_location, turn, conversation_key, order_key, timestamp, *links))

    # A question and its answer may share a turn number, which is no ambiguity in a list that is already in order.
    if parent_ids is None and _has_ascending_numbers([message.order_key for message in messages]):
        return leading_turns + [message.turn for message in messages], []
    return leading_turns, messages


def join_message_parts(parts: list[Any], reader_context: ReaderContext) -> str:
    """Returns the text parts of a chat message, and counts the other parts, such as images, as dropped."""
    contents = [_get_part_text(part, reader_context) if isinstance(part, dict) else part for part in parts]
    texts = [content for content in contents if isinstance(content, str)]
    reader_context.dropped_counts["non_text_message_part"] += len(parts) - len(texts)
    return " ".join(texts)


def _get_part_text(part: dict[str, Any], reader_context: ReaderContext) -> Any:
    if reader_context.version == 1:  # it read only the key "text", whatever the part's type
        return part.get("text")
    if part.get("type") in _TEXT_PART_TYPES:
        text = part.get("text") or part.get("value") or part.get("content")
        return text.get("value") if isinstance(text, dict) else text
    return None if part["type"] in ("reasoning", "thinking") else part.get("text")


def _is_tool_item(item: dict[str, Any], content: Any, layout: MessageLayout) -> bool:
    """Returns whether `item`, whose `content` is not a text, consists of tool calls or their results."""
    if isinstance(content, list) and content:
        return all(isinstance(part, dict) and part.get("type") in _TOOL_ITEM_TYPES for part in content)
    return bool(layout.tool_call and item[layout.tool_call]) or item.get("type") in _TOOL_ITEM_TYPES


def _resolve_parent_ids(values_by_index: list[dict[str, Any]]) -> list[str] | None:
    """Returns each message's parent id, or None unless the links connect all messages: they are quotations then."""
    message_ids = {parse_id(values.get("id")) for values in values_by_index} - {None}
    parent_ids = [parse_id(values.get("parent")) or "" for values in values_by_index]
    parent_ids = [parent_id if parent_id in message_ids else "" for parent_id in parent_ids]
    return parent_ids if parent_ids.count("") == 1 and len(parent_ids) > 1 else None


def _has_ascending_numbers(order_keys: list[str]) -> bool:
    """Returns whether `order_keys` are turn numbers that never decrease."""
    if not all(order_key.isdecimal() and len(order_key) <= _MAX_TURN_NUMBER_LENGTH for order_key in order_keys):
        return False
    return all(earlier <= later for earlier, later in itertools.pairwise(map(int, order_keys)))
