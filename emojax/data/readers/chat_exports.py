"""Reading the JSON exports of Messenger, Instagram, Telegram, Discord and Slack."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.assembler import assemble_dialogues
from emojax.data.readers.cells import parse_name
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_values import LabelParser, format_preview, parse_speaker
from emojax.data.readers.message import Message
from emojax.errors import UserError
from emojax.io.input_files import InputFile, add_error_location

_MESSENGER_NOTICE = re.compile(
    r"(?:sent (?:an attachment|a link|a live location)|unsent a message|shared a story|(?:left|created) the group"
    r"|(?:started|joined|missed) (?:an?|the|your) (?:video |audio |voice )?(?:call|chat)(?: from .+)?"
    r"|named the group .+|changed the (?:group photo|theme to .+|chat theme.*)|pinned a message"
    r"|(?:set|cleared) (?:the|your|his|her|their)(?: own)? nickname.*|(?:added .+ to|removed .+ from) the group)\."
)
"""Matches what follows the sender's name in a notice. The export stores these as ordinary messages."""
_MESSENGER_ANONYMOUS_NOTICE = re.compile(
    r"(?:.{1,60} r|R)eacted \S+ to your message ?|Liked a message|The (?:video )?(?:call|chat) ended\."
    r"|You are now connected on Messenger\.?|You can now (?:call|message) .*each other.*Active Status.*"
)
_SLACK_TEXT_SUBTYPES = (None, "thread_broadcast", "me_message", "file_share")
_SLACK_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
"""Matches a mention or a link, and captures its target and its optional caption."""
_SLACK_METADATA_STEMS = frozenset(
    {"users", "org_users", "channels", "groups", "dms", "mpims", "integration_logs", "canvases", "lists"}
    | {"file_conversations", "huddle_transcripts"}
)


class _Entry(NamedTuple):
    """The values of one message, as the export stores them."""

    text: Any
    speaker: Any
    timestamp: Any
    is_notice: bool
    thread_id: Any = None


class Chat(NamedTuple):
    """One chat of an export.

    Attributes:
        name: The chat's id or name.
        items: Its messages and notices, as JSON values.
        parse_item: Extracts the values of one of `items`.
    """

    name: str
    items: list[Any]
    parse_item: Callable[[dict[str, Any]], _Entry]


def find_chats(document: Any, input_file: InputFile) -> list[Chat] | None:
    """Returns the chats in the JSON `document` of `input_file`, or None if it is not a chat application's export."""
    file_stem = input_file.normalized_name.stem
    match document:
        case {"participants": list(), "messages": [{"sender_name": _, "timestamp_ms": _}, *_] as items}:
            return [Chat(str(document.get("thread_path") or document.get("title") or file_stem), items, _parse_meta)]
        case {"participants": list(), "threadName": name, "messages": list(items)}:  # an encrypted Messenger chat
            return [Chat(str(name), items, _parse_meta)]
        case {"messages": [{"type": "message" | "service", "date": _} as first_item, *_]} if first_item.keys() & {
            "from_id",
            "actor_id",
            "date_unixtime",
            "text_entities",
        }:
            return list(_list_telegram_chats([document]))
        case {"chats": {"list": list(chats)}}:
            match document:
                case {"left_chats": {"list": list(left_chats)}}:
                    chats = chats + left_chats
            return list(_list_telegram_chats(chats))
        case {"guild": dict(), "channel": {"id": channel_id}, "messages": list(items)}:  # DiscordChatExporter
            return [Chat(str(channel_id), items, _parse_discord)]
        case [{"type": "message", "ts": str()}, *_]:  # one day of a channel
            return [Chat(f"{input_file.name.parent.name}/{file_stem}".removeprefix("/"), document, _parse_slack)]
    return None


def is_slack_metadata(document: Any, input_file: InputFile, reader_context: ReaderContext) -> bool:
    """Returns whether `document` is a list of users, channels or the like, from the top level of a Slack export."""
    if input_file.normalized_name.stem not in _SLACK_METADATA_STEMS or not isinstance(document, list):
        return False
    return all(
        isinstance(item, dict) and not reader_context.match_fields(item).keys() & {"turns", "text", "response"}
        for item in document
    )


