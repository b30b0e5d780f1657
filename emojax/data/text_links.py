"""Finds the dialogues that were cut from one conversation, by the turns that they share.

Shared turns are evidence only if few dialogues could have supplied them. Greetings, closing lines and templates are
recognized by their many different predecessors or continuations, not by their words.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from emojax.data.components import Links, count_distinct_values, count_equal_keys, link_equal_keys, merge_components
from emojax.data.dialogue_hashes import TurnSequences

MAX_BRANCH_COUNT = 3
"""The most predecessors or continuations that a long span can have within one conversation. A short span has one."""
MIN_CUT_FRACTION = 0.1
"""Dialogues are parts of conversations, rather than whole ones, if at least this fraction of them link to others."""

_MIN_LONG_TOKEN_COUNT = 8
"""The fewest tokens with which a span is long: unlikely to occur in two conversations by chance."""
_MIN_WHOLE_EXCERPT_TOKEN_COUNT = 16
"""The fewest tokens with which a dialogue of several replies is an excerpt of another that contains it."""
_MAX_SHORT_POST_REPLY_COUNT = 32
"""A short context with more distinct replies than this is a stock phrase, not one post."""
_MAX_ANCHOR_COUNT = 16
"""A dialogue is searched for inside others only if one of its turns has at most this many occurrences."""


class TextComponents(NamedTuple):
    """The conversations that the text of distinct dialogues implies.

    Attributes:
        components: The conversation of each dialogue, as an integer below the number of dialogues.
        continued_mask: Whether another dialogue of its conversation continues each dialogue.
    """

    components: Int[np.ndarray, " D"]
    continued_mask: np.ndarray


class _Overlaps(NamedTuple):
    """The dialogues on both sides of each overlap: a span that ends some dialogues and begins others."""

    dialogue_indices: Int[np.ndarray, " M"]
    span_hashes: Int[np.ndarray, " M"]
    turn_counts: Int[np.ndarray, " M"]
    long_mask: np.ndarray
    predecessor_mask: np.ndarray  # whether the span ends the dialogue, rather than begins it

    def link_dialogues(self, mask: np.ndarray) -> Links:
        """Returns links between the dialogues of each overlap in `mask`."""
        return link_equal_keys(self.dialogue_indices[mask], self.span_hashes[mask])


def find_text_components(sequences: TurnSequences, pair_mask: np.ndarray, max_ambiguous_size: int) -> TextComponents:
    """Groups distinct dialogues into conversations, independently of their order.

    Args:
        sequences: The dialogues, without duplicates.
        pair_mask: Whether each dialogue is a context-response pair. Whole dialogues need more evidence for a link.
        max_ambiguous_size: The most dialogues that ambiguous links can join into one conversation.

    Returns:
        The conversations. Links are applied from the most to the least certain.
    """
    is_pair_corpus = 2 * int(pair_mask.sum()) > len(pair_mask)
    overlaps = _find_overlaps(sequences, np.ones(len(sequences), bool), skipped_turn_count=0)
    predecessor_counts = count_equal_keys(overlaps.span_hashes, overlaps.predecessor_mask)
    continued_mask = np.zeros(len(sequences), bool)
    continued_mask[overlaps.dialogue_indices[overlaps.predecessor_mask & (predecessor_counts == 1)]] = True

    # The replies to one post are one continuation of whatever precedes the post.
    reply_links = _link_replies(sequences, continued_mask, is_pair_corpus)
    components = np.arange(len(sequences))
    posts = merge_components(components, reply_links, max_ambiguous_size)[overlaps.dialogue_indices]
    continuation_counts = count_distinct_values(overlaps.span_hashes, posts, ~overlaps.predecessor_mask)
    branch_counts = np.maximum(predecessor_counts, continuation_counts)

    certain_mask = (branch_counts == 1) & (overlaps.turn_counts > 1)
    is_cut = is_pair_corpus or (certain_mask & overlaps.predecessor_mask).sum() >= MIN_CUT_FRACTION * len(sequences)
    if not is_cut:
        # Among whole dialogues, one may consist of only the greetings with which a long one begins.
        next_turn_mask = (sequences.ends - sequences.starts)[overlaps.dialogue_indices] == overlaps.turn_counts + 1
        next_turn_counts = count_equal_keys(overlaps.span_hashes, next_turn_mask & ~overlaps.predecessor_mask)
        certain_mask &= overlaps.long_mask | (next_turn_counts > 0)
    single_turn_mask = (branch_counts == 1) & (overlaps.turn_counts == 1) & is_cut
    branching_mask = (branch_counts > 1) & (branch_counts <= MAX_BRANCH_COUNT) & overlaps.long_mask
    components = merge_components(components, overlaps.link_dialogues(certain_mask))
    for links in (
        reply_links,
        _link_truncated_contexts(sequences, overlaps) if is_cut else np.zeros((2, 0), int),
        overlaps.link_dialogues(single_turn_mask),
        overlaps.link_dialogues(branching_mask),
    ):
        components = merge_components(components, links, max_ambiguous_size)
    min_token_counts = np.where(pair_mask, _MIN_LONG_TOKEN_COUNT, _MIN_WHOLE_EXCERPT_TOKEN_COUNT)
    excerpt_mask = is_pair_corpus | (sequences.count_tokens(sequences.starts, sequences.ends) >= min_token_counts)
    excerpt_links = _link_excerpts(sequences, components, excerpt_mask)
    return TextComponents(merge_components(components, excerpt_links, max_ambiguous_size), continued_mask)


def _find_overlaps(sequences: TurnSequences, dialogue_mask: np.ndarray, skipped_turn_count: int) -> _Overlaps:
    """Finds, for each dialogue in `dialogue_mask`, the longest prefix of its context that ends any dialogue.

    The prefix begins after `skipped_turn_count` turns.
    """
    turn_ids = sequences.turn_ids
    first_positions = sequences.starts + skipped_turn_count

    # Only a turn that begins a prefix can begin a matching suffix, and conversely, so few spans need a hash.
    suffix_starts = np.flatnonzero(np.isin(turn_ids, turn_ids[first_positions[dialogue_mask]], kind="table"))
    predecessors = sequences.dialogue_indices[suffix_starts]
    suffix_hashes = sequences.hash_spans(suffix_starts, sequences.ends[predecessors])

    prefix_ends = np.flatnonzero(np.isin(turn_ids, turn_ids[sequences.ends - 1], kind="table")) + 1
    successors = sequences.dialogue_indices[prefix_ends - 1]
    context_mask = (first_positions[successors] < prefix_ends) & (prefix_ends < sequences.ends[successors])
    candidates = np.flatnonzero(context_mask & dialogue_mask[successors])
    prefix_hashes = sequences.hash_spans(first_positions[successors[candidates]], prefix_ends[candidates])
    matches = candidates[np.isin(prefix_hashes, suffix_hashes)]
    longest_matches = matches[np.diff(successors[matches], append=-1) != 0]  # each dialogue's last match
    prefix_starts = first_positions[successors[longest_matches]]
    prefix_ends = prefix_ends[longest_matches]

    suffix_mask = np.isin(suffix_hashes, sequences.hash_spans(prefix_starts, prefix_ends))
    starts = np.concatenate([suffix_starts[suffix_mask], prefix_starts])
    ends = np.concatenate([sequences.ends[predecessors[suffix_mask]], prefix_ends])
    return _Overlaps(
        dialogue_indices=sequences.dialogue_indices[starts],
        span_hashes=sequences.hash_spans(starts, ends),
        turn_counts=ends - starts,
        long_mask=sequences.count_tokens(starts, ends) >= _MIN_LONG_TOKEN_COUNT,
        predecessor_mask=np.arange(len(starts)) < suffix_mask.sum(),
    )


def _link_replies(sequences: TurnSequences, continued_mask: np.ndarray, is_pair_corpus: bool) -> Links:
    """Links the dialogues that differ only in their last turn, unless many of them begin separate conversations."""
    context_hashes = sequences.hash_spans(sequences.starts, sequences.ends - 1)
    branch_counts = count_equal_keys(context_hashes, continued_mask)
    is_few_replies = count_equal_keys(context_hashes) <= _MAX_SHORT_POST_REPLY_COUNT
    post_mask = np.where(
        sequences.count_tokens(sequences.starts, sequences.ends - 1) >= _MIN_LONG_TOKEN_COUNT,
        branch_counts <= MAX_BRANCH_COUNT,
        (branch_counts <= 1) & is_few_replies & is_pair_corpus,
    )
    return link_equal_keys(np.flatnonzero(post_mask), context_hashes[post_mask])


def _link_truncated_contexts(sequences: TurnSequences, overlaps: _Overlaps) -> Links:
    """Links the dialogues without a predecessor in `overlaps` that have one if their first turn is ignored.

    A context that is limited to a number of words begins in the middle of a turn.
    """
    dialogue_mask = np.ones(len(sequences), bool)
    dialogue_mask[overlaps.dialogue_indices[~overlaps.predecessor_mask]] = False
    inner_overlaps = _find_overlaps(sequences, dialogue_mask, skipped_turn_count=1)
    unique_mask = count_equal_keys(inner_overlaps.span_hashes) == 2  # one predecessor and one continuation
    return inner_overlaps.link_dialogues(unique_mask & inner_overlaps.long_mask & (inner_overlaps.turn_counts > 1))


def _link_excerpts(sequences: TurnSequences, components: Int[np.ndarray, " D"], excerpt_mask: np.ndarray) -> Links:
    """Links each dialogue in `excerpt_mask` to those that contain it, if they belong to one other conversation."""
    excerpt_anchors, container_anchors = _find_anchor_occurrences(sequences, components)
    excerpts = sequences.dialogue_indices[excerpt_anchors]
    containers = sequences.dialogue_indices[container_anchors]
    shifts = container_anchors - excerpt_anchors
    starts, ends = sequences.starts[excerpts], sequences.ends[excerpts]

    bounds_mask = (starts + shifts >= sequences.starts[containers]) & (ends + shifts <= sequences.ends[containers])
    mask = bounds_mask & excerpt_mask[excerpts]
    starts, ends, shifts = starts[mask], ends[mask], shifts[mask]
    equal_mask = sequences.hash_spans(starts, ends) == sequences.hash_spans(starts + shifts, ends + shifts)
    links = np.stack([excerpts[mask], containers[mask]])[:, equal_mask]
    return links[:, count_distinct_values(links[0], components[links[1]]) == 1]


def _find_anchor_occurrences(
    sequences: TurnSequences, components: Int[np.ndarray, " D"]
) -> tuple[Int[np.ndarray, " M"], Int[np.ndarray, " M"]]:
    """Returns the position of each dialogue's rarest turn, paired with each occurrence in another component."""
    turn_ids = sequences.turn_ids
    counts_by_turn_id = np.bincount(turn_ids)
    turn_counts = counts_by_turn_id[turn_ids]
    min_counts = np.minimum.reduceat(turn_counts, sequences.starts)[sequences.dialogue_indices]
    anchors = np.flatnonzero((turn_counts == min_counts) & (turn_counts > 1) & (turn_counts <= _MAX_ANCHOR_COUNT))
    anchors = anchors[np.diff(sequences.dialogue_indices[anchors], append=-1) != 0]

    occurrences = np.flatnonzero(np.isin(turn_ids, turn_ids[anchors], kind="table"))
    occurrences = occurrences[np.argsort(turn_ids[occurrences])]
    first_indices = np.searchsorted(turn_ids[occurrences], turn_ids[anchors])
    position_components = components[sequences.dialogue_indices]
    pairs = []
    for rank in range(_MAX_ANCHOR_COUNT):
        rank_mask = turn_counts[anchors] > rank
        pair = np.stack([anchors[rank_mask], occurrences[first_indices[rank_mask] + rank]])
        pairs.append(pair[:, position_components[pair[0]] != position_components[pair[1]]])
    excerpt_anchors, container_anchors = np.concatenate(pairs, axis=1)
    return excerpt_anchors, container_anchors
