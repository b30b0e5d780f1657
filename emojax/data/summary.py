"""Computes the statistics of a prepared corpus, and formats them as text.

The keys of a summary are the output of `describe --json`, so they must not change.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Int

from emojax.data.drop_reasons import format_dropped_counts
from emojax.data.examples import EncodedSplit, Examples
from emojax.data.keyword_summary import format_keyword_lines, summarize_keywords
from emojax.data.labeling.label_source import LABEL_SOURCE_DESCRIPTIONS
from emojax.data.merging_summary import format_corpus_lines, summarize_corpora
from emojax.data.rare_emotions import format_rare_emotion_warning, select_rare_emotions
from emojax.data.reading_summary import (
    escape_control_characters,
    format_column_lines,
    format_sample_lines,
    summarize_reading,
)
from emojax.data.splits import CorpusSplits
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS, TURN, UNKNOWN, Vocabulary

REPLY_SAMPLE_SIZE = 5000
"""The number of evenly spaced examples of a split on which the fractions in `reply_words` are measured."""
MAX_LISTED_FILES = 10

_TOKEN_CHUNK_SIZE = 2**22
"""Tokens are counted in chunks of at most this size, which bounds the memory of the temporary masks."""


def summarize_corpus(
    splits: CorpusSplits,
    encoded_splits: Mapping[str, EncodedSplit],
    vocabulary: Vocabulary,
    label_source: str,
    lexicon_size: int | None,
) -> dict[str, Any]:
    """Computes the statistics of a corpus.

    Args:
        splits: The corpus's dialogues, with the labels of its examples.
        encoded_splits: The examples of each split.
        vocabulary: The vocabulary with which they were encoded.
        label_source: A key of `LABEL_SOURCE_DESCRIPTIONS`.
        lexicon_size: The number of words in the lexicon, or None if no lexicon was loaded.

    Returns:
        A JSON object. `dialogues` counts those that were read; `examples` and `emotions` count those that were kept.
    """
    split_summaries = {}
    emotion_counts = Counter[str]()
    for split, encoded_split in encoded_splits.items():
        split_summaries[split] = _summarize_split(encoded_split, len(splits.dialogues[split]), vocabulary)
        emotion_counts += Counter(encoded_split.count_emotions())
    return {
        "dialogues": sum(count for count in splits.shard_dialogue_counts.values() if count is not None),
        "examples": sum(len(encoded_split.examples) for encoded_split in encoded_splits.values()),
        "emotions": dict(emotion_counts),
        "labelled_by": label_source,
        "reply_role": splits.reply_role,
        "files": splits.shard_dialogue_counts,
        "left_out": dict(splits.dropped_counts),
        "overlap": splits.overlap_counts,
        "vocabulary": {
            "words": len(vocabulary),
            "emotion_words": vocabulary.emotion_word_count,
            "lexicon": lexicon_size,
        },
        "splits": split_summaries,
        **summarize_reading(splits, encoded_splits["train"].examples),
        **summarize_corpora(splits, encoded_splits["train"]),
        **summarize_keywords(vocabulary, encoded_splits["train"]),
    }


def _summarize_split(encoded_split: EncodedSplit, dialogue_count: int, vocabulary: Vocabulary) -> dict[str, Any]:
    examples = encoded_split.examples
    split_summary: dict[str, Any] = {
        "dialogues": dialogue_count,
        "examples": len(examples),
        "emotions": encoded_split.count_emotions(),
        "left_out": dict(encoded_split.dropped_counts),
    }
    if len(examples):
        split_summary["context_length"] = _summarize_lengths(examples.context_length)
        split_summary["reply_length"] = _summarize_lengths(examples.reply_length)
        split_summary["unknown_rate"] = _compute_unknown_rate(examples.token_ids, len(vocabulary))
        split_summary["reply_words"] = _compute_reply_token_fractions(examples, vocabulary)
    return split_summary


def _summarize_lengths(lengths: Int[np.ndarray, " N"]) -> dict[str, float]:
    return {"mean": float(lengths.mean()), "median": float(np.median(lengths)), "longest": int(lengths.max())}


def _compute_unknown_rate(token_ids: Int[np.ndarray, " tokens"], vocab_size: int) -> float:
    """Returns the fraction of tokens, turn separators aside, that are outside the vocabulary."""
    chunks = np.array_split(token_ids, 1 + len(token_ids) // _TOKEN_CHUNK_SIZE)
    unknown_count = sum((chunk >= vocab_size).sum() for chunk in chunks)
    token_count = sum((chunk != TURN).sum() for chunk in chunks)
    return float(unknown_count / token_count)


def _compute_reply_token_fractions(examples: Examples, vocabulary: Vocabulary) -> dict[str, float]:
    """Returns the fractions of reply tokens that a model can generate by each of its modes, and by none."""
    vocab_size = len(vocabulary)
    first_emotion_word_id = vocab_size - vocabulary.emotion_word_count
    example_indices = examples.select_evenly_spaced(REPLY_SAMPLE_SIZE)
    batch = examples.build_batch(example_indices, examples.compute_max_shape(), vocab_size)

    token_mask = (batch.reply != PAD) & (batch.reply != END)
    in_context_mask = np.array(
        [np.isin(reply, context) for context, reply in zip(batch.context, batch.reply, strict=True)]
    )
    token_ids = batch.reply[token_mask]
    masks = {
        "copyable": in_context_mask[token_mask],
        "only_copyable": token_ids >= vocab_size,
        "emotional": (token_ids >= first_emotion_word_id) & (token_ids < vocab_size),
        "unsayable": token_ids == UNKNOWN,
    }
    return {name: int(mask.sum()) / len(token_ids) for name, mask in masks.items()}


def format_summary_lines(summary: Mapping[str, Any], verbose: bool = False) -> Iterator[str]:
    """Formats a corpus summary for people.

    Args:
        summary: The result of `summarize_corpus`.
        verbose: Whether to add the details that `describe` prints and training does not log.

    Yields:
        Lines of text, with parameter names in backticks, and with the data's control characters escaped.
    """
    yield from map(escape_control_characters, _format_unescaped_lines(summary, verbose))


def _format_unescaped_lines(summary: Mapping[str, Any], verbose: bool) -> Iterator[str]:
    splits = summary["splits"]
    yield from _format_file_lines(summary["files"], verbose)
    yield from format_column_lines(summary)

    dialogue_counts = ", ".join(f"{statistics['dialogues']:,} {split}" for split, statistics in splits.items())
    yield f"Dialogues: {dialogue_counts}; dropped {format_dropped_counts(summary['left_out'])}"
    if verbose:
        overlap_counts = ", ".join(f"{count:,} {split}" for split, count in summary["overlap"].items())
        yield f"Also in training: {overlap_counts}"

    yield from format_corpus_lines(summary)
    yield f"Labels: {LABEL_SOURCE_DESCRIPTIONS[summary['labelled_by']]}"
    yield from format_sample_lines(summary)
    for split, statistics in splits.items():
        yield f"Examples: {statistics['examples']:,} {split}; dropped {format_dropped_counts(statistics['left_out'])}"
    yield from format_keyword_lines(summary, verbose)

    train = splits["train"]
    if not train["examples"]:
        return
    emotion_counts = ", ".join(
        f"{count:,} {emotion} ({count / train['examples']:.0%})" for emotion, count in train["emotions"].items()
    )
    yield f"Emotions in training: {emotion_counts}"
    if rare_emotions := select_rare_emotions(train["emotions"]):
        yield f"{format_rare_emotion_warning(rare_emotions)}. Add examples, or merge or remove labels with `label_map`"
    yield from _format_vocabulary_lines(summary["vocabulary"], train["unknown_rate"])
    for split, statistics in splits.items():
        if verbose and statistics["examples"]:
            yield from _format_token_lines(split, statistics)


def _format_file_lines(dialogue_counts: Mapping[str, int | None], verbose: bool) -> Iterator[str]:
    skipped_files = [name for name, count in dialogue_counts.items() if count is None]
    if skipped_files:
        names = ", ".join(skipped_files[:MAX_LISTED_FILES])
        yield f"Skipped {len(skipped_files):,} files that have an unsupported type or no split in their name: {names}"
    for name, count in dialogue_counts.items():
        if verbose and count is not None:
            yield f"Read {count:,} dialogues from {name}"


def _format_vocabulary_lines(statistics: Mapping[str, Any], unknown_rate: float) -> Iterator[str]:
    vocab_size = statistics["words"]
    emotion_word_count = statistics["emotion_words"]
    emotion_words = f"{emotion_word_count:,} emotion words"
    if statistics["lexicon"]:
        emotion_words += f" of the lexicon's {statistics['lexicon']:,}"
    yield (
        f"Vocabulary: {vocab_size:,} words, including {len(SPECIAL_TOKENS)} special tokens and {emotion_words};"
        f" {unknown_rate:.1%} of the training text is unknown words"
    )
    if not emotion_word_count:
        yield (
            f"The default lexicon covers 0 of the vocabulary's {vocab_size:,} words, so there is no emotional mode;"
            " set `lexicon` to a file, or to induced"
        )


def _format_token_lines(split: str, statistics: Mapping[str, Any]) -> Iterator[str]:
    context_length = statistics["context_length"]
    reply_length = statistics["reply_length"]
    fractions = statistics["reply_words"]
    yield (
        f"Tokens in {split}: {context_length['mean']:.1f} per truncated context (at most {context_length['longest']}),"
        f" {reply_length['mean']:.1f} per reply (at most {reply_length['longest']});"
        f" {statistics['unknown_rate']:.1%} unknown"
    )
    yield (
        f"Reply words in {split}: {fractions['copyable']:.1%} can be copied,"
        f" {fractions['only_copyable']:.1%} can only be copied, {fractions['emotional']:.1%} are emotion words,"
        f" {fractions['unsayable']:.1%} cannot be generated"
    )
