"""Conversations whose structure is given by reply links, as in ConvoKit and the Twitter support corpus."""

from collections.abc import Iterator, Sequence

from emojax.data.readers.message import Message
from emojax.errors import UserError


def find_reply_paths(messages: Sequence[Message]) -> Iterator[tuple[list[Message], int]]:
    """Yields the path from a root to each leaf. The result does not depend on the order of `messages`.

    Args:
        messages: Messages with ids. One whose parent is not among them is a root.

    Yields:
        A path, and the number of its first messages that an earlier path also contains.

    Raises:
        UserError: If an id is missing or repeated, or the links form a cycle.
    """
    messages_by_id = _index_by_id(messages)
    children_by_id: dict[str, list[Message]] = {}
    for message_id in sorted(messages_by_id, reverse=True):
        message = messages_by_id[message_id]
        parent_id = message.parent_id if message.parent_id in messages_by_id else ""
        children_by_id.setdefault(parent_id, []).append(message)

    pending = [(root, 0) for root in children_by_id.pop("", [])]
    path: list[Message] = []
    shared_count = 0
    while pending:
        message, depth = pending.pop()
        path[depth:] = [message]
        shared_count = min(shared_count, depth)
        children = children_by_id.pop(message.message_id, [])
        pending += [(child, depth + 1) for child in children]
        if not children:
            yield list(path), shared_count
            shared_count = len(path)

    for unreachable_messages in children_by_id.values():
        raise UserError(f"{unreachable_messages[0].location}: the chain of replies to this message is a cycle")


def _index_by_id(messages: Sequence[Message]) -> dict[str, Message]:
    messages_by_id: dict[str, Message] = {}
    for message in messages:
        if not message.message_id:
            raise UserError(
                f"{message.location}: the file has reply-to ids, but this message has no id",
                hint="name the column of message ids with `columns`=id=NAME",
            )
        if messages_by_id.setdefault(message.message_id, message) is not message:
            raise UserError(f"{message.location}: the message id {message.message_id} occurs twice")
    return messages_by_id
