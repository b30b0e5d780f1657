"""Loads a run's held-out split, and selects the examples to generate replies for."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from emojax.config import BaseConfig, define_field
from emojax.data.config import READER_VERSION, DataConfig
from emojax.data.data_source import hash_shards, resolve_data_source
from emojax.data.dialogue_store import DialogueDataset
from emojax.data.drop_reasons import format_dropped_counts
from emojax.data.examples import Examples, encode_dialogues
from emojax.data.labeling.label_source import (
    LABEL_SOURCE_DESCRIPTIONS,
    apply_labels,
    load_label_classifier,
    select_label_source_for_dialogues,
)
from emojax.data.readers.format_detection import SPLITS
from emojax.data.splits import HELD_OUT_SPLITS, CorpusSplits, read_splits
from emojax.errors import UserError
from emojax.evaluation.training_overlap import exclude_trained_replies
from emojax.metrics.text_metrics import Tokens, WordFrequencies
from emojax.runs.run_directory import RunDirectory

log = logging.getLogger(__name__)

ALL_SPLITS = "all"
EVALUATION_SPLITS = (*HELD_OUT_SPLITS, ALL_SPLITS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationConfig(BaseConfig):
    """The data and the examples to evaluate on."""

    data: str | tuple[str, ...] | None = define_field(
        None, "the corpus name, file or directory to evaluate on; repeat it for several (default: the run's data)"
    )
    columns: str | None = define_field(None, "the names of nonstandard columns or fields in `data`, as in training")
    where: str | None = define_field(None, "the values of the rows to read from `data`, as in training")
    split: str = define_field(
        "test", "the split to evaluate on; all is everything that the run was not trained on", choices=EVALUATION_SPLITS
    )
    replies: int = define_field(800, "the maximum number of replies to generate and score", minimum=1)
    ask: str = define_field(
        "each",
        "the target emotion of each reply: each emotion in turn, the reference's emotion, or none",
        choices=("each", "reference", "nothing"),
    )
    samples: int = define_field(10, "the number of importance samples in the perplexity bound", minimum=1)


class EvaluationExample(NamedTuple):
    """A held-out example to generate a reply for.

    Attributes:
        example_index: Its index among the split's examples.
        dialogue_index: The index of its dialogue, which is the unit of bootstrap resampling.
        context: The tokens of each turn before the reference.
        reference: The tokens of the reply in the data.
        reference_emotion: The reference's label.
        target_emotion: The emotion that the generated reply is judged against.
    """

    example_index: int
    dialogue_index: int
    context: Sequence[Tokens]
    reference: Tokens
    reference_emotion: str
    target_emotion: str

    def to_json(self) -> list[Any]:
        """Returns the input of the `cases` digest. Any change to this list makes saved scores incomparable."""
        return [
            self.example_index,
            self.dialogue_index,
            self.context,
            self.reference,
            self.reference_emotion,
            self.target_emotion,
        ]


class HeldOutData(NamedTuple):
    """One held-out split of a corpus.

    Attributes:
        dialogues: The split's dialogues.
        examples: Their encoded examples.
        emotions: The emotion names, in the order of their ids.
        training_dialogues: The training split of the same corpus, for word frequencies.
    """

    dialogues: DialogueDataset
    examples: Examples
    emotions: Sequence[str]
    training_dialogues: DialogueDataset

    def select_examples(self, max_count: int, ask: str) -> list[EvaluationExample]:
        """Selects evenly spaced examples, and gives each a target emotion.

        Args:
            max_count: The number of examples, if the split has that many.
            ask: A value of `EvaluationConfig.ask`. With "each", the target cycles through all emotions; otherwise it
                is the reference's emotion. With "reference", the emotions are also as balanced as the split allows.

        Returns:
            The examples, in the split's order.
        """
        if ask == "reference":
            example_indices = select_balanced_indices(self.examples.emotion, max_count)
        else:
            example_indices = self.examples.select_evenly_spaced(max_count)
        selected_examples = [self.build_example(example_index) for example_index in example_indices.tolist()]
        if ask != "each":
            return selected_examples
        return [
            example._replace(target_emotion=self.emotions[position % len(self.emotions)])
            for position, example in enumerate(selected_examples)
        ]

    def count_training_words(self) -> WordFrequencies:
        """Returns the word frequencies of the training replies."""
        return WordFrequencies(reply.tokens for dialogue in self.training_dialogues for reply in dialogue.replies)

    def build_example(self, example_index: int) -> EvaluationExample:
        """Returns the example at `example_index`, with its reference's emotion as the target."""
        dialogue_index = int(self.examples.dialogue_index[example_index])
        turn_index = self.examples.turn_index[example_index]
        turns = self.dialogues[dialogue_index].turns
        emotion = self.emotions[self.examples.emotion[example_index]]
        return EvaluationExample(
            example_index=example_index,
            dialogue_index=dialogue_index,
            context=[turn.tokens for turn in turns[:turn_index]],
            reference=turns[turn_index].tokens,
            reference_emotion=emotion,
            target_emotion=emotion,
        )


class _Split(NamedTuple):
    """The dialogues to evaluate on, those in which word frequencies are counted, and what was dropped."""

    dialogues: DialogueDataset
    frequency_dialogues: DialogueDataset
    dropped_counts: Counter[str]


