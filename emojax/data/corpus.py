"""Prepares a corpus for training: splits it, labels it, builds its vocabulary, and encodes its examples."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from emojax.data.config import DataConfig
from emojax.data.dialogue_store import DialogueDataset
from emojax.data.examples import Examples, encode_dialogues
from emojax.data.keyword_extraction import prepare_keyword_training_split
from emojax.data.labeling.label_source import apply_labels, load_label_classifier, select_label_source_for_dialogues
from emojax.data.readers.format_detection import CorpusShard
from emojax.data.splits import HELD_OUT_SPLITS, read_splits
from emojax.data.summary import summarize_corpus
from emojax.data.vocabulary_building import build_vocabulary_and_lexicon
from emojax.text.vocabulary import Vocabulary


class FrozenPreprocessing(NamedTuple):
    """The preprocessing that a saved run imposes on a corpus.

    Attributes:
        vocabulary: The saved run's vocabulary.
        label_source: A key of `LABEL_SOURCE_DESCRIPTIONS` if that run is resumed, which reuses both fields unchanged.
            None if it is fine-tuned, which extends `vocabulary` and selects a label source for the new data.
    """

    vocabulary: Vocabulary
    label_source: str | None

    @classmethod
    def for_fine_tuning(cls, source_vocabulary: Vocabulary) -> Self:
        """Returns the preprocessing of a new run that keeps every token of `source_vocabulary`."""
        return cls(source_vocabulary, label_source=None)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A corpus that is ready for training.

    Attributes:
        vocabulary: The vocabulary of the training split.
        label_source: Where the labels come from, as a key of `LABEL_SOURCE_DESCRIPTIONS`.
        emotions: The number of training examples of each label, in the order of the label ids.
        summary: The statistics that `describe --json` prints.
        sample_context: The tokenized turns of one validation context, for sample replies after training.
        fingerprint: A digest of the vocabulary, the labels and the examples. A run resumes only if it is unchanged.
        data_digest: A digest of the data files.
        lexicon_digest: A digest of the lexicon files.
        train: The training examples.
        valid: The validation examples.
    """

    vocabulary: Vocabulary
    label_source: str
    emotions: dict[str, int]
    summary: dict[str, Any]
    sample_context: list[list[str]]
    fingerprint: str
    data_digest: str
    lexicon_digest: str
    train: Examples
    valid: Examples

    @property
    def frozen_preprocessing(self) -> FrozenPreprocessing:
        """The preprocessing that reproduces this corpus."""
        return FrozenPreprocessing(self.vocabulary, self.label_source)


def prepare_corpus(
    shards: Sequence[CorpusShard],
    config: DataConfig,
    frozen: FrozenPreprocessing | None,
    data_digest: str,
    lexicon_digest: str,
) -> Corpus:
    """Prepares a corpus from its files. `load_corpus` is the cached form of this function.

    Args:
        shards: The corpus's files, from `resolve_data_source`.
        config: The data settings.
        frozen: The preprocessing of a resumed or fine-tuned run, or None to derive all of it from the data.
        data_digest: A digest of the data files, to record in the result.
        lexicon_digest: A digest of the lexicon files, to record in the result.

    Returns:
        The prepared corpus. Its summary covers the test split too.
    """
    splits = read_splits(shards, config)
    dialogues = splits.dialogues
    frozen_label_source = frozen.label_source if frozen else None
    frozen_vocabulary = frozen.vocabulary if frozen and frozen_label_source else None
    source_vocabulary = frozen.vocabulary if frozen and not frozen_label_source else None
    if config.keywords:
        label_source = "keywords"
        vocabulary, lexicon, train = prepare_keyword_training_split(
            dialogues["train"], config, frozen_vocabulary, source_vocabulary
        )
    else:
        label_source = frozen_label_source or select_label_source_for_dialogues(dialogues["train"], config)
        classifier = load_label_classifier(label_source, config)
        dialogues = {split: apply_labels(dataset, classifier, config) for split, dataset in dialogues.items()}
        if frozen_vocabulary:
            vocabulary = frozen_vocabulary
            lexicon = None
        else:
            vocabulary, lexicon = build_vocabulary_and_lexicon(dialogues["train"], config, source_vocabulary)
        train = encode_dialogues(dialogues["train"], vocabulary, None, config, config.min_confidence)

    encoded_splits = {"train": train}
    for split in HELD_OUT_SPLITS:
        encoded_splits[split] = encode_dialogues(dialogues[split], vocabulary, train.emotions, config)
    valid_examples = encoded_splits["valid"].examples
    emotion_counts = train.count_emotions()
    lexicon_size = len(lexicon) if lexicon else None
    labeled_splits = splits._replace(dialogues=dialogues)
    return Corpus(
        vocabulary=vocabulary,
        label_source=label_source,
        emotions=emotion_counts,
        summary=summarize_corpus(labeled_splits, encoded_splits, vocabulary, label_source, lexicon_size),
        sample_context=_select_sample_context(splits.dialogues["valid"], valid_examples, config.max_context_length),
        fingerprint=_compute_fingerprint(vocabulary, emotion_counts, train.examples, valid_examples),
        data_digest=data_digest,
        lexicon_digest=lexicon_digest,
        train=train.examples,
        valid=valid_examples,
    )


def _compute_fingerprint(
    vocabulary: Vocabulary, emotion_counts: Mapping[str, int], train_examples: Examples, valid_examples: Examples
) -> str:
    """Returns the digest that run.json stores. Any change to this computation stops stored runs from resuming."""
    digest = hashlib.sha256(json.dumps([vocabulary.words, emotion_counts]).encode())
    for examples in (train_examples, valid_examples):
        for values in vars(examples).values():
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _select_sample_context(dialogues: DialogueDataset, examples: Examples, max_context_length: int) -> list[list[str]]:
    """Returns the longest context of at most half of `max_context_length`, or the shortest if all are longer."""
    if not len(examples):
        return []
    lengths = examples.context_length
    priorities = np.where(2 * lengths <= max_context_length, lengths, -lengths)
    return examples.get_context_turns(dialogues, int(priorities.argmax()))