def read_chat_dialogues(
    chats: Iterable[Chat], input_file: InputFile, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Reads the chats of one export.

    Args:
        chats: The result of `find_chats`.
        input_file: The export, for messages.
        reader_context: Supplies `where`, and counts the notices and the messages without text.

    Yields:
        A dialogue for each part of a chat between long pauses, and one for each Slack thread.
    """
    label_parser = LabelParser(is_key_explicit="emotion" in reader_context.column_overrides)
    log_messages = list[Message]()
    thread_messages = list[Message]()
    for chat in chats:
        for item_number, item in enumerate(chat.items, 1):
            location = f"{input_file}, chat {chat.name}, message {item_number}"
            with add_error_location(location):
                entry = _parse_entry(item, chat, reader_context)
                if entry is None:
                    continue
                emotion_key = reader_context.match_fields(item).get("emotion")
                emotion = label_parser.parse_label(item.get(emotion_key))
                turn = Turn(entry.text, emotion, parse_speaker(entry.speaker))
            conversation_key = str(entry.thread_id or chat.name)
            message = Message(location, turn, conversation_key, timestamp=parse_name(entry.timestamp) or "")
            (thread_messages if entry.thread_id else log_messages).append(message)
    yield from assemble_dialogues(log_messages, reader_context, is_continuous_log=True)
    yield from assemble_dialogues(thread_messages, reader_context)


def _parse_entry(item: Any, chat: Chat, reader_context: ReaderContext) -> _Entry | None:
    """Returns the values of `item`, or counts it as dropped and returns None."""
    if not isinstance(item, dict):
        raise UserError(f"expected a JSON object, found {format_preview(item)}")
    entry = chat.parse_item(item)
    if entry.is_notice:
        reader_context.dropped_counts["app_notice"] += 1
    elif not isinstance(entry.text, str) or not entry.text.strip():
        reader_context.dropped_counts["non_text_message"] += 1
    elif reader_context.matches_filter(item):
        return entry
    return None


def _list_telegram_chats(chats: list[Any]) -> Iterator[Chat]:
    for chat_number, chat in enumerate(chats, 1):
        match chat:
            case {"messages": list(items)}:
                yield Chat(str(chat.get("id", chat_number)), items, _parse_telegram)


def _parse_meta(item: dict[str, Any]) -> _Entry:
    """Parses a message of Messenger or Instagram."""
    text = _repair_mojibake(item.get("content", item.get("text")))
    speaker = _repair_mojibake(item.get("sender_name", item.get("senderName")))
    is_notice = (
        bool(item.get("is_unsent") or item.get("isUnsent"))
        or "call_duration" in item
        or item.get("type") in ("Call", "Subscribe", "Unsubscribe")
        or (isinstance(text, str) and _is_messenger_notice(text, str(speaker)))
    )
    return _Entry(text, speaker, item.get("timestamp_ms", item.get("timestamp")), is_notice)


def _is_messenger_notice(text: str, speaker: str) -> bool:
    subjects = ("You ", f"{speaker} ", f"{speaker.partition(' ')[0]} ")
    if any(text.startswith(subject) and _MESSENGER_NOTICE.fullmatch(text, len(subject)) for subject in subjects):
        return True
    return _MESSENGER_ANONYMOUS_NOTICE.fullmatch(text) is not None


def _repair_mojibake(value: Any) -> Any:
    """Decodes a string in which each byte of UTF-8 was stored as one character. Any other `value` is unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        return value


def _parse_telegram(item: dict[str, Any]) -> _Entry:
    text = item.get("text")
    if isinstance(text, list):  # strings alternate with entities, such as links and bold spans
        text = "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in text)
    speaker = item.get("from") or item.get("from_id")  # a deleted account has no name
    timestamp = item.get("date_unixtime") or item.get("date")
    return _Entry(text, speaker, timestamp, is_notice=item.get("type") != "message")


def _parse_discord(item: dict[str, Any]) -> _Entry:
    is_notice = item.get("type", "Default") not in ("Default", "Reply")
    return _Entry(item.get("content"), item.get("author"), item.get("timestamp"), is_notice)


def _parse_slack(item: dict[str, Any]) -> _Entry:
    text = item.get("text")
    if isinstance(text, str):
        text = html.unescape(_SLACK_MARKUP.sub(lambda match: match[2] or match[1], text))
    is_notice = item.get("subtype") not in _SLACK_TEXT_SUBTYPES
    return _Entry(text, item.get("user"), item.get("ts"), is_notice, item.get("thread_ts"))
