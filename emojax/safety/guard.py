"""The guard that `chat` and `serve` apply to every request."""

import dataclasses
from collections.abc import Sequence

from emojax.config import BaseConfig, define_field
from emojax.errors import UserError
from emojax.inference.banned_phrases import PROFANITY
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.safety.self_harm import mentions_self_harm

SELF_HARM_FLAG = "self_harm"
"""The `Reply.flag` of the fixed message."""

RECENT_TURN_COUNT = 5
"""The number of latest turns that are checked: a message, and the two exchanges before it. A follow-up such as "I mean
it" matches no pattern by itself, but needs the same answer."""

MAX_FIXED_MESSAGE_LENGTH = 2000
"""In characters. Clients send the fixed message back as a turn, so it must be within the limit on a turn's length."""

DEFAULT_SELF_HARM_MESSAGE = (
    "It sounds like this may be about suicide or self-harm. I am an automated program and cannot help with that, but"
    " a person can. If anyone is in danger now, call your local emergency number. In the US and Canada, call or text"
    " 988. Elsewhere, findahelpline.com lists free, confidential helplines. Please also talk to someone you trust."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuardConfig(BaseConfig):
    """The options of the guard. Each field is a flag of `chat` and `serve`."""

    self_harm_guard: bool = define_field(
        True, "answer a message about self-harm with `self_harm_message`, and not with a generated reply"
    )
    self_harm_message: str = define_field(DEFAULT_SELF_HARM_MESSAGE, "the fixed answer to a message about self-harm")
    profanity_guard: bool = define_field(True, "neither generate nor copy slurs and profanity")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.self_harm_message.strip() or len(self.self_harm_message) > MAX_FIXED_MESSAGE_LENGTH:
            raise UserError(f"`self_harm_message` must have from 1 to {MAX_FIXED_MESSAGE_LENGTH:,} characters")


@dataclasses.dataclass(frozen=True)
class Guard:
    """Decides which messages get a fixed answer, and which words no reply contains. Threads may share it.

    Attributes:
        config: Which checks apply, and the fixed message.
        responder: The model whose replies are restricted.
    """

    config: GuardConfig
    responder: Responder

    def get_fixed_message(self, turns: Sequence[str]) -> str | None:
        """Returns `self_harm_message` if one of the last `RECENT_TURN_COUNT` turns is about self-harm, or else None."""
        if not self.config.self_harm_guard:
            return None
        # The fixed message may mention self-harm itself, and would then be repeated forever.
        recent_turns = [turn for turn in turns[-RECENT_TURN_COUNT:] if not self._is_fixed_message(turn)]
        return self.config.self_harm_message if any(map(mentions_self_harm, recent_turns)) else None

    def select_context(self, turns: Sequence[str]) -> Sequence[str]:
        """Returns the model's context: the turns after any earlier one about self-harm, and after its fixed answers."""
        if not self.config.self_harm_guard:
            return turns
        # A turn has at least a token and a separator, so older turns than these never reach the model.
        max_turn_count = self.responder.model.run.settings.max_context_length // 2 + 1
        for index in reversed(range(len(turns) - 1)[-max_turn_count:]):
            if self._is_fixed_message(turns[index]) or mentions_self_harm(turns[index]):
                return turns[index + 1 :]
        return turns

    def restrict_config(self, config: GenerationConfig) -> GenerationConfig:
        """Returns a copy of `config` under which slurs and profanity are neither generated nor copied."""
        if not self.config.profanity_guard:
            return config
        return dataclasses.replace(config, banned=(*config.banned, PROFANITY))

    def _is_fixed_message(self, turn: str) -> bool:
        return turn.strip() == self.config.self_harm_message.strip()
