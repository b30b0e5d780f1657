"""The record that every format of separate messages fills."""

from typing import NamedTuple

from emojax.data.dialogue import Turn


class Message(NamedTuple):
    """One message of a table or a log. An empty string means that the source lacks the value.

    Attributes:
        location: The message's file and line, for error messages.
        turn: Its text, speaker and label.
        conversation_key: The id that the messages of one conversation share.
        order_key: Its position in the conversation, as the file spells it: a number, a numbered id or a timestamp.
        timestamp: When it was sent, as a date and time in any common spelling, or as a Unix time in any unit.
        message_id: The id by which replies refer to it.
        parent_id: The id of the message that it replies to.
        is_public: False for an internal note, which is dropped.
        split: The split that the file assigns it to, or None.
    """

    location: str
    turn: Turn
    conversation_key: str = ""
    order_key: str = ""
    timestamp: str = ""
    message_id: str = ""
    parent_id: str = ""
    is_public: bool = True
    split: str | None = None
