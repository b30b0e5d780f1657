"""The reasons for which messages, dialogues and replies are dropped from a corpus."""

from collections.abc import Mapping

DROP_REASON_DESCRIPTIONS = {
    # Readers
    "non_text_message_part": "message parts that are not text",
    "mismatched_label_line": "label lines that do not match their dialogue's turns",
    "private_message": "messages that are marked internal or private",
    "excluded_row": "rows that do not match `where`",
    "hidden_sheet": "hidden worksheets",
    "unrecognized_sheet": "worksheets without a recognized header",
    "heading_line": "headings above dialogues",
    "tool_message": "tool calls and their results",
    "non_text_message": "messages without text",
    "app_notice": "notices from the chat application",
    "persona_line": "persona descriptions",
    # Cleaning
    "system_message": "system messages",
    "empty_turn": "empty turns",
    "no_context_or_reply": "dialogues with no context or no reply",
    "too_few_turns": "dialogues with fewer turns than `min_turns`",
    "too_many_turns": "dialogues with more turns than `max_turns`",
    "turn_too_short": "dialogues with a turn shorter than `min_words`",
    "turn_too_long": "dialogues with a turn longer than `max_words`",
    # Splitting
    "valid_overlap": "valid dialogues that also occur in training",
    "valid_tokenized_overlap": "valid dialogues that occur in training with different spacing",
    "test_overlap": "test dialogues that also occur in training",
    "test_tokenized_overlap": "test dialogues that occur in training with different spacing",
    "trained_reply": "replies that the run was trained on",
    "valid_conversation_overlap": "valid dialogues that are part of a training conversation",
    "test_conversation_overlap": "test dialogues that are part of a training conversation",
    # Encoding
    "reply_too_long": "replies longer than `max_reply_length`",
    "no_keyword": "replies without either keyword",
    "no_emotion_keyword": "replies without an emotion keyword",
    "no_topic_keyword": "replies without a topic keyword",
    "low_confidence": "replies whose label's confidence is below `min_confidence`",
    "unlabeled_reply": "unlabeled replies",
    "untrained_label": "replies with a label that no training example has",
}
"""The phrase that follows a count in messages, by the reason's code.

The codes are the keys of every `dropped_counts`, and of `left_out` in the output of `describe --json`, so they must not
change. The phrases may be reworded.
"""


def format_dropped_counts(dropped_counts: Mapping[str, int]) -> str:
    """Returns the nonzero `dropped_counts`, which are keyed by reason code, as a phrase such as "3 empty turns"."""
    phrases = [f"{count:,} {DROP_REASON_DESCRIPTIONS[reason]}" for reason, count in dropped_counts.items() if count]
    return ", ".join(phrases) or "nothing"
