"""Parsing JSON values, in any of the common schemas of dialogue corpora, into dialogues."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.assembler import assemble_dialogues
from emojax.data.readers.cells import is_missing
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_fields import extract_fields, make_context_error
from emojax.data.readers.json_fields import parse_turn as parse_turn
from emojax.data.readers.json_layouts import RecordLayout
from emojax.data.readers.json_messages import MessageListParser, build_messages
from emojax.data.readers.json_values import LocatedValue, format_preview, get_text_field, parse_speaker
from emojax.data.readers.line_files import DAILYDIALOG_EMOTIONS
from emojax.data.readers.message import Message
from emojax.data.readers.row_annotations import parse_key, parse_split
from emojax.data.readers.version_1_records import parse_version_1_dialogue
from emojax.errors import UserError

NLPCC_EMOTIONS = ("other", "like", "sad", "disgust", "anger", "happy")
"""The emotion of each label id in the NLPCC 2017 and ECM corpora."""

_POST_DIGEST_SIZE = 8


def parse_records(located_values: Iterable[LocatedValue], reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Parses all records of one file.

    Args:
        located_values: The records, each with its location for messages. A record is an object with `turns`, an object
            with a `context` and a `response`, a list of turns, or a record of the NLPCC 2017 or ECM corpus.
        reader_context: Matches the keys to fields, applies `where`, and counts dropped items.

    Yields:
        A dialogue for each record, or for each reply of an ECM record. Those whose messages must be sorted come last,
        because the whole file determines the convention of its dates and the order of equal timestamps.

    Raises:
        UserError: If a record matches no schema, or the order of its messages is ambiguous.
    """
    parser = _RecordParser(reader_context)
    has_filter = bool(reader_context.where)
    for location, value in located_values:
        if has_filter and isinstance(value, dict) and not reader_context.matches_filter(value):
            continue
        try:
            dialogues = parser.parse_record(value, location)
        except UserError as error:
            raise error.add_location(location) from None
        yield from dialogues
    yield from parser.assemble_pending_dialogues()


def parse_dialogues(value: Any, reader_context: ReaderContext) -> list[Dialogue]:
    """Parses one record as `parse_records` does, but without applying `where`."""
    parser = _RecordParser(reader_context)
    return [*parser.parse_record(value, location=""), *parser.assemble_pending_dialogues()]


def parse_context(fields: dict[str, Any], value: dict[str, Any], reader_context: ReaderContext) -> tuple[Turn, ...]:
    """Parses the `turns` or the `context` of a JSON object, which need not have a response.

    Args:
        fields: The result of `extract_fields`.
        value: The object itself.
        reader_context: Matches the keys of each turn to fields, and counts dropped items.

    Returns:
        The turns. A field that is not a list holds one turn.

    Raises:
        UserError: Unless `fields` has exactly one of the two fields.
    """
    return _RecordParser(reader_context).parse_context(fields, value)


