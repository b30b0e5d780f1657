"""Recognizing the directory of a chat application's export, whose paths are the names of contacts and channels."""

import re
from collections.abc import Sequence

from emojax.data.readers.whatsapp import is_whatsapp_line
from emojax.io.input_files import InputFile

_SAMPLE_BYTE_COUNT = 65_536
_MESSENGER_NAME = re.compile(r"message_\d+\.json")
_SLACK_NAME = re.compile(r"\d{4}-\d\d-\d\d\.json")
_JSON_SIGNATURES = (
    ("participants", "sender_name"),  # Messenger and Instagram
    ("participants", "senderName"),  # Messenger's encrypted chats
    ("messages", "date", "from_id"),  # Telegram
    ("guild", "channel", "messages"),  # Discord
)
"""The keys that occur together near the beginning of an exported chat."""
_SLACK_INDEX_NAMES = ("channels.json", "users.json")
_ATTACHMENT_DIRECTORIES = frozenset({"files", "attachments", "media", "__uploads"})


def is_exported_chat(input_file: InputFile) -> bool:
    """Returns whether `input_file` holds messages that WhatsApp, Messenger, Telegram, Slack or Discord exported."""
    name = input_file.normalized_name
    if name.suffix not in (".json", ".txt"):
        return False
    with input_file.open_binary() as file:
        sample = file.read(_SAMPLE_BYTE_COUNT).decode("utf-8-sig", errors="ignore").lstrip()
    if name.suffix == ".txt":
        return is_whatsapp_line(sample)
    if _MESSENGER_NAME.fullmatch(name.name) and '"participants"' in sample:
        return True
    if _SLACK_NAME.fullmatch(name.name) and '"ts"' in sample:
        return True
    return any(all(f'"{key}"' in sample for key in keys) for keys in _JSON_SIGNATURES)


def is_slack_index(input_file: InputFile) -> bool:
    """Returns whether `input_file` is named like a file at the root of a Slack export, next to the channels."""
    return input_file.normalized_name.name in _SLACK_INDEX_NAMES


def remove_auxiliary_files(input_files: Sequence[InputFile], chat_files: Sequence[InputFile]) -> list[InputFile]:
    """Returns `input_files` without the settings, user lists and attachments that are exported with `chat_files`."""
    chat_directories = {file.name.parent for file in chat_files}
    # WhatsApp on iOS stores the attachments next to the chat.
    attachment_directories = {file.name.parent for file in chat_files if file.normalized_name.name == "_chat.txt"}
    attachment_directories |= {directory / name for directory in chat_directories for name in _ATTACHMENT_DIRECTORIES}
    slack_roots = {file.name.parent.parent for file in chat_files if _SLACK_NAME.fullmatch(file.normalized_name.name)}
    has_messenger_chats = any(_MESSENGER_NAME.fullmatch(file.normalized_name.name) for file in chat_files)

    def is_auxiliary(input_file: InputFile) -> bool:
        is_metadata_location = has_messenger_chats or input_file.name.parent in slack_roots
        is_metadata = is_metadata_location and input_file.normalized_name.suffix == ".json"
        return is_metadata or not attachment_directories.isdisjoint(input_file.name.parents)

    chat_file_set = set(chat_files)
    return [file for file in input_files if file in chat_file_set or not is_auxiliary(file)]
