"""Divides the dialogues of a corpus into train, valid and test splits.

Stored runs resume only if their splits are reproduced exactly, so the hashes and their ordering must not change.
"""

import array
import dataclasses
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from emojax.config import parse_key_value_pairs
from emojax.data.config import DataConfig
from emojax.data.conversation_identity import identify_conversations, identify_conversations_version_1
from emojax.data.corpus_merging import merge_corpora
from emojax.data.corpus_reader import CorpusReader, select_reply_role
from emojax.data.corpus_splits import HELD_OUT_SPLITS, CorpusSplits
from emojax.data.dialogue import Dialogue
from emojax.data.dialogue_hashes import DialogueHashes
from emojax.data.dialogue_store import DialogueDataset, DialogueStore
from emojax.data.drop_reasons import format_dropped_counts
from emojax.data.readers.format_detection import SPLITS, CorpusShard
from emojax.data.text_links import MIN_CUT_FRACTION
from emojax.errors import UserError
from emojax.io.cache import open_corpus_cache

HELD_OUT_FRACTION = 0.05
"""The fraction of the training conversations that moves to each held-out split that the corpus does not provide."""

_TRAIN_SPLIT_ID = SPLITS.index("train")
_DROPPED_SPLIT_ID = -1


class _StoredDialogues(NamedTuple):
    """All dialogues of a corpus, with the statistics that are collected while they are stored."""

    store: DialogueStore
    split_ids: Int[np.ndarray, " N"]  # the index in SPLITS of each dialogue's own split or its shard's
    raw_text_hashes: Int[np.ndarray, " N"]  # of the text before cleaning; comparable only within this process
    speaker_counts: Counter[str | None]  # the number of dialogues in which each speaker occurs
    hashes: DialogueHashes


def read_splits(shards: Sequence[CorpusShard], config: DataConfig) -> CorpusSplits:
    """Reads a corpus, and divides it into splits.

    A held-out split that no shard or dialogue names is taken from the training conversations. Held-out dialogues that
    also occur in training, or that were cut from a training conversation, are dropped unless `config.keep_overlap`.
    Each of several corpora is split as it would be alone, and then they are merged.

    Args:
        shards: The corpus's files, from `resolve_data_source`. A shard without a split is training data.
        config: The data settings.

    Returns:
        The splits, whose labels are still those of the data.
    """
    if len(config.corpus_names) == 1:
        return _read_corpus(CorpusReader(config), shards, config)

    corpora = {}
    corpus_configs = []
    for name in config.corpus_names:
        corpus_shards = [shard for shard in shards if shard.corpus_name == name]
        corpus, corpus_config = _read_with_present_columns(corpus_shards, dataclasses.replace(config, data=name))
        if not any(corpus.dialogues.values()):
            raise UserError(f"{name} has no usable dialogue; dropped {format_dropped_counts(corpus.dropped_counts)}")
        corpora[name] = corpus
        corpus_configs.append(corpus_config)
    _validate_column_usage(config, corpus_configs)
    return merge_corpora(corpora, config.keep_overlap)


def _read_with_present_columns(shards: Sequence[CorpusShard], config: DataConfig) -> tuple[CorpusSplits, DataConfig]:
    """Reads one of several corpora, without the pairs of `columns` and `where` that name a column that it lacks.

    Returns:
        The splits, and the settings with which they were read.
    """
    reader = CorpusReader(config)
    try:
        return _read_corpus(reader, shards, config), config
    except UserError:
        columns, where = reader.context.remove_unseen_columns()
        if (columns, where) == (config.columns, config.where):
            raise
    config = dataclasses.replace(config, columns=columns, where=where)
    return _read_corpus(CorpusReader(config), shards, config), config


def _validate_column_usage(config: DataConfig, corpus_configs: Sequence[DataConfig]) -> None:
    """Raises `UserError` if a pair of `config.columns` or `config.where` is in none of `corpus_configs`."""
    for setting in ("columns", "where"):
        used_keys = {key for other in corpus_configs for key in parse_key_value_pairs(setting, getattr(other, setting))}
        for key, value in parse_key_value_pairs(setting, getattr(config, setting)).items():
            if key not in used_keys:
                raise UserError(f"`{setting}` has {key}={value}, but no corpus of {config.data} has that column or key")