class _RecordParser:
    """Parses the records of one file, and retains those whose messages must be sorted."""

    def __init__(self, reader_context: ReaderContext) -> None:
        self._reader_context = reader_context
        self._layouts = reader_context.json_layouts
        self._list_parser = MessageListParser(reader_context)
        self._pending_messages: list[Message] = []
        self._pending_dialogues: dict[str | None, Dialogue] = {}

    def parse_record(self, value: Any, location: str) -> list[Dialogue]:
        """Returns the dialogues in `value`, except one that is left to `assemble_pending_dialogues`."""
        if isinstance(value, list) and (dialogues := _parse_nlpcc_record(value, self._reader_context)) is not None:
            return dialogues
        if self._reader_context.version == 1:
            return [parse_version_1_dialogue(value, self._reader_context)]
        if isinstance(value, list):  # LCCC, or the messages of a chat
            return self._parse_turn_list(value, "a dialogue", location, source_id=None, split=None)

        fields = extract_fields(value, self._reader_context)
        if isinstance(fields.get("text"), list) and not fields.keys() & {"turns", "response"}:
            fields = {"turns": fields["text"]}
        layout = self._get_layout(fields, value)
        if layout.visibility.names and layout.visibility.find_private_column(value):
            self._reader_context.dropped_counts["private_message"] += 1
            return []
        source_id = (parse_key(value, layout.id_keys) or None) if layout.id_keys else None
        split = parse_split(value, layout.split, self._reader_context) if layout.split else None
        if "turns" not in fields:
            turns = self._parse_pair_context(value, layout)
            emotion = self._list_parser.label_parser.parse_label(fields.get("emotion"))
            reply = Turn(get_text_field(fields, "response"), emotion)
            return [Dialogue((*turns, reply), len(turns), None, source_id, split)]

        items = _convert_to_list(fields["turns"])
        if layout.parallel_keys and all(isinstance(item, str) for item in items):
            return [Dialogue(self._zip_parallel_lists(items, value, layout), source_id=source_id, split=split)]
        return self._parse_turn_list(items, "turns", location, source_id, split)

    def parse_context(self, fields: dict[str, Any], value: dict[str, Any]) -> tuple[Turn, ...]:
        """Returns the turns of the object `value`, except its response."""
        layout = self._get_layout(fields, value)
        if "turns" in fields:
            return self._parse_sorted_turns(_convert_to_list(fields["turns"]), "turns")
        return self._parse_pair_context(value, layout)

    def assemble_pending_dialogues(self) -> Iterator[Dialogue]:
        """Yields the dialogues whose messages have order keys, timestamps or reply links."""
        if not self._pending_messages:
            return
        for dialogue in assemble_dialogues(self._pending_messages, self._reader_context):
            pending_dialogue = self._pending_dialogues[dialogue.source_id]
            turns = pending_dialogue.turns + dialogue.turns
            yield pending_dialogue._replace(turns=turns, first_reply_index=dialogue.first_reply_index)

    def _get_layout(self, fields: dict[str, Any], value: dict[str, Any]) -> RecordLayout:
        is_pair = "turns" not in fields
        null_keys = [key for key, item in value.items() if item is None] if None in value.values() else ()
        cache_key = (is_pair, tuple(value), *null_keys)
        layout = self._layouts.get(cache_key)
        if layout is None:
            layout = self._layouts[cache_key] = RecordLayout(value, is_pair, self._reader_context)
        has_context = bool(layout.history or layout.question_keys) if is_pair else "context" in fields
        if has_context != is_pair:
            raise make_context_error(value)
        return layout

    def _parse_turn_list(
        self, items: list[Any], container_name: str, location: str, source_id: str | None, split: str | None
    ) -> list[Dialogue]:
        turns, ordering_values = self._list_parser.parse_messages(items, container_name)
        if not ordering_values:
            return [Dialogue(tuple(turns), 1, None, source_id, split)]
        conversation_key = str(len(self._pending_dialogues) + 1)
        turns, messages = build_messages(turns, ordering_values, location, conversation_key)
        if not messages:
            return [Dialogue(tuple(turns), 1, None, source_id, split)]
        if source_id is None and any(message.parent_id for message in messages):
            source_id = location or None  # the branches of a reply tree are one conversation
        self._pending_messages += messages
        self._pending_dialogues[conversation_key] = Dialogue(tuple(turns), 1, None, source_id, split)
        return []

    def _parse_sorted_turns(self, items: list[Any], container_name: str) -> tuple[Turn, ...]:
        turns, ordering_values = self._list_parser.parse_messages(items, container_name)
        if not ordering_values:
            return tuple(turns)
        turns, messages = build_messages(turns, ordering_values, location="", conversation_key="1")
        dialogues = list(assemble_dialogues(messages, self._reader_context))
        if len(dialogues) > 1:
            raise UserError(f'the reply links in "{container_name}" branch, so it is not a single context')
        return (*turns, *(dialogues[0].turns if dialogues else ()))

    def _parse_pair_context(self, value: dict[str, Any], layout: RecordLayout) -> tuple[Turn, ...]:
        history = value[layout.history] if layout.history else []
        if isinstance(history, str):
            turns: tuple[Turn, ...] = (Turn(history),) if history or not layout.question_keys else ()
        else:
            turns = self._parse_sorted_turns(_flatten_exchanges(_convert_to_list(history)), "context")
        if not layout.question_keys:
            return turns
        texts = [get_text_field(value, key).strip() for key in layout.question_keys if not is_missing(value[key])]
        question = " ".join(filter(None, texts))
        is_in_history = turns and turns[-1].text.strip() == question
        return turns if is_in_history or not question else (*turns, Turn(question))

    def _zip_parallel_lists(self, texts: list[str], value: dict[str, Any], layout: RecordLayout) -> tuple[Turn, ...]:
        """Returns `texts` with the labels and speakers of other lists. A scalar describes the dialogue, not a turn."""
        lists = {field: value[key] for field, key in layout.parallel_keys.items() if isinstance(value[key], list)}
        emotions = [self._list_parser.label_parser.parse_label(item) for item in lists.get("emotion", [])]
        if layout.has_dailydialog_codes:
            emotions = [DAILYDIALOG_EMOTIONS.get(emotion or "", emotion) for emotion in emotions]
        if len(emotions) != len(texts):
            self._reader_context.dropped_counts["mismatched_label_line"] += bool(emotions)
            emotions = [None] * len(texts)
        speakers = [parse_speaker(item) for item in lists.get("speaker", [])]
        if len(speakers) != len(texts):  # a list of the participants
            speakers = [None] * len(texts)
        return tuple(map(Turn, texts, emotions, speakers))


