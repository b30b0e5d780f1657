"""Pretrained word vectors in the text formats of GloVe, word2vec and fastText."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Float

from emojax.errors import UserError
from emojax.io.input_files import InputFile, is_documentation_file, list_input_files
from emojax.text.tokenizer import normalize_token
from emojax.text.vocabulary import SPECIAL_TOKENS, UNKNOWN, Vocabulary

_SAMPLE_LINE_COUNT = 100
"""The number of leading lines from which the dimension is inferred."""
_MIN_DIMENSION = 2

_NUMBER = regex.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_FIELD_SEPARATOR = regex.compile(r"[ \t]+")
_WORD2VEC_HEADER = regex.compile(r"\d+ \d+")  # the word count and the dimension

_NumberedLine = tuple[int, str]


class WordVectors(NamedTuple):
    """The pretrained vectors of a vocabulary.

    Attributes:
        values: The vector of each token id, or zeros for a token that the file lacks.
        has_vector_mask: Whether the file has a vector for each token id.
        description: A sentence for the user with the dimension, the coverage and any invalid lines.
    """

    values: Float[np.ndarray, "V I"]
    has_vector_mask: Bool[np.ndarray, " V"]
    description: str


def read_word_vectors(path: Path, vocabulary: Vocabulary, preferred_dimension: int) -> WordVectors:
    """Reads the vectors of a vocabulary's words, and skips invalid lines.

    Args:
        path: A text file of vectors, or a directory or archive of such files.
        vocabulary: The words to look up, by normalized form. An exact match of the spelling takes precedence.
        preferred_dimension: Selects one of several files by its name, as 50 selects `glove.6B.50d.txt`.

    Returns:
        The vectors, which have the file's dimension.

    Raises:
        UserError: If no single file is selected, or the file has no vector for any word of `vocabulary`.
    """
    input_file = _select_vector_file(path, preferred_dimension)
    lines = _read_vector_lines(input_file)
    sample_lines = list(itertools.islice(lines, _SAMPLE_LINE_COUNT))
    if sample_lines:
        _, first_line = sample_lines[0]
        if _WORD2VEC_HEADER.fullmatch(first_line):
            del sample_lines[0]
    dimension = _infer_dimension(sample_lines)
    if dimension < _MIN_DIMENSION:
        raise UserError(
            f"{input_file} is not a text file of word vectors: expected a word and its numbers on each line"
        )

    all_lines = itertools.chain(sample_lines, lines)
    values, has_vector_mask, invalid_line_numbers = _parse_vectors(all_lines, vocabulary, dimension)

    covered_count = has_vector_mask.sum()
    word_count = len(vocabulary) - len(SPECIAL_TOKENS)
    description = (
        f"{input_file} has dimension {dimension}, and covers {covered_count:,} of {word_count:,} words"
        f" ({covered_count / word_count:.0%})"
    )
    if invalid_line_numbers:
        description += (
            f"; skipped {len(invalid_line_numbers):,} lines without {dimension} numbers,"
            f" the first at line {invalid_line_numbers[0]}"
        )
    if not covered_count:
        raise UserError(description)
    return WordVectors(values, has_vector_mask, description)


def _select_vector_file(path: Path, dimension: int) -> InputFile:
    input_files = [input_file for input_file in list_input_files(path) if not is_documentation_file(input_file)]
    candidates = input_files
    if len(input_files) > 1:
        candidates = [input_file for input_file in input_files if f".{dimension}d." in input_file.name.name]
    if len(candidates) != 1:
        file_names = ", ".join(input_file.name.name for input_file in input_files) or "no files"
        raise UserError(
            f"`vectors`={path} contains {file_names}; name a single file",
            hint="alternatively, set `word_size` to the dimension of one file",
        )
    return dataclasses.replace(candidates[0], encoding="utf-8-sig")


def _read_vector_lines(input_file: InputFile) -> Iterator[_NumberedLine]:
    """Yields the lines that are not blank. Only ASCII whitespace is stripped: other whitespace can be a token."""
    for line_number, line in enumerate(input_file.read_lines(errors="replace"), 1):
        if not line.isspace():
            yield line_number, line.strip(" \t\n")


def _infer_dimension(sample_lines: Iterable[_NumberedLine]) -> int:
    """Returns the most frequent count of numbers on a line, or 0 if there are no lines."""
    line_counts = Counter(_count_trailing_numbers(line) for _, line in sample_lines)
    return max(line_counts, key=line_counts.__getitem__, default=0)


def _parse_vectors(
    lines: Iterable[_NumberedLine], vocabulary: Vocabulary, dimension: int
) -> tuple[Float[np.ndarray, "V I"], Bool[np.ndarray, " V"], list[int]]:
    """Returns the vector of each token id, the mask of the ids that have one, and the numbers of the invalid lines."""
    values = np.zeros((len(vocabulary), dimension), np.float32)
    has_vector_mask = np.zeros(len(vocabulary), bool)
    invalid_line_numbers = []
    for line_number, line in lines:
        # Most lines are for words outside the vocabulary, so this check avoids parsing their numbers.
        separator_count = line.count(" ") + line.count("\t")
        has_extra_separators = separator_count > dimension
        if separator_count < dimension or (has_extra_separators and _count_trailing_numbers(line) != dimension):
            invalid_line_numbers.append(line_number)
            continue

        token, _, numbers = line.replace("\t", " ").partition(" ")
        if has_extra_separators and len(numbers.split()) != dimension:
            continue  # the token contains spaces, so no vocabulary has it
        token_id = vocabulary.ids.get(normalize_token(token), UNKNOWN)
        if token_id < len(SPECIAL_TOKENS):
            continue
        if has_vector_mask[token_id] and token != vocabulary.words[token_id]:
            continue  # only the vocabulary's exact spelling replaces an earlier vector

        vector = np.array(numbers.split(), np.float32) if _count_trailing_numbers(line) == dimension else None
        if vector is None or not np.isfinite(vector).all():
            invalid_line_numbers.append(line_number)
            continue
        values[token_id] = vector
        has_vector_mask[token_id] = True
    return values, has_vector_mask, invalid_line_numbers


def _count_trailing_numbers(line: str) -> int:
    """Counts the numbers after the token. The count runs from the end of `line`, because a token may contain spaces."""
    _, *fields = _FIELD_SEPARATOR.split(line)
    return sum(1 for _ in itertools.takewhile(_NUMBER.fullmatch, reversed(fields)))
