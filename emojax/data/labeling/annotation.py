"""Annotates a corpus with labels for a person to edit.

The labels come from the bundled classifier, from a lexicon, or from a classifier trained on the corpus's own labels.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from emojax.data.config import ReadingConfig
from emojax.data.corpus_reader import CorpusReader, select_reply_role
from emojax.data.data_source import resolve_data_source
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.drop_reasons import format_dropped_counts
from emojax.data.labeling.label_source import build_label_mapper, load_label_classifier, select_label_source
from emojax.data.labeling.tfidf_classifier import TfidfClassifier
from emojax.errors import UserError
from emojax.text.tokenizer import tokenize

log = logging.getLogger(__name__)

LANGUAGE_SAMPLE_REPLY_COUNT = 2000
"""The most replies from which the corpus's language is detected."""
CONFIDENCE_DECIMALS = 3


class AnnotatedTurn(NamedTuple):
    """One turn of an annotated corpus.

    Attributes:
        dialogue_number: The one-based number of the turn's dialogue in its split.
        turn_number: The one-based number of the turn in its dialogue, which restores the order of rows that are sorted.
        speaker: The speaker, or None if it is unknown.
        text: The untokenized text.
        emotion: The label after `label_map`, or None.
        confidence: The probability of a predicted label, or None if the label was not predicted.
        label_source: Where `emotion` comes from: "data", "model" or "lexicon". None without a label.
        source_id: The id of the turn's conversation in the input, which several dialogues can share, or None.
        is_target: False if the input marks the turn as only context.
    """

    dialogue_number: int
    turn_number: int
    speaker: str | None
    text: str
    emotion: str | None
    confidence: float | None
    label_source: str | None
    source_id: str | None = None
    is_target: bool = True


class _Prediction(NamedTuple):
    label: str
    confidence: float


def annotate_corpus(config: ReadingConfig) -> dict[str | None, list[AnnotatedTurn]]:
    """Labels every reply of a corpus.

    If the corpus has labels and `config.labels` is "data", they are kept, and train a classifier for the other replies.

    Args:
        config: Selects the corpus and the source of the labels.

    Returns:
        The turns of each split. The key None holds those of a corpus that has no splits.

    Raises:
        UserError: If there are several corpora, if the corpus has no usable dialogue, or if no classifier can label it.
    """
    if len(config.corpus_names) > 1:
        raise UserError(
            f"`data` names {len(config.corpus_names)} corpora, but the output holds one; label each in turn"
        )
    splits = _read_untokenized_splits(config)
    dialogues = [dialogue for split_dialogues in splits.values() for dialogue in split_dialogues]
    replies = [reply for dialogue in dialogues for reply in dialogue.replies]
    map_label = build_label_mapper(config)
    # Held-out labels must not influence the labels of the training split.
    training_turns = [
        turn for dialogue in splits.get("train", dialogues) for turn in dialogue.turns if map_label(turn.emotion)
    ]

    sample_stride = 1 + len(replies) // LANGUAGE_SAMPLE_REPLY_COUNT
    label_source = select_label_source(config, bool(training_turns), _tokenize_turns(replies[::sample_stride], config))
    target_replies = [reply for reply in replies if label_source != "data" or not reply.emotion]
    predictions = _predict_labels(target_replies, training_turns, label_source, config)
    log.info(f"Labeled {len(target_replies):,} of {len(replies):,} replies by {_get_prediction_source(label_source)}")

    return {
        split: list(_annotate_dialogues(split_dialogues, predictions, label_source, config))
        for split, split_dialogues in splits.items()
    }


def _read_untokenized_splits(config: ReadingConfig) -> dict[str | None, list[Dialogue]]:
    """Returns the dialogues that pass the filters, by the split of their file, with their `reply_role` set."""
    reader = CorpusReader(config)
    splits: dict[str | None, list[Dialogue]] = {}
    speaker_counts = Counter[str | None]()
    for record in reader.iterate_dialogues(resolve_data_source(config)):
        splits.setdefault(record.split, []).append(record.merged)
        speaker_counts.update({turn.speaker for turn in record.merged.turns})

    dialogue_count = sum(map(len, splits.values()))
    if not dialogue_count:
        raise UserError(f"{config.data} has no usable dialogue; dropped {format_dropped_counts(reader.dropped_counts)}")
    log.info(f"Dialogues: {dialogue_count:,}; dropped {format_dropped_counts(reader.dropped_counts)}")

    reply_role = select_reply_role(config, speaker_counts, dialogue_count)
    return {
        split: [dialogue._replace(reply_role=reply_role) for dialogue in dialogues]
        for split, dialogues in splits.items()
    }


def _tokenize_turns(turns: Sequence[Turn], config: ReadingConfig) -> list[Sequence[str]]:
    return [tokenize(turn.text, config.tokenizer) for turn in turns]


def _get_prediction_source(label_source: str) -> str:
    """Returns the source to report for predicted labels. Those that complete the data's labels come from a model."""
    return "model" if label_source == "data" else label_source


def _predict_labels(
    replies: Sequence[Turn], training_turns: Sequence[Turn], label_source: str, config: ReadingConfig
) -> dict[int, _Prediction]:
    """Returns the prediction for each of `replies`, by its `id()`: an equal turn elsewhere may not be a reply."""
    if not replies:
        return {}
    classifier = load_label_classifier(label_source, config)
    if classifier is None:
        training_labels = [str(turn.emotion) for turn in training_turns]
        classifier = TfidfClassifier(_tokenize_turns(training_turns, config), training_labels)

    predictions = {}
    reply_probabilities = classifier.predict_probabilities(_tokenize_turns(replies, config))
    for reply, probabilities in zip(replies, reply_probabilities, strict=True):
        confidence = round(float(probabilities.max()), CONFIDENCE_DECIMALS)
        predictions[id(reply)] = _Prediction(classifier.labels[probabilities.argmax()], confidence)
    return predictions


def _annotate_dialogues(
    dialogues: Sequence[Dialogue], predictions: Mapping[int, _Prediction], label_source: str, config: ReadingConfig
) -> Iterator[AnnotatedTurn]:
    map_label = build_label_mapper(config)
    for dialogue_number, dialogue in enumerate(dialogues, start=1):
        reply_indices = set(dialogue.reply_indices)
        # When the output is read back, any turn after the first can be a reply. So a context turn loses its label if
        # it belongs to a context-response pair, if it is marked as only context, or if the replies' labels come from
        # another source than the data.
        keeps_context_labels = label_source == "data" and dialogue.first_reply_index == 1
        for turn_index, turn in enumerate(dialogue.turns):
            prediction = predictions.get(id(turn))
            emotion = None
            if (keeps_context_labels and turn.is_target) or turn_index in reply_indices:
                emotion = map_label(prediction.label if prediction else turn.emotion)
            turn_label_source = _get_prediction_source(label_source) if prediction else "data"
            yield AnnotatedTurn(
                dialogue_number=dialogue_number,
                turn_number=turn_index + 1,
                speaker=turn.speaker,
                text=turn.text.strip(),
                emotion=emotion,
                confidence=prediction.confidence if prediction else None,
                label_source=turn_label_source if emotion else None,
                source_id=dialogue.source_id,
                is_target=turn.is_target,
            )
