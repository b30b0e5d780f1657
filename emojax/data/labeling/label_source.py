"""Selects and applies the source of the replies' labels: the data, the bundled classifier, or a lexicon."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float

from emojax.config import parse_key_value_pairs
from emojax.data.config import ReadingConfig
from emojax.data.dialogue import Dialogue
from emojax.data.dialogue_store import DialogueDataset
from emojax.data.labeling.bundled_classifier import load_bundled_classifier
from emojax.data.labeling.lexicon_classifier import LexiconClassifier
from emojax.errors import UserError
from emojax.text.lexicon import INDUCED, read_lexicon
from emojax.text.tokenizer import normalize_label

LABEL_SOURCE_DESCRIPTIONS = {
    "data": "from the data",
    "model": "predicted by the bundled classifier",
    "lexicon": "assigned automatically from the emotion words of the lexicon",
    "keywords": "assigned automatically from the category of each reply's emotion keyword",
}
"""The description of each label source. The keys are stored in run.json, so they must not change."""

LANGUAGE_SAMPLE_DIALOGUE_COUNT = 500
"""The most dialogues from which a split's language is detected."""

_WILDCARD_LABEL = "*"


class EmotionClassifier(Protocol):
    """A classifier of tokenized texts."""

    @property
    def labels(self) -> Sequence[str]:
        """The labels, in the order of the columns of `predict_probabilities`."""

    def predict_probabilities(self, texts: Sequence[Sequence[str]]) -> Float[np.ndarray, "texts labels"]:
        """Returns the probability of each label for each of the tokenized `texts`."""


def select_label_source(config: ReadingConfig, has_labels: bool, sample_replies: Sequence[Sequence[str]]) -> str:
    """Selects the source of a corpus's labels.

    Args:
        config: Supplies the requested source, `labels`, and the `lexicon`.
        has_labels: Whether the corpus has labels of its own.
        sample_replies: Some tokenized replies, from which the language is detected.

    Returns:
        "data", "model" or "lexicon".

    Raises:
        UserError: If the bundled classifier is needed, but the corpus is not in English.
    """
    if config.labels == "lexicon":
        return "lexicon"
    if config.labels == "data" and has_labels:
        return "data"
    if load_bundled_classifier().supports_language(sample_replies):
        return "model"
    if config.labels == "data" and config.lexicon not in (None, INDUCED):
        return "lexicon"
    cause = "is not in English" if has_labels else "has no labels and is not in English"
    raise UserError(
        f"{config.data} {cause}, the only language that the bundled classifier supports",
        hint="give a `lexicon` of words and their emotions with `labels`=lexicon, or label some replies and let"
        " python -m emojax.label predict the rest, or name the label column with `columns`=emotion=NAME",
    )


def select_label_source_for_dialogues(dialogues: DialogueDataset, config: ReadingConfig) -> str:
    """Returns the result of `select_label_source` for the replies of `dialogues` and the settings in `config`.

    Raises:
        UserError: If `dialogues` come from several corpora that need different sources.
    """
    label_sources = {
        name: _select_corpus_label_source(dialogues.select_subset(mask), dataclasses.replace(config, data=name))
        for name, mask in dialogues.compute_corpus_masks().items()
        if mask.any()
    }
    if not label_sources:
        return _select_corpus_label_source(dialogues, config)
    if len(set(label_sources.values())) == 1:
        return next(iter(label_sources.values()))

    if labeled_names := [name for name, source in label_sources.items() if source == "data"]:
        unlabeled_name = next(name for name in label_sources if name not in labeled_names)
        raise UserError(
            f"{labeled_names[0]} has labels, but {unlabeled_name} has none",
            hint="relabel all corpora with `labels`=model or `labels`=lexicon, or first label"
            f" {unlabeled_name} with python -m emojax.label",
        )
    lexicon_name = next(name for name, source in label_sources.items() if source == "lexicon")
    raise UserError(
        f"{lexicon_name} is not in English, so the bundled classifier can label only some of the corpora",
        hint="label all of them with `labels`=lexicon",
    )


def _select_corpus_label_source(dialogues: DialogueDataset, config: ReadingConfig) -> str:
    has_labels = any(reply.emotion for dialogue in dialogues for reply in dialogue.replies)
    sample_dialogues = dialogues.select_evenly_spaced(LANGUAGE_SAMPLE_DIALOGUE_COUNT)
    sample_replies = [reply.tokens for dialogue in sample_dialogues for reply in dialogue.replies]
    return select_label_source(config, has_labels, sample_replies)


def load_label_classifier(label_source: str, config: ReadingConfig) -> EmotionClassifier | None:
    """Loads the classifier of a label source.

    Args:
        label_source: A key of `LABEL_SOURCE_DESCRIPTIONS`.
        config: Supplies the `lexicon`.

    Returns:
        The classifier, or None for "data" and "keywords", which need none.

    Raises:
        UserError: If the source is a lexicon that does not give the emotions of its words.
    """
    if label_source == "model":
        return load_bundled_classifier()
    if label_source != "lexicon":
        return None
    lexicon = {} if config.lexicon == INDUCED else read_lexicon(config.lexicon, config.reader_version == 1)
    if not any(lexicon.values()):
        raise UserError(
            f"labeling {config.data} requires a `lexicon` that gives each word's emotion, such as a table with the"
            " columns word and emotion, or DUTIR's workbook"
        )
    return LexiconClassifier(lexicon)


def build_label_mapper(config: ReadingConfig) -> Callable[[str | None], str | None]:
    """Returns a function that renames a label by `config.label_map`, and gives None for a removed or missing label."""
    pairs = parse_key_value_pairs("label_map", config.label_map)
    explicit_names = {normalize_label(old_name): normalize_label(new_name) for old_name, new_name in pairs.items()}
    # A label to which others are renamed maps to itself, so that the wildcard does not match it.
    new_names = {name: name for name in explicit_names.values()} | explicit_names

    def map_label(label: str | None) -> str | None:
        if not label:
            return None
        default_name = new_names.get(_WILDCARD_LABEL, label)
        return new_names.get(label, default_name) or None

    return map_label


def apply_labels(
    dialogues: DialogueDataset, classifier: EmotionClassifier | None, config: ReadingConfig
) -> DialogueDataset:
    """Returns a view of `dialogues` that labels the replies of each dialogue when it is read.

    Args:
        dialogues: Tokenized dialogues.
        classifier: Predicts each reply's label and confidence. If None, the labels of the data are kept.
        config: Supplies the `label_map` by which the labels are then renamed.
    """
    if classifier is None and not config.label_map:
        return dialogues
    map_label = build_label_mapper(config)

    def label_replies(stored_dialogue: Dialogue) -> Dialogue:
        dialogue = dialogues.transform(stored_dialogue)
        turns = list(dialogue.turns)
        reply_indices = dialogue.reply_indices
        if classifier is not None:
            reply_probabilities = classifier.predict_probabilities([turns[index].tokens for index in reply_indices])
            for index, probabilities in zip(reply_indices, reply_probabilities, strict=True):
                label = classifier.labels[probabilities.argmax()]
                turns[index] = turns[index]._replace(emotion=label, confidence=probabilities.max())
        if config.label_map:
            for index in reply_indices:
                turns[index] = turns[index]._replace(emotion=map_label(turns[index].emotion))
        return dialogue._replace(turns=tuple(turns))

    return dataclasses.replace(dialogues, transform=label_replies)
