"""Writes the JSON files of a run directory, and reports a truncated or edited file as a `UserError`."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emojax.errors import UserError
from emojax.io.atomic_write import write_atomically
from emojax.io.input_files import read_json
from emojax.io.storage import read_with_retries
from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary

_INVALID_CONTENT_ERRORS = (AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError)
"""What the `from_json` and `from_bytes` methods raise for content that they did not write."""
_INVALID_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error)


def read_vocabulary(file_path: Path) -> Vocabulary:
    """Returns the vocabulary in `file_path`, and raises `UserError` if the file is unreadable or invalid."""
    content = read_with_retries(file_path, lambda: read_json(file_path))
    with translate_content_errors(file_path):
        vocabulary = Vocabulary.from_json(content)
        _validate_vocabulary(vocabulary)
    return vocabulary


def _validate_vocabulary(vocabulary: Vocabulary) -> None:
    """Raises one of `_INVALID_CONTENT_ERRORS` now if `vocabulary` would raise it on first use."""
    if not all(isinstance(word, str) for word in vocabulary.words):
        raise ValueError('every entry of "words" must be a string')
    if vocabulary.words[: len(SPECIAL_TOKENS)] != SPECIAL_TOKENS:
        raise ValueError(f'"words" must begin with {" ".join(SPECIAL_TOKENS)}')
    word_count = len(vocabulary) - len(SPECIAL_TOKENS)
    if not isinstance(vocabulary.emotion_word_count, int) or not 0 <= vocabulary.emotion_word_count <= word_count:
        raise ValueError(f'"emotion_words" must be an integer from 0 to {word_count}')
    # These two are parsed lazily.
    if vocabulary.subwords:
        vocabulary.subwords.split_word(vocabulary.words[-1])
    if vocabulary.dictionaries:
        vocabulary.dictionaries.find_keyword_positions(np.arange(len(vocabulary)))


def write_json(file_path: Path, content: Mapping[str, Any]) -> None:
    """Writes `content` to `file_path` atomically."""
    text = json.dumps(content, indent=1) + "\n"
    write_atomically(file_path, text.encode())


@contextlib.contextmanager
def translate_content_errors(file_path: Path, remedy: str = "restore it from a copy") -> Iterator[None]:
    """Converts a failure to parse the content of `file_path` into a `UserError` that ends with `remedy`."""
    try:
        yield
    except (*_INVALID_CONTENT_ERRORS, *_INVALID_ARCHIVE_ERRORS) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{file_path} is corrupt or has been edited ({reason}); {remedy}") from None
