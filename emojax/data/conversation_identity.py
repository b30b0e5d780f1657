"""Determines which dialogues belong to one conversation.

If the dialogues of a conversation were in different splits, test replies would occur in training contexts, and a
private word would seem to occur in several conversations. Stored runs resume only if their ids are reproduced exactly.
"""

import numpy as np
from jaxtyping import Int

from emojax.data.components import count_distinct_values, count_equal_keys, link_equal_keys, merge_components
from emojax.data.dialogue_hashes import NO_SOURCE, DialogueHashes, hash_texts
from emojax.data.dialogue_store import DialogueStore
from emojax.data.text_links import MAX_BRANCH_COUNT, find_text_components

_MIN_SIZE_LIMIT = 10
"""A conversation of up to this many dialogues is plausible in any corpus."""
_AMBIGUOUS_SIZE_LIMIT = 100
_AMBIGUOUS_SIZE_FRACTION = 0.01
"""Ambiguous links join at most the larger of this number and this fraction of the dialogues."""


def identify_conversations(hashes: DialogueHashes) -> Int[np.ndarray, " N"]:
    """Returns the conversation id of each dialogue, which is a hash of text and independent of the dialogues' order.

    A conversation consists of duplicates, of dialogues that continue or contain one another, of the replies to one
    post, and of dialogues with one `source_id`.
    """
    if not len(hashes):
        return np.zeros(0, np.uint64)
    _, first_indices, text_groups = np.unique(hashes.text_hashes, return_index=True, return_inverse=True)
    distinct_mask = np.zeros(len(hashes), bool)
    distinct_mask[first_indices] = True
    distinct_indices = (np.cumsum(distinct_mask) - 1)[first_indices[text_groups]]

    text_components, continued_mask = find_text_components(
        hashes.select_turn_sequences(distinct_mask),
        pair_mask=np.bincount(distinct_indices, hashes.pair_mask) > 0,
        max_ambiguous_size=_compute_max_ambiguous_size(len(first_indices)),
    )
    components = _apply_source_ids(text_components[distinct_indices], hashes.source_keys)
    return _hash_components(components, continued_mask[distinct_indices], hashes)


def identify_conversations_version_1(hashes: DialogueHashes, store: DialogueStore) -> Int[np.ndarray, " N"]:
    """Returns the conversation id of each dialogue for `reader_version` 1.

    Dialogues with equal last turns are one conversation, as is a dialogue whose context ends with those turns.
    """
    suffixes, suffix_indices = np.unique(hashes.suffix_hashes, return_inverse=True)
    context_suffixes = (store[index].turns[:-1][-hashes.suffix_length :] for index in range(len(store)))
    context_hashes = np.fromiter((hash_texts([turn.text for turn in turns]) for turns in context_suffixes), np.uint64)
    linked_mask = np.isin(context_hashes, suffixes)
    links = np.stack([suffix_indices[linked_mask], np.searchsorted(suffixes, context_hashes[linked_mask])])
    components = merge_components(np.arange(len(suffixes)), links)
    _, first_indices, groups = np.unique(components, return_index=True, return_inverse=True)
    return suffixes[first_indices[groups]][suffix_indices]  # the smallest hash of each component


def _compute_max_size(dialogue_count: int) -> int:
    """Returns the size above which a component is most of the corpus, rather than one conversation in it."""
    return max(_MIN_SIZE_LIMIT, dialogue_count // 2)


def _compute_max_ambiguous_size(dialogue_count: int) -> int:
    size_limit = max(_AMBIGUOUS_SIZE_LIMIT, int(_AMBIGUOUS_SIZE_FRACTION * dialogue_count))
    return min(size_limit, _compute_max_size(dialogue_count))


def _apply_source_ids(
    text_components: Int[np.ndarray, " N"], source_keys: Int[np.ndarray, " N"]
) -> Int[np.ndarray, " N"]:
    """Returns the components after the dialogues of each source are joined.

    A source that covers most of the corpus is ignored. A text component that occurs in many sources, such as a pair of
    greetings, is divided among them, because it would otherwise join them all.
    """
    if (source_keys == NO_SOURCE).all():
        return text_components
    dialogue_count = len(source_keys)
    _, sources, source_sizes = np.unique(source_keys, return_inverse=True, return_counts=True)
    # Only a source that has several text components changes anything.
    joining_mask = (source_keys != NO_SOURCE) & (source_sizes[sources] <= _compute_max_size(dialogue_count))
    joining_mask &= count_distinct_values(sources, text_components) > 1
    if not joining_mask.any():
        return text_components

    source_counts = count_distinct_values(text_components, sources, joining_mask)
    indices = np.arange(dialogue_count)
    undivided_mask = (source_counts <= 1) | ~joining_mask
    components = merge_components(indices, link_equal_keys(indices[joining_mask], sources[joining_mask]))
    components = merge_components(components, link_equal_keys(indices[undivided_mask], text_components[undivided_mask]))
    ambiguous_mask = source_counts <= MAX_BRANCH_COUNT
    ambiguous_links = link_equal_keys(indices[ambiguous_mask], text_components[ambiguous_mask])
    return merge_components(components, ambiguous_links, _compute_max_ambiguous_size(dialogue_count))


def _hash_components(
    components: Int[np.ndarray, " N"], continued_mask: np.ndarray, hashes: DialogueHashes
) -> Int[np.ndarray, " N"]:
    """Returns an id for each dialogue's component: the hash of its last turns, unless another component shares that.

    The last turns are those of a dialogue that none continues, so a conversation has one id, whole or cut into pairs.
    """
    _, groups = np.unique(components, return_inverse=True)
    final_mask = ~continued_mask | (count_equal_keys(groups, ~continued_mask) == 0)  # a cycle has no final dialogue
    suffix_ids = np.full(groups.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(suffix_ids, groups[final_mask], hashes.suffix_hashes[final_mask])
    text_ids = np.zeros_like(suffix_ids)
    np.add.at(text_ids, groups, hashes.text_hashes)
    return np.where(count_equal_keys(suffix_ids) == 1, suffix_ids, text_ids)[groups]
