"""The record types that every reader yields."""

from typing import NamedTuple, Self

from emojax.text.tokenizer import normalize_label


class Turn(NamedTuple):
    """One utterance of a dialogue.

    Attributes:
        text: The raw text, until `tokenize_and_filter` inserts spaces between its tokens.
        emotion: The normalized label, or None if the turn is unlabeled.
        speaker: The normalized name or role of the speaker, or None if it is unknown.
        confidence: The probability of `emotion` if a classifier predicted it, and otherwise 1.
        is_target: False for a turn that is only context, and never a reply to learn.
    """

    text: str
    emotion: str | None = None
    speaker: str | None = None
    confidence: float = 1.0
    is_target: bool = True

    @classmethod
    def from_raw(cls, text: str, emotion: str | None = None, speaker: str | None = None) -> Self:
        """Returns a turn of `text` with `emotion` and `speaker` normalized. A blank name becomes None."""
        return cls(text, _normalize_optional_name(emotion), _normalize_optional_name(speaker))

    @property
    def tokens(self) -> list[str]:
        """The tokens of a turn that has been tokenized."""
        return self.text.split()


class Dialogue(NamedTuple):
    """A sequence of turns. Each reply among them is one example, whose context is all the turns before it.

    Attributes:
        turns: The turns, in order.
        first_reply_index: The index of the first turn that can be a reply. Earlier turns are only context.
        reply_role: The speaker whose turns are replies, or None for every speaker.
        source_id: The conversation's id in its file, or None if the file gives none.
        split: The split that a column or a worksheet assigns it to, or None.
    """

    turns: tuple[Turn, ...]
    first_reply_index: int = 1
    reply_role: str | None = None
    source_id: str | None = None
    split: str | None = None

    @property
    def reply_indices(self) -> list[int]:
        """The indices of the replies in `turns`. A turn without a speaker matches any `reply_role`."""
        indices = [index for index in range(self.first_reply_index, len(self.turns)) if self.turns[index].is_target]
        if self.reply_role is None:
            return indices
        return [index for index in indices if (self.turns[index].speaker or self.reply_role) == self.reply_role]

    @property
    def replies(self) -> list[Turn]:
        """The turns at `reply_indices`."""
        return [self.turns[index] for index in self.reply_indices]


def _normalize_optional_name(name: str | None) -> str | None:
    if not name:
        return None
    # A JSON escape can produce a lone surrogate, which no file or terminal accepts.
    return normalize_label(name if name.isascii() else name.encode(errors="ignore").decode()) or None
