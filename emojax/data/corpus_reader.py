"""Reads and cleans the dialogues of a corpus, and selects the speaker whose turns are replies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emojax.data.cleaning import merge_speaker_turns, repair_texts, tokenize_and_filter
from emojax.data.config import ALL_SPEAKERS, ReadingConfig
from emojax.data.dialogue import Dialogue
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.format_detection import CorpusShard
from emojax.errors import UserError
from emojax.text.tokenizer import normalize_label

ASSISTANT_ROLES = ("assistant", "agent", "gpt", "bot", "chatbot", "model")
MAX_LISTED_SPEAKERS = 10


class DialogueRecord(NamedTuple):
    """A dialogue that passed the filters, at each stage of cleaning."""

    split: str | None  # its own or its shard's, or None if neither names one
    raw: Dialogue  # as the reader yielded it, after `repair_texts`
    merged: Dialogue  # after `merge_speaker_turns`
    tokenized: Dialogue  # after `tokenize_and_filter`


class CorpusReader:
    """Reads the shards of one corpus, and counts what it reads and drops.

    Attributes:
        dialogue_counts: The dialogues read from each shard before filtering, by its name. None for a skipped shard.
        dropped_counts: The dropped messages, turns and dialogues, by reason code.
        context: The state that the readers share, including which columns they used.
    """

    def __init__(self, config: ReadingConfig) -> None:
        self._config = config
        self.context = ReaderContext(config.columns, config.where, config.reader_version)
        self.dialogue_counts: dict[str, int | None] = {}
        self.dropped_counts = self.context.dropped_counts

    def iterate_dialogues(self, shards: Sequence[CorpusShard]) -> Iterator[DialogueRecord]:
        """Yields the dialogues of `shards` that pass the filters. The counts are complete once it is exhausted.

        Raises:
            UserError: After the last shard, if `columns` names a column that no shard has.
        """
        for shard in shards:
            if shard.read is None:
                self.dialogue_counts[shard.name] = None
                continue
            dialogue_count = 0
            for raw_dialogue in shard.read(self.context):
                dialogue_count += 1
                if self._config.reader_version > 1:
                    raw_dialogue = repair_texts(raw_dialogue)
                merged_dialogue = merge_speaker_turns(raw_dialogue, self._config, self.dropped_counts)
                tokenized_dialogue = tokenize_and_filter(merged_dialogue, self._config, self.dropped_counts)
                if tokenized_dialogue is not None:
                    yield DialogueRecord(
                        raw_dialogue.split or shard.split, raw_dialogue, merged_dialogue, tokenized_dialogue
                    )
            self.dialogue_counts[shard.name] = dialogue_count
        self.context.check_columns(str(self._config.data))


def select_reply_role(config: ReadingConfig, speaker_counts: Counter[str | None], dialogue_count: int) -> str | None:
    """Returns the speaker whose turns are replies, or None if every speaker's are.

    Args:
        config: Supplies `reply_role`. If that is None, an assistant that most dialogues have is selected.
        speaker_counts: The number of dialogues in which each speaker occurs.
        dialogue_count: The number of dialogues in the corpus.

    Raises:
        UserError: If `config.reply_role` is not a speaker of the corpus.
    """
    if config.reply_role is None:
        # A majority is required, or a screenplay with an "agent" in one scene would lose all its other replies.
        return next((role for role in ASSISTANT_ROLES if 2 * speaker_counts[role] > dialogue_count), None)

    role = normalize_label(config.reply_role)
    if role == ALL_SPEAKERS:
        return None
    if role in speaker_counts:
        return role

    message = f"`reply_role`={config.reply_role} is not a speaker in {config.data}"
    speakers = [speaker for speaker, _ in speaker_counts.most_common(MAX_LISTED_SPEAKERS) if speaker]
    if speakers:
        raise UserError(f"{message}, whose most frequent speakers are {', '.join(speakers)}")
    raise UserError(f"{message}, which names no speakers", hint="name the speaker column with `columns`=speaker=NAME")
