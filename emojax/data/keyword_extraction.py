"""Builds E-SCBA's emotion and topic dictionaries from a lexicon and the training dialogues."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Container

import numpy as np
import regex
from jaxtyping import Float, Int

from emojax.data.config import DataConfig
from emojax.data.dialogue import Dialogue
from emojax.data.dialogue_store import DialogueDataset
from emojax.data.examples import EncodedSplit, encode_dialogues
from emojax.data.labeling.label_source import (
    apply_labels,
    build_label_mapper,
    load_label_classifier,
    select_label_source_for_dialogues,
)
from emojax.data.vocabulary_building import build_vocabulary_and_lexicon
from emojax.errors import UserError
from emojax.text.bag_of_words import build_count_matrix, fit_lda_topic_counts
from emojax.text.keyword_dictionaries import KeywordDictionaries
from emojax.text.lexicon import INDUCED, NO_EMOTION, Lexicon
from emojax.text.tokenizer import normalize_token
from emojax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MAX_LDA_DIALOGUES = 60_000
"""The most dialogues on which the topic model is fitted, as in the paper."""
LDA_SEED = 0
"""Independent of a run's seed, so that all runs on a corpus have the same dictionaries and the same usable replies."""

_ALPHABETIC_WORD = regex.compile(r"[\p{L}\p{M}]+(?:-[\p{L}\p{M}]+)*")


def prepare_keyword_training_split(
    dialogues: DialogueDataset,
    config: DataConfig,
    frozen_vocabulary: Vocabulary | None,
    source_vocabulary: Vocabulary | None,
) -> tuple[Vocabulary, Lexicon | None, EncodedSplit]:
    """Builds a vocabulary with keyword dictionaries, and encodes the training replies that have both keywords.

    Args:
        dialogues: The training dialogues, with the labels of the data.
        config: The data settings, with `keywords` set.
        frozen_vocabulary: The vocabulary of a resumed run, or None to build one.
        source_vocabulary: The vocabulary of a run that is fine-tuned, whose tokens a new vocabulary keeps.

    Returns:
        The vocabulary, the lexicon of its emotion words (None with `frozen_vocabulary`), and the training examples.

    Raises:
        UserError: If `config.lexicon` does not give the emotions of its words.
    """
    if frozen_vocabulary is None:
        vocabulary, lexicon = _build_keyword_vocabulary(dialogues, config, source_vocabulary)
    else:
        vocabulary = frozen_vocabulary
        lexicon = None
    train = encode_dialogues(dialogues, vocabulary, None, config, config.min_confidence)
    return _remove_unused_categories(vocabulary, train.emotions), lexicon, train


def _build_keyword_vocabulary(
    dialogues: DialogueDataset, config: DataConfig, source_vocabulary: Vocabulary | None
) -> tuple[Vocabulary, Lexicon]:
    """Returns a vocabulary with dictionaries, and the lexicon of its emotion dictionary."""
    map_label: Callable[[str], str | None]
    if config.lexicon in (None, INDUCED):  # the default lexicon gives no emotions, so an induced one replaces it
        vocabulary, lexicon = _induce_vocabulary_and_lexicon(dialogues, config, source_vocabulary)
        map_label = str  # `label_map` was applied to the labels from which the lexicon is induced
    else:
        vocabulary, lexicon = build_vocabulary_and_lexicon(dialogues, config, source_vocabulary)
        map_label = build_label_mapper(config)
        if not any(lexicon.values()):
            raise UserError(
                f"`lexicon`={config.lexicon} names no emotions, which keywords require; give a table with the columns"
                " word and emotion, DUTIR's workbook, or `lexicon`=induced"
            )

    topic_counts = _fit_topic_model(dialogues, vocabulary, config.dictionary_topics)
    dictionaries = KeywordDictionaries(
        _select_emotion_keywords(vocabulary, lexicon, map_label),
        _select_topic_keywords(topic_counts, vocabulary, lexicon, config.dictionary_words),
        topic_counts.astype("<f4").tobytes(),
    )
    return dataclasses.replace(vocabulary, dictionaries=dictionaries), lexicon


