"""Splitting words into SentencePiece subwords."""

import dataclasses
import functools
import io
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import sentencepiece

from emojax.text.tokenizer import normalize_token

CONTINUATION_PREFIX = "##"
"""The prefix of every subword except the first of a word. No token from the tokenizer begins with it."""

_WORD_START_MARKER = "\u2581"
"""SentencePiece's prefix of the first subword of a word."""
_MIN_SUBWORD_COUNT = 8
_MAX_CHARACTER_FRACTION = 0.75
"""The largest fraction of the subwords that single characters and reserved subwords may occupy."""
_RESERVED_SUBWORD_COUNT = 2
"""SentencePiece's unknown token and `_WORD_START_MARKER`."""
_PLACEHOLDER_LINE = "a\t1\n"
"""The training input if no word qualifies, because SentencePiece rejects an empty file."""


@dataclasses.dataclass(frozen=True)
class SubwordModel:
    """A SentencePiece model, and the words to which it may be applied.

    Any other word stays one unknown token. Otherwise a network could learn to spell out private values.

    Attributes:
        model: The serialized SentencePiece model.
        words: The words that may be split, each in its most frequent spelling.
    """

    model: bytes
    words: tuple[str, ...]

    @functools.cached_property
    def spellings(self) -> dict[str, str]:
        """The spelling of each of `words`, by its normalized form."""
        return {normalize_token(word): word for word in self.words}

    @functools.cached_property
    def _processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.model)

    def split_word(self, word: str) -> list[str]:
        """Returns the subwords of the normalized `word`, or `[word]` if they would not concatenate to it."""
        pieces = [piece.removeprefix(_WORD_START_MARKER) for piece in self._processor.encode(word, out_type=str)]
        if "".join(pieces) != word:
            return [word]
        first_piece, *later_pieces = filter(None, pieces)
        return [first_piece, *(CONTINUATION_PREFIX + piece for piece in later_pieces)]


def train_sentencepiece(word_counts: Mapping[str, int], subword_count: int) -> bytes:
    """Trains a SentencePiece unigram model.

    Args:
        word_counts: The frequency of each normalized word.
        subword_count: The approximate maximum number of subwords.

    Returns:
        The serialized model.
    """
    subword_count = max(subword_count, _MIN_SUBWORD_COUNT)
    # Each character of the training input needs its own subword, so words with rare characters are excluded.
    max_character_count = int(subword_count * _MAX_CHARACTER_FRACTION) - _RESERVED_SUBWORD_COUNT
    alphabet = _select_frequent_characters(word_counts, max_character_count)
    lines = [f"{word}\t{count}\n" for word, count in sorted(word_counts.items()) if alphabet.issuperset(word)]

    model_buffer = io.BytesIO()
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory, "words.tsv")
        input_path.write_text("".join(lines) or _PLACEHOLDER_LINE, encoding="utf-8")
        sentencepiece.SentencePieceTrainer.train(
            input=str(input_path),
            input_format="tsv",
            model_writer=model_buffer,
            vocab_size=subword_count,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            split_by_unicode_script=False,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # the result depends on the thread count
            minloglevel=2,
        )
    return model_buffer.getvalue()


def _select_frequent_characters(word_counts: Mapping[str, int], max_character_count: int) -> set[str]:
    character_counts = Counter[str]()
    for word, count in word_counts.items():
        character_counts.update(dict.fromkeys(word, count))  # a character counts once per word
    return {character for character, _ in character_counts.most_common(max_character_count)}