def _read_corpus(reader: CorpusReader, shards: Sequence[CorpusShard], config: DataConfig) -> CorpusSplits:
    """Returns the result of `read_splits` for the `shards` of a single corpus."""
    stored = _store_dialogues(reader, shards)
    if config.reader_version == 1:
        conversation_ids = identify_conversations_version_1(stored.hashes, stored.store)
    else:
        conversation_ids = identify_conversations(stored.hashes)
    provided_splits = {shard.split for shard in shards} | {SPLITS[index] for index in np.unique(stored.split_ids)}
    split_ids = _assign_missing_splits(stored.split_ids, conversation_ids, provided_splits)

    train_mask = split_ids == _TRAIN_SPLIT_ID
    raw_overlap_mask = np.isin(stored.raw_text_hashes, stored.raw_text_hashes[train_mask])
    text_hashes = stored.hashes.text_hashes
    tokenized_overlap_mask = np.isin(text_hashes, text_hashes[train_mask]) & ~raw_overlap_mask
    duplicate_mask = raw_overlap_mask | tokenized_overlap_mask
    linked_mask = np.isin(conversation_ids, conversation_ids[train_mask]) & ~duplicate_mask
    overlap_counts = {}
    for split in HELD_OUT_SPLITS:
        split_mask = split_ids == SPLITS.index(split)
        # Version 1 drops only duplicates.
        is_cut = config.reader_version > 1 and _is_cut_split(
            stored.hashes.pair_mask[split_mask], linked_mask[split_mask]
        )
        conversation_overlap_mask = split_mask & linked_mask & is_cut
        verbatim_count = int(raw_overlap_mask[split_mask].sum())
        overlap_counts[split] = verbatim_count + int(conversation_overlap_mask.sum())
        if not config.keep_overlap:
            reader.dropped_counts[f"{split}_overlap"] = verbatim_count
            reader.dropped_counts[f"{split}_tokenized_overlap"] = int(tokenized_overlap_mask[split_mask].sum())
            reader.dropped_counts[f"{split}_conversation_overlap"] = int(conversation_overlap_mask.sum())
            split_ids[(split_mask & duplicate_mask) | conversation_overlap_mask] = _DROPPED_SPLIT_ID

    reply_role = select_reply_role(config, stored.speaker_counts, len(stored.store))

    def set_reply_role(dialogue: Dialogue) -> Dialogue:
        return dialogue._replace(reply_role=reply_role)

    dialogues = {}
    for split_id, split in enumerate(SPLITS):
        store_indices = np.flatnonzero(split_ids == split_id)
        dialogues[split] = DialogueDataset(stored.store, store_indices, conversation_ids[store_indices], set_reply_role)
    dropped_counts = +reader.dropped_counts  # unary plus removes the zero counts
    return CorpusSplits(
        dialogues,
        reader.dialogue_counts,
        dropped_counts,
        overlap_counts,
        reply_role,
        reader.context.used_columns,
        sorted(reader.context.ignored_columns),
        corpus_reply_roles={},
    )


def _store_dialogues(reader: CorpusReader, shards: Sequence[CorpusShard]) -> _StoredDialogues:
    split_ids = []
    raw_text_hashes = array.array("q")
    speaker_counts = Counter[str | None]()
    hashes = DialogueHashes()
    with open_corpus_cache() as cache_directory:
        store = DialogueStore(cache_directory)
        for record in reader.iterate_dialogues(shards):
            store.append_dialogue(record.tokenized)
            split_ids.append(SPLITS.index(record.split or "train"))
            raw_text_hashes.append(hash(tuple([turn.text for turn in record.raw.turns])))
            speaker_counts.update({turn.speaker for turn in record.tokenized.turns})
            # Conversation ids restart in each shard and split. `dialogue_counts` has one entry per finished shard.
            hashes.append_dialogue(record.tokenized, source_scope=(len(reader.dialogue_counts), record.split))
    return _StoredDialogues(store, np.array(split_ids, int), np.asarray(raw_text_hashes), speaker_counts, hashes)


def _is_cut_split(pair_mask: np.ndarray, linked_mask: np.ndarray) -> bool:
    """Returns whether a held-out split consists of parts of conversations, rather than of whole ones.

    Published corpora of whole dialogues have a few that resemble training dialogues. Those are kept, so that results on
    the official splits stay comparable.

    Args:
        pair_mask: Whether each dialogue of the split is a context-response pair.
        linked_mask: Whether each shares its conversation with a different training dialogue.
    """
    dialogue_count = len(pair_mask)
    return bool(2 * pair_mask.sum() > dialogue_count or linked_mask.sum() >= MIN_CUT_FRACTION * dialogue_count)


def _assign_missing_splits(
    split_ids: Int[np.ndarray, " N"], conversation_ids: Int[np.ndarray, " N"], provided_splits: Container[str | None]
) -> Int[np.ndarray, " N"]:
    """Returns `split_ids` with some training conversations moved to each held-out split that is not provided.

    Conversations are taken in the order of their ids, which are hashes of text, so the order of lines has no effect.
    """
    split_ids = split_ids.copy()
    missing_splits = [split for split in HELD_OUT_SPLITS if split not in provided_splits]
    train_mask = split_ids == _TRAIN_SPLIT_ID
    candidate_ids, dialogue_counts = np.unique(conversation_ids[train_mask], return_counts=True)
    if len(candidate_ids) <= len(missing_splits):
        return split_ids

    # A conversation that alone exceeds the held-out fraction is sorted last, so that it stays in training.
    oversized_mask = dialogue_counts > HELD_OUT_FRACTION * dialogue_counts.sum()
    candidate_ids = candidate_ids[np.argsort(oversized_mask, kind="stable")]
    held_out_count = max(1, round(HELD_OUT_FRACTION * len(candidate_ids)))
    for index, split in enumerate(missing_splits):
        held_out_ids = candidate_ids[index * held_out_count : (index + 1) * held_out_count]
        split_ids[train_mask & np.isin(conversation_ids, held_out_ids)] = SPLITS.index(split)
    return split_ids