def _induce_vocabulary_and_lexicon(
    dialogues: DialogueDataset, config: DataConfig, source_vocabulary: Vocabulary | None
) -> tuple[Vocabulary, Lexicon]:
    """Returns a vocabulary, and the content words of a lexicon that is induced from the replies' labels.

    A keyword model uses the labels of the data or of a classifier only here.
    """
    config = dataclasses.replace(config, lexicon=INDUCED)
    classifier = load_label_classifier(select_label_source_for_dialogues(dialogues, config), config)
    labeled_dialogues = apply_labels(dialogues, classifier, config)
    vocabulary, lexicon = build_vocabulary_and_lexicon(labeled_dialogues, config, source_vocabulary)
    return vocabulary, {word: emotions for word, emotions in lexicon.items() if _is_content_word(word)}


def _is_content_word(word: str) -> bool:
    """Returns whether `word` is not an English stop word, a contraction, a number or punctuation.

    The stop words of other languages pass, and are excluded from topics only by their frequency.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # slow to import

    return bool(_ALPHABETIC_WORD.fullmatch(word)) and word not in ENGLISH_STOP_WORDS


def _fit_topic_model(
    dialogues: DialogueDataset, vocabulary: Vocabulary, topic_count: int
) -> Float[np.ndarray, "V topics"]:
    """Returns how often LDA assigns each content word to each topic, with each dialogue as one document."""
    log.info("Fitting %d topics", topic_count)
    documents = [
        _encode_known_words(dialogue, vocabulary) for dialogue in dialogues.select_evenly_spaced(MAX_LDA_DIALOGUES)
    ]
    count_matrix = build_count_matrix(documents or [np.zeros(0)], len(vocabulary.ids))
    content_mask = np.array([_is_content_word(word) for word in vocabulary.ids])
    return fit_lda_topic_counts(count_matrix, topic_count, LDA_SEED, content_mask)


def _encode_known_words(dialogue: Dialogue, vocabulary: Vocabulary) -> Int[np.ndarray, " _"]:
    word_ids = vocabulary.ids
    words = [normalize_token(token) for turn in dialogue.turns for token in vocabulary.split_into_subwords(turn.tokens)]
    return np.array([word_ids[word] for word in words if word in word_ids], int)


def _select_topic_keywords(
    topic_counts: Float[np.ndarray, "V topics"], vocabulary: Vocabulary, lexicon: Lexicon, max_word_count: int
) -> tuple[tuple[int, ...], ...]:
    """Returns the most frequent word ids of each topic. A word belongs only to its most frequent topic."""
    # A word of the lexicon is an emotion keyword, and cannot also be a topic keyword.
    candidate_mask = topic_counts.any(axis=1) & np.array([word not in lexicon for word in vocabulary.ids])
    dominant_topics = topic_counts.argmax(axis=1)
    topic_keywords = []
    for topic_index, word_counts in enumerate(topic_counts.T):
        word_ids = np.flatnonzero(candidate_mask & (dominant_topics == topic_index))
        ranked_ids = word_ids[np.argsort(-word_counts[word_ids], kind="stable")]
        topic_keywords.append(tuple(ranked_ids[:max_word_count].tolist()))
    return tuple(topic_keywords)


def _select_emotion_keywords(
    vocabulary: Vocabulary, lexicon: Lexicon, map_label: Callable[[str], str | None]
) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Returns each emotion category with its word ids. A word of several categories joins only the smallest."""
    word_categories = {}
    for word, word_id in vocabulary.ids.items():
        labels = map(map_label, lexicon.get(word, ()))
        word_categories[word_id] = sorted({label for label in labels if label and label not in NO_EMOTION})
    category_sizes = collections.Counter(category for categories in word_categories.values() for category in categories)

    category_words = collections.defaultdict(list)
    for word_id, categories in word_categories.items():
        if categories:
            smallest_category = min(categories, key=category_sizes.__getitem__)
            category_words[smallest_category].append(word_id)
    return tuple((category, tuple(word_ids)) for category, word_ids in sorted(category_words.items()))


def _remove_unused_categories(vocabulary: Vocabulary, training_labels: Container[str]) -> Vocabulary:
    """Returns `vocabulary` without the emotion categories that label no training example."""
    dictionaries = vocabulary.dictionaries
    if dictionaries is None:
        return vocabulary
    emotions = tuple(
        (category, word_ids) for category, word_ids in dictionaries.emotions if category in training_labels
    )
    return dataclasses.replace(vocabulary, dictionaries=dataclasses.replace(dictionaries, emotions=emotions))
