"""Initializes a run from another run's parameters, matching their rows by word and by emotion label.

A parameter axis may index the vocabulary, a part of it, the emotion labels, or a keyword dictionary. Models do not
declare which, so this module builds the model abstractly for a synthetic probe vocabulary in which each of those lists
has a new and unique length. An axis whose length then changes to that of a list indexes that list.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Int

from emojax.errors import UserError
from emojax.ops.array_types import PyTree
from emojax.runs.loaded_model import LoadedModel, build_family, compute_abstract_params
from emojax.runs.run_directory import RunDirectory
from emojax.runs.settings import Settings, format_settings
from emojax.text.keyword_dictionaries import KeywordDictionaries
from emojax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

MAX_LOGGED_NAME_COUNT = 50

# Each probe length includes one of these offsets. They are distinct primes, so that no probe length is likely to equal
# a layer size, or a sum or multiple of other lengths.
_PROBE_LABEL_OFFSET = 1009
_PROBE_EMOTION_WORD_OFFSET = 1013
_PROBE_EMOTION_KEYWORD_OFFSET = 1019
_PROBE_TOPIC_KEYWORD_OFFSET = 1021
_PROBE_VOCABULARY_OFFSET = 9001

_AxisNames = Mapping[str, Sequence[str]]
"""For each type of axis, such as "words" or "labels", the name of each index along it."""


class _IndexMapping(NamedTuple):
    """Along one axis, `source_indices[i]` of the source parameter is copied to `target_indices[i]`."""

    source_indices: Int[np.ndarray, " N"]
    target_indices: Int[np.ndarray, " N"]


def validate_param_shapes(source_run: RunDirectory, settings: Settings) -> None:
    """Raises `UserError` if the custom settings in `settings` change the parameter shapes of `source_run`.

    So fine-tuning can change a custom loss weight but not a custom layer size, and a model need not declare which of
    its settings is which.
    """
    source_values = source_run.settings.custom_values
    changed_names = [name for name, value in settings.custom_values.items() if source_values.get(name) != value]
    if not changed_names:
        return

    def compute_shapes(model_settings: Settings) -> PyTree:
        family = build_family(model_settings, source_run.vocabulary, len(source_run.data.emotions), "float32")
        return jax.tree.map(np.shape, compute_abstract_params(family))

    if compute_shapes(settings) != compute_shapes(source_run.settings):
        raise UserError(
            f"{format_settings(settings, changed_names)} changes the parameter shapes of"
            f" `init_from`={source_run.path}, which fine-tuning must keep"
        )


def transfer_params(source_model: LoadedModel, run: RunDirectory, initial_params: PyTree) -> PyTree:
    """Copies the parameters of a trained model into those of a new run with the same architecture.

    Args:
        source_model: The trained model.
        run: The new run, whose vocabulary and emotion labels may differ from the source's.
        initial_params: The new run's random parameters.

    Returns:
        `initial_params` as NumPy arrays, with the source's values for all words and labels that both runs have.
    """
    source_names = _get_axis_names(source_model.run.vocabulary, list(source_model.run.data.emotions))
    target_names = _get_axis_names(run.vocabulary, list(run.data.emotions))
    for axis_type in ("words", "labels"):
        _log_new_names(axis_type, source_names[axis_type], target_names[axis_type])

    probe_params, probe_names = _build_probe(run)
    mappings_by_probe_length = {
        len(names): _match_names(source_names[axis_type], target_names[axis_type])
        for axis_type, names in probe_names.items()
        if axis_type in source_names
    }
    source_leaves = traverse_util.flatten_dict(jax.device_get(source_model.params))
    probe_leaves = traverse_util.flatten_dict(probe_params)

    def transfer_leaf(path: tuple[Any, ...], initial_leaf: jax.Array) -> np.ndarray:
        leaf = np.array(initial_leaf)
        if path in source_leaves:
            _copy_matching_entries(source_leaves[path], leaf, probe_leaves[path].shape, mappings_by_probe_length)
        return leaf

    return traverse_util.path_aware_map(transfer_leaf, initial_params)


def _copy_matching_entries(
    source: np.ndarray,
    target: np.ndarray,
    probe_shape: Sequence[int],
    mappings_by_probe_length: Mapping[int, _IndexMapping],
) -> None:
    """Copies `source` into `target` in place, unless one of their axes cannot be matched."""
    mappings = []
    for source_length, target_length, probe_length in zip(source.shape, target.shape, probe_shape, strict=True):
        if source_length == target_length == probe_length:  # the axis does not depend on the data
            mappings.append(_IndexMapping(np.arange(source_length), np.arange(target_length)))
        elif probe_length != target_length and probe_length in mappings_by_probe_length:
            mappings.append(mappings_by_probe_length[probe_length])
        else:  # for example, the scores of a word list that is recomputed from the new data
            return
    source_indices = np.ix_(*(mapping.source_indices for mapping in mappings))
    target_indices = np.ix_(*(mapping.target_indices for mapping in mappings))
    target[target_indices] = source[source_indices]


def _match_names(source_names: Sequence[str], target_names: Sequence[str]) -> _IndexMapping:
    """Returns the indices of the names that are in both lists."""
    source_index_by_name = {name: index for index, name in enumerate(source_names)}
    target_indices = [index for index, name in enumerate(target_names) if name in source_index_by_name]
    source_indices = [source_index_by_name[target_names[index]] for index in target_indices]
    return _IndexMapping(np.array(source_indices, int), np.array(target_indices, int))


def _get_axis_names(vocabulary: Vocabulary, emotions: Sequence[str]) -> _AxisNames:
    words = list(vocabulary.ids)
    generic_word_count = len(vocabulary) - vocabulary.emotion_word_count
    axis_names = {
        "words": words,
        "generic": words[:generic_word_count],
        "emotional": words[generic_word_count:],
        "labels": emotions,
    }
    if vocabulary.dictionaries:
        for keyword_type, keyword_ids in vocabulary.dictionaries.keyword_ids.items():
            axis_names[keyword_type] = [words[keyword_id] for keyword_id in keyword_ids]
    return axis_names


def _log_new_names(axis_type: str, source_names: Sequence[str], target_names: Sequence[str]) -> None:
    known_names = set(source_names)
    new_names = [name for name in target_names if name not in known_names]
    message = f"Transferred {len(target_names) - len(new_names):,} {axis_type}; {len(new_names):,} are new"
    if new_names:
        message += ": " + " ".join(new_names[:MAX_LOGGED_NAME_COUNT])
    if len(new_names) > MAX_LOGGED_NAME_COUNT:
        message += " ..."
    log.info("%s", message)


def _build_probe(run: RunDirectory) -> tuple[PyTree, _AxisNames]:
    """Returns the abstract parameters of the model of `run` for a probe vocabulary, and that probe's axis names."""
    vocabulary = run.vocabulary
    emotion_count = len(run.data.emotions)
    stride = 2 * max(len(vocabulary), emotion_count) + 1
    # `stride` exceeds every real length. Each list takes a different multiple of it, so that their lengths differ:
    # labels 0, emotion words 1, emotion keywords 2, topic keywords 3, generic words 8, and the vocabulary 9.
    label_count = emotion_count + _PROBE_LABEL_OFFSET
    emotion_word_count = stride + _PROBE_EMOTION_WORD_OFFSET if vocabulary.emotion_word_count else 0
    vocab_size = 9 * stride + _PROBE_VOCABULARY_OFFSET
    labels = [str(index) for index in range(label_count)]

    dictionaries = None
    if vocabulary.dictionaries:
        topic_count = len(vocabulary.dictionaries.topics)
        emotion_keywords = _make_keyword_lists(2 * stride + _PROBE_EMOTION_KEYWORD_OFFSET, label_count)
        topic_keywords = _make_keyword_lists(3 * stride + _PROBE_TOPIC_KEYWORD_OFFSET, topic_count)
        topic_counts = np.ones((vocab_size, topic_count), "<f4")
        dictionaries = KeywordDictionaries(
            tuple(zip(labels, emotion_keywords, strict=True)), topic_keywords, topic_counts.tobytes()
        )

    words = tuple(str(index) for index in range(vocab_size))
    probe_vocabulary = Vocabulary(words, emotion_word_count, dictionaries=dictionaries, backbone=vocabulary.backbone)
    family = build_family(run.settings, probe_vocabulary, label_count, "float32")
    return compute_abstract_params(family), _get_axis_names(probe_vocabulary, labels)


def _make_keyword_lists(keyword_count: int, list_count: int) -> tuple[tuple[int, ...], ...]:
    """Returns `list_count` lists of token ids, of which the first has `keyword_count` ids and the others are empty."""
    return tuple(tuple(range(keyword_count)) if index == 0 else () for index in range(list_count))
