"""The chat operations that the terminal and the web page share."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply import Reply, build_fixed_reply
from emojax.inference.request_building import validate_turn_texts
from emojax.inference.responder import Responder
from emojax.safety.guard import SELF_HARM_FLAG, Guard
from emojax.text.tokenizer import compute_token_separators

MAX_MESSAGE_LENGTH = 5000
"""The maximum number of characters in a message."""
MAX_TURN_COUNT = 200
"""The number of latest turns that a history keeps. A model's context holds far fewer."""
MAX_REQUEST_TURN_COUNT = 1000
"""The maximum number of turns in a request, of which only the latest `MAX_TURN_COUNT` are read."""
MAX_EMOTION_LENGTH = 200
"""The maximum number of characters in the name of a requested emotion."""
AUTO_EMOTION = "auto"
"""The name with which a user asks for the emotion of each reply to be selected automatically."""


class ChatMessage(NamedTuple):
    """One turn of a chat history.

    Attributes:
        text: The text of the turn.
        reply: The `Reply` of a turn that the model generated. None for a user's turn.
    """

    text: str
    reply: Reply | None = None


@dataclasses.dataclass(frozen=True)
class ChatService:
    """Generates the replies of a chat. Callers keep their own histories, so any number of users may share it.

    Attributes:
        responder: The model.
        config: The options of every reply.
        guard: Replaces or restricts the replies.
    """

    responder: Responder
    config: GenerationConfig
    guard: Guard

    def generate_reply(self, turns: Sequence[str], emotion: str | None) -> Reply:
        """Generates the reply to the last of `turns`.

        Args:
            turns: The texts of the conversation, oldest first.
            emotion: The target emotion. None selects one automatically, and so does `AUTO_EMOTION` unless the model
                has a label of that name.

        Returns:
            The best reply, or the guard's fixed message with its `flag`.

        Raises:
            UserError: If an argument exceeds its size limit, the last turn is blank, or `Responder.request`
                rejects an argument.
        """
        _validate_turns(turns)
        _validate_emotion(emotion)
        if fixed_message := self.guard.get_fixed_message(turns):
            return build_fixed_reply(fixed_message, SELF_HARM_FLAG)
        is_automatic = not emotion or (emotion == AUTO_EMOTION and AUTO_EMOTION not in self.responder.emotions)
        context = self.guard.select_context(turns[-MAX_TURN_COUNT:])
        request = self.responder.request(context, None if is_automatic else emotion)
        (replies,) = self.responder.generate_replies([request], 1, self.guard.restrict_config(self.config))
        return replies[0]

    def append_exchange(self, history: Sequence[ChatMessage], message: str, emotion: str | None) -> list[ChatMessage]:
        """Returns `history` followed by the user's `message` and the model's reply to it with `emotion`."""
        reply = self.generate_reply([*(turn.text for turn in history), message], emotion)
        return [*history, ChatMessage(message), ChatMessage(reply.text, reply)][-MAX_TURN_COUNT:]

    def reply_in_every_emotion(self, history: Sequence[ChatMessage]) -> list[Reply]:
        """Returns one reply for each of the model's emotions, to the user's last message in `history`.

        If that message got the guard's fixed message, the list holds only that flagged reply.
        """
        if not history:
            raise UserError("the conversation is empty; send a message first")
        if (last_reply := history[-1].reply) and last_reply.flag:
            return [last_reply]
        turns = [turn.text for turn in history[:-1]]
        # A batch of all the emotions would have a new shape, and so would need another compilation.
        return [self.generate_reply(turns, emotion) for emotion in self.responder.emotions]


def iterate_styled_tokens(reply: Reply) -> Iterator[tuple[str, str, str]]:
    """Yields the preceding whitespace, the text and the mode (one of `MODES`) of each token of `reply`."""
    for (separator, token), mode in zip(compute_token_separators(reply.tokens), reply.kinds, strict=True):
        yield separator, token, mode


def _validate_turns(turns: Sequence[str]) -> None:
    """Enforces the limits that apply only in a chat. A `Responder` truncates long turns and ignores blank ones."""
    if isinstance(turns, list | tuple) and len(turns) > MAX_REQUEST_TURN_COUNT:
        raise UserError(f"the context may have {MAX_REQUEST_TURN_COUNT:,} turns, but this one has {len(turns):,}")
    validate_turn_texts(turns)
    for turn in turns:
        if len(turn) > MAX_MESSAGE_LENGTH:
            raise UserError(f"a message may have {MAX_MESSAGE_LENGTH:,} characters, but this one has {len(turn):,}")
    if not turns or not turns[-1].strip():
        raise UserError("the message is empty")


def _validate_emotion(emotion: object) -> None:
    if emotion is not None and not (isinstance(emotion, str) and len(emotion) <= MAX_EMOTION_LENGTH):
        raise UserError(f"the emotion must be a string of at most {MAX_EMOTION_LENGTH} characters")
