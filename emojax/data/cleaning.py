"""Merges, tokenizes and filters the dialogues that readers yield, and counts everything that is dropped."""

import itertools
import re
from collections import Counter
from collections.abc import Container, Sequence

from emojax.data.config import ReadingConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.text.tokenizer import HAN, insert_token_spaces, normalize_label

SYSTEM_ROLES = frozenset({"system", "developer", "tool", "function"})
TOOL_ROLES = frozenset({"function_call", "function_response", "observation", "tool_call", "tool_response", "ipython"})
"""The roles of tool calls and their results, which reader version 1 keeps."""

_CHINESE_PERIOD = "\u3002"
_ESCAPED_COMMA = "_comma_"
_SURROGATE = re.compile("[\ud800-\udfff]")


def repair_texts(dialogue: Dialogue) -> Dialogue:
    """Returns `dialogue` with EmpatheticDialogues' escaped commas restored, and without lone surrogates.

    Copies of that corpus keep its escapes in every format. A lone surrogate is half of an emoji that an export cut off.
    """
    all_text = "".join([turn.text for turn in dialogue.turns])
    if _ESCAPED_COMMA not in all_text and (all_text.isascii() or not _SURROGATE.search(all_text)):
        return dialogue
    turns = [turn._replace(text=_SURROGATE.sub("", turn.text).replace(_ESCAPED_COMMA, ",")) for turn in dialogue.turns]
    return dialogue._replace(turns=tuple(turns))


def join_messages(messages: Sequence[str], period: str | None = None) -> str:
    """Joins consecutive chat messages into one text.

    People omit the final punctuation of a message, so it is restored where another message follows.

    Args:
        messages: At least one message.
        period: What to append to a message that ends in a letter or digit. Default: the period of its script.

    Returns:
        The stripped messages, separated by spaces.
    """
    texts = [message.strip() for message in messages]
    for index, text in enumerate(texts[:-1]):
        last_character = text[-1:]
        if last_character.isalnum():
            texts[index] += period or (_CHINESE_PERIOD if HAN.match(last_character) else ".")
    return " ".join(texts)


def merge_speaker_turns(dialogue: Dialogue, config: ReadingConfig, dropped_counts: Counter[str]) -> Dialogue:
    """Drops system messages and empty turns, and merges each speaker's consecutive messages into one turn.

    Args:
        dialogue: A dialogue from a reader. If its replies begin after the second turn, only its context is changed.
        config: Supplies `tidy`, and a `reply_role` whose messages are kept even if it is a system role.
        dropped_counts: Updated with the dropped turns, by reason code.

    Returns:
        The merged dialogue, or `dialogue` itself if it names no speaker or `config.tidy` is false.
    """
    if not config.tidy or not any(turn.speaker for turn in dialogue.turns):
        return dialogue
    non_speaker_roles = SYSTEM_ROLES if config.reader_version == 1 else SYSTEM_ROLES | TOOL_ROLES
    dropped_roles = non_speaker_roles - {normalize_label(config.reply_role or "")}
    dropped_counts["system_message"] += sum(turn.speaker in dropped_roles for turn in dialogue.turns)

    if dialogue.first_reply_index == 1:
        return dialogue._replace(turns=_merge_consecutive_turns(dialogue.turns, dropped_roles, dropped_counts))
    context = _merge_consecutive_turns(dialogue.turns[: dialogue.first_reply_index], dropped_roles, dropped_counts)
    replies = dialogue.turns[dialogue.first_reply_index :]
    return dialogue._replace(turns=context + replies, first_reply_index=len(context))


def _merge_consecutive_turns(
    turns: Sequence[Turn], dropped_roles: Container[str | None], dropped_counts: Counter[str]
) -> tuple[Turn, ...]:
    spoken_turns = [turn for turn in turns if turn.speaker not in dropped_roles]
    nonempty_turns = [turn for turn in spoken_turns if turn.text.strip()]
    dropped_counts["empty_turn"] += len(spoken_turns) - len(nonempty_turns)
    # A turn without a speaker gets a unique key, so that it is never merged.
    groups = itertools.groupby(nonempty_turns, key=lambda turn: turn.speaker or object())
    return tuple([_join_turns_of_speaker(list(group)) for _, group in groups])


def _join_turns_of_speaker(turns: Sequence[Turn]) -> Turn:
    """Returns one turn, with the label that covers the most characters. The latest label wins a tie."""
    if len(turns) == 1:
        return turns[0]
    character_counts = Counter[str]()
    for turn in reversed(turns):
        if turn.emotion:
            character_counts[turn.emotion] += len(turn.text.strip())
    emotion = max(character_counts, key=character_counts.__getitem__, default=None)
    is_target = all(turn.is_target for turn in turns)
    return Turn(join_messages([turn.text for turn in turns]), emotion, turns[0].speaker, is_target=is_target)


def tokenize_and_filter(dialogue: Dialogue, config: ReadingConfig, dropped_counts: Counter[str]) -> Dialogue | None:
    """Tokenizes a dialogue, drops its empty turns, and applies the length filters.

    Args:
        dialogue: The dialogue to tokenize.
        config: Supplies the tokenizer and the bounds on turns and words.
        dropped_counts: Updated with the dropped turns or the dropped dialogue, by reason code.

    Returns:
        The dialogue with spaces between its tokens, or None if it is dropped.
    """
    texts = [insert_token_spaces(turn.text, config.tokenizer) for turn in dialogue.turns]
    turns = tuple(
        Turn(text, turn.emotion, turn.speaker, turn.confidence, turn.is_target)
        for text, turn in zip(texts, dialogue.turns, strict=True)
        if text
    )
    context_turn_count = sum(map(bool, texts[: dialogue.first_reply_index]))
    cleaned_dialogue = Dialogue(turns, max(1, context_turn_count), None, dialogue.source_id, dialogue.split)

    if drop_reason := _find_drop_reason(cleaned_dialogue, config):
        dropped_counts[drop_reason] += 1
        return None
    dropped_counts["empty_turn"] += len(texts) - len(turns)
    return cleaned_dialogue


def _find_drop_reason(dialogue: Dialogue, config: ReadingConfig) -> str | None:
    """Returns the code of the first filter that the tokenized `dialogue` fails, or None if it passes all."""
    turn_count = len(dialogue.turns)
    if dialogue.first_reply_index >= turn_count:
        return "no_context_or_reply"
    if turn_count < config.min_turns:
        return "too_few_turns"
    if config.max_turns and turn_count > config.max_turns:
        return "too_many_turns"
    if config.min_words or config.max_words:
        # Punctuation tokens do not count as words.
        word_counts = [sum(token[0].isalnum() for token in turn.tokens) for turn in dialogue.turns]
        if min(word_counts) < config.min_words:
            return "turn_too_short"
        if config.max_words and max(word_counts) > config.max_words:
            return "turn_too_long"
    return None