def load_held_out_data(run: RunDirectory, config: EvaluationConfig) -> HeldOutData:
    """Reads, labels and encodes a split in the same way as the run's training data.

    In data other than the run's own, replies that the run was trained on are dropped.

    Args:
        run: The run, which supplies the preprocessing settings, the vocabulary and the emotions.
        config: The data and the split.

    Returns:
        The split.

    Raises:
        UserError: If the run's data has changed since training, or if the split has no usable example.
    """
    run_config = run.settings.extract_config(DataConfig)
    if config.data is None and not _is_run_data(run, run_config):
        raise UserError(
            f"{run_config.data} has changed since training, so its {config.split} split may no longer be held out",
            hint="pass it as `data` to evaluate on it anyway",
        )
    data_config = dataclasses.replace(run_config, data=config.data or run_config.data)
    if config.data is None or _is_run_data(run, data_config):
        split = _read_run_split(data_config, config.split)
    else:
        data_config = dataclasses.replace(
            data_config, columns=config.columns, where=config.where, encoding=None, reader_version=READER_VERSION
        )
        split = _read_other_split(run, data_config, config.split)
    dialogues = split.dialogues

    label_source = run.data.label_source
    if label_source == "data":  # the training data had labels, but `config.data` may have none
        label_source = select_label_source_for_dialogues(dialogues, data_config)
    label_description = LABEL_SOURCE_DESCRIPTIONS[label_source]
    log.info("Dialogues: dropped %s. Labels: %s", format_dropped_counts(split.dropped_counts), label_description)
    labeled_dialogues = apply_labels(dialogues, load_label_classifier(label_source, data_config), data_config)

    examples, emotions, dropped_counts = encode_dialogues(
        labeled_dialogues, run.vocabulary, list(run.data.emotions), data_config
    )
    if not len(examples):
        dropped_summary = format_dropped_counts(split.dropped_counts + dropped_counts)
        raise UserError(f"{data_config.data} has no usable {config.split} example; dropped {dropped_summary}")
    log.info("Examples: %s %s; dropped %s", f"{len(examples):,}", config.split, format_dropped_counts(dropped_counts))
    return HeldOutData(dialogues, examples, emotions, split.frequency_dialogues)


def _is_run_data(run: RunDirectory, data_config: DataConfig) -> bool:
    """Returns whether `data_config.data` has the content that `run` was trained on, wherever it is now."""
    return hash_shards(resolve_data_source(data_config)) == run.data.data_digest


def _read_run_split(data_config: DataConfig, split_name: str) -> _Split:
    """Reads a held-out split of the run's own data, or both of them for `ALL_SPLITS`."""
    splits = read_splits(resolve_data_source(data_config), data_config)
    split_names = HELD_OUT_SPLITS if split_name == ALL_SPLITS else [split_name]
    return _Split(_concatenate_splits(splits, split_names), splits.dialogues["train"], splits.dropped_counts)


def _read_other_split(run: RunDirectory, data_config: DataConfig, split_name: str) -> _Split:
    """Reads a split of data that is not the run's own, or all of that data, without the replies that `run` saw."""
    is_whole_corpus = split_name == ALL_SPLITS
    if is_whole_corpus:  # no part of this data is training data
        data_config = dataclasses.replace(data_config, keep_overlap=True)
    splits = read_splits(resolve_data_source(data_config), data_config)
    dialogues = _concatenate_splits(splits, SPLITS if is_whole_corpus else [split_name])
    if not is_whole_corpus:
        dialogue_count = sum(map(len, splits.dialogues.values()))
        log.info(f"Evaluating on {len(dialogues):,} of {dialogue_count:,} dialogues; `split`=all evaluates on all")

    dropped_counts = splits.dropped_counts.copy()
    frequency_dialogues = _concatenate_splits(splits, []) if is_whole_corpus else splits.dialogues["train"]
    if (training_dialogues := _read_training_split(run)) is not None:
        dialogues, dropped_counts["trained_reply"] = exclude_trained_replies(dialogues, training_dialogues)
        frequency_dialogues = training_dialogues if is_whole_corpus else frequency_dialogues
    return _Split(dialogues, frequency_dialogues, dropped_counts)


def _read_training_split(run: RunDirectory) -> DialogueDataset | None:
    """Returns the dialogues that `run` was trained on, or logs a warning and returns None if they are unavailable."""
    data_config = run.settings.extract_config(DataConfig)
    try:
        if _is_run_data(run, data_config):
            return read_splits(resolve_data_source(data_config), data_config).dialogues["train"]
        reason = f"{data_config.data} has changed since training"
    except UserError:
        reason = f"{data_config.data} is not available"
    log.warning("Warning: cannot check whether the run was trained on these dialogues, because %s", reason)
    return None


def _concatenate_splits(splits: CorpusSplits, split_names: Sequence[str]) -> DialogueDataset:
    template = splits.dialogues["train"]
    datasets = [splits.dialogues[split_name] for split_name in split_names]
    return dataclasses.replace(
        template,
        store_indices=np.concatenate([template.store_indices[:0], *(dataset.store_indices for dataset in datasets)]),
        conversation_ids=np.concatenate(
            [template.conversation_ids[:0], *(dataset.conversation_ids for dataset in datasets)]
        ),
    )


def select_balanced_indices(emotion_ids: Int[np.ndarray, " N"], max_count: int) -> Int[np.ndarray, " _"]:
    """Returns up to `max_count` sorted indices, evenly spaced within each emotion and balanced among the emotions."""
    # The rarest emotion comes first, so that the larger groups share any quota that it cannot fill.
    groups = sorted((np.flatnonzero(emotion_ids == emotion_id) for emotion_id in np.unique(emotion_ids)), key=len)
    selected_indices: list[int] = []
    for group_index, group in enumerate(groups):
        remaining_group_count = len(groups) - group_index
        quota = min(len(group), (max_count - len(selected_indices)) // remaining_group_count)
        selected_indices += group[np.arange(quota) * len(group) // max(1, quota)].tolist()
    return np.sort(selected_indices)
