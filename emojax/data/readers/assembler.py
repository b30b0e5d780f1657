"""Assembles separate messages into dialogues."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from emojax.data.dialogue import Dialogue
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.message import Message
from emojax.data.readers.ordering import MessageSorter
from emojax.data.readers.reply_trees import find_reply_paths
from emojax.errors import UserError


def assemble_dialogues(
    messages: Iterable[Message], reader_context: ReaderContext, is_continuous_log: bool = False
) -> Iterator[Dialogue]:
    """Groups messages into dialogues, and orders each by its reply links, order keys, timestamps or else as given.

    Args:
        messages: All messages of one file, in the file's order. Those of one conversation need not be adjacent.
        reader_context: Counts the dropped messages.
        is_continuous_log: Whether a conversation key names a chat that runs for months, so that it is cut at long
            pauses. Messages without conversation keys and reply links are always cut in this way.

    Yields:
        The dialogues. Those that come from one conversation key or reply tree share a `source_id`, unless they were
        cut at pauses.

    Raises:
        UserError: If a conversation key is missing, or an order is incomplete, unparseable or ambiguous.
    """
    conversations: dict[tuple[str, str | None], list[Message]] = {}
    for message in messages:
        conversations.setdefault((message.conversation_key, message.split), []).append(message)
    _validate_conversation_keys(conversations)

    sorter = MessageSorter(conversations.values())
    for (conversation_key, _), conversation in conversations.items():
        if not is_continuous_log and _is_reply_tree(conversation):
            yield from _assemble_reply_trees(conversation, reader_context)
        elif conversation_key and not is_continuous_log:
            yield _build_dialogue(sorter.sort_messages(conversation), conversation_key, reader_context)
        else:
            for session_number, session in enumerate(sorter.split_sessions(conversation), 1):
                source_id = f"{conversation_key or 'session'}#{session_number}"
                yield _build_dialogue(session, source_id, reader_context)


def _validate_conversation_keys(conversations: dict[tuple[str, str | None], list[Message]]) -> None:
    if not any(conversation_key for conversation_key, _ in conversations):
        return
    for (conversation_key, _), conversation in conversations.items():
        if not conversation_key:
            raise UserError(f"{conversation[0].location}: the row has no dialogue id; add one, or remove the row")


def _is_reply_tree(conversation: Sequence[Message]) -> bool:
    """Returns whether reply links define the structure. In a chat, they are only occasional quotations."""
    link_count = sum(bool(message.parent_id) for message in conversation)
    if not link_count:
        return False
    first_message = conversation[0]
    has_other_order = first_message.order_key or first_message.timestamp
    if not first_message.conversation_key:
        return not has_other_order or 2 * link_count >= len(conversation)
    return not has_other_order or link_count >= len(conversation) - 1


def _assemble_reply_trees(conversation: Sequence[Message], reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Yields one dialogue for each leaf. A message that several of them share is a reply only in the first."""
    for path, shared_count in find_reply_paths(conversation):
        context_turns = [message.turn for message in itertools.islice(path, shared_count) if message.is_public]
        root = path[0]
        dialogue = _build_dialogue(path[shared_count:], root.conversation_key or root.message_id, reader_context)
        yield dialogue._replace(turns=(*context_turns, *dialogue.turns), first_reply_index=max(1, len(context_turns)))


def _build_dialogue(messages: Sequence[Message], source_id: str, reader_context: ReaderContext) -> Dialogue:
    turns = tuple([message.turn for message in messages if message.is_public])
    reader_context.dropped_counts["private_message"] += len(messages) - len(turns)
    return Dialogue(turns, source_id=source_id, split=messages[0].split)
