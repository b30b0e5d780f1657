"""Merges several corpora into one, after each has been read and split as it would be alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from emojax.data.conversation_identity import identify_conversations
from emojax.data.corpus_splits import HELD_OUT_SPLITS, CorpusSplits
from emojax.data.dialogue import Dialogue
from emojax.data.dialogue_hashes import DialogueHashes
from emojax.data.dialogue_store import DialogueDataset, DialogueStore
from emojax.data.readers.split_names import SPLITS
from emojax.io.cache import open_corpus_cache


class _MergedDialogues(NamedTuple):
    """The dialogues of all corpora and splits, in the order of the corpora."""

    dialogues: DialogueDataset
    split_names: np.ndarray  # the split of each dialogue
    text_hashes: Int[np.ndarray, " N"]


def merge_corpora(corpora: Mapping[str, CorpusSplits], keep_overlap: bool) -> CorpusSplits:
    """Concatenates each split of several corpora.

    Args:
        corpora: The splits of each corpus, by its name.
        keep_overlap: Whether to keep a held-out dialogue whose conversation another corpus has in its training split.

    Returns:
        The merged splits. A conversation that is in several corpora has one id.
    """
    merged = _concatenate_corpora(corpora)
    parts = list(corpora.values())
    dropped_counts = _sum_counts([part.dropped_counts for part in parts])
    overlap_counts = _sum_counts([part.overlap_counts for part in parts])

    overlap_mask = _find_cross_corpus_overlap(merged)
    dialogues = {}
    for split in SPLITS:
        split_mask = merged.split_names == split
        if split in HELD_OUT_SPLITS:
            overlap_count = int((split_mask & overlap_mask).sum())
            overlap_counts[split] += overlap_count
            if not keep_overlap:
                dropped_counts[f"{split}_overlap"] += overlap_count
                split_mask &= ~overlap_mask
        dialogues[split] = merged.dialogues.select_subset(split_mask)

    return CorpusSplits(
        dialogues=dialogues,
        shard_dialogue_counts={name: count for part in parts for name, count in part.shard_dialogue_counts.items()},
        dropped_counts=+dropped_counts,  # unary plus removes the zero counts
        overlap_counts=dict(overlap_counts),
        reply_role=parts[0].reply_role if len({part.reply_role for part in parts}) == 1 else None,
        used_columns={name: field for part in parts for name, field in part.used_columns.items()},
        ignored_columns=sorted({name for part in parts for name in part.ignored_columns}),
        corpus_reply_roles={name: part.reply_role for name, part in corpora.items()},
    )


def _concatenate_corpora(corpora: Mapping[str, CorpusSplits]) -> _MergedDialogues:
    """Copies all dialogues into one store, and identifies their conversations across the corpora."""
    hashes = DialogueHashes()
    split_names = list[str]()
    corpus_ranges = {}
    with open_corpus_cache() as cache_directory:
        store = DialogueStore(cache_directory)
        for name, corpus in corpora.items():
            start_index = len(store)
            for split, dataset in corpus.dialogues.items():
                for dialogue, conversation_id in zip(dataset, dataset.conversation_ids.tolist(), strict=True):
                    store.append_dialogue(_apply_reply_role(dialogue))
                    # As a source id, the conversation id keeps the links that were found within the corpus.
                    hashes.append_dialogue(dialogue._replace(source_id=str(conversation_id)), source_scope=name)
                split_names += [split] * len(dataset)
            corpus_ranges[name] = range(start_index, len(store))
    dialogues = DialogueDataset(
        store, np.arange(len(store)), identify_conversations(hashes), lambda dialogue: dialogue, corpus_ranges
    )
    return _MergedDialogues(dialogues, np.array(split_names), hashes.text_hashes)


def _apply_reply_role(dialogue: Dialogue) -> Dialogue:
    """Returns `dialogue` with only the turns of its `reply_role` as targets, because each corpus has its own role."""
    if dialogue.reply_role is None:
        return dialogue
    reply_indices = set(dialogue.reply_indices)
    turns = tuple(turn._replace(is_target=index in reply_indices) for index, turn in enumerate(dialogue.turns))
    return dialogue._replace(turns=turns, reply_role=None)


def _find_cross_corpus_overlap(merged: _MergedDialogues) -> Bool[np.ndarray, " N"]:
    """Returns whether each dialogue's text or conversation is in the training split of another corpus."""
    overlap_mask = np.zeros(len(merged.dialogues), bool)
    for store_range in merged.dialogues.corpus_ranges.values():
        corpus_slice = slice(store_range.start, store_range.stop)
        other_train_mask = merged.split_names == "train"
        other_train_mask[corpus_slice] = False
        for keys in (merged.text_hashes, merged.dialogues.conversation_ids):
            overlap_mask[corpus_slice] |= np.isin(keys[corpus_slice], keys[other_train_mask])
    return overlap_mask


def _sum_counts(counts: Sequence[Mapping[str, int]]) -> Counter[str]:
    total_counts = Counter[str]()
    for part_counts in counts:
        total_counts.update(part_counts)
    return total_counts