def _convert_to_list(value: Any) -> list[Any]:
    """Returns the messages in `value`. Hugging Face stores a list of objects as an object of lists."""
    if isinstance(value, list):
        return value
    is_transposed = isinstance(value, dict) and all(isinstance(column, list) for column in value.values())
    if is_transposed and len(set(map(len, value.values()))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return [value]


def _flatten_exchanges(items: list[Any]) -> list[Any]:
    """Returns the turns of a history that consists of [question, answer] lists, as in Alpaca. Others are unchanged."""
    if not items or not isinstance(items[0], list):
        return items
    if all(isinstance(item, list) and list(map(type, item)) == [str, str] for item in items):
        return [text for exchange in items for text in exchange]
    return items


def _parse_nlpcc_record(items: list[Any], reader_context: ReaderContext) -> list[Dialogue] | None:
    """Returns the pairs in a record of the NLPCC 2017 or ECM corpus, or None if `items` is not such a record."""
    match items:
        case [[str(), int(), *_] as post, [str(), int(), *_] as reply]:  # NLPCC 2017
            return [Dialogue((_parse_nlpcc_turn(post), _parse_nlpcc_turn(reply)))]
        case [[str(text), int(), *_] as post, [*replies]]:  # ECM
            source_id = None if reader_context.version == 1 else _compute_post_id(text)
            return [
                Dialogue((_parse_nlpcc_turn(post), _parse_nlpcc_turn(reply)), source_id=source_id) for reply in replies
            ]
    return None


def _compute_post_id(text: str) -> str:
    """Returns an id that does not depend on the post's position in the file."""
    return "post-" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=_POST_DIGEST_SIZE).hexdigest()


def _parse_nlpcc_turn(value: Any) -> Turn:
    """Parses a list that begins with a text and an index into `NLPCC_EMOTIONS`."""
    match value:
        case [str(text), int(label_id), *_] if 0 <= label_id < len(NLPCC_EMOTIONS):
            return Turn(text, NLPCC_EMOTIONS[label_id])
    raise UserError(f"expected a text and an emotion id from 0 to 5, found {format_preview(value)}")
