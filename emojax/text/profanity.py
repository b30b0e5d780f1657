"""Finds the slurs and profanity of profanity.txt in text, and the tokens with which a vocabulary spells them."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from emojax.text.subwords import CONTINUATION_PREFIX
from emojax.text.tokenizer import HAN, compute_token_separators
from emojax.text.vocabulary import Vocabulary

_WILDCARD = "*"
_LETTER = "[a-z\u00df-\u024f]"
"""Latin letters only, so that a word also matches next to a digit or a Chinese character."""
_CACHED_VOCABULARY_COUNT = 8


class ProfaneSpellings(NamedTuple):
    """The ways in which a model can generate profanity without copying it. Tokens are lookup keys of its vocabulary.

    Attributes:
        tokens: The tokens that are profane by themselves.
        phrases: The sequences of other tokens that spell a profane word.
    """

    tokens: frozenset[str] = frozenset()
    phrases: frozenset[tuple[str, ...]] = frozenset()


def contains_profanity(text: str) -> bool:
    """Returns whether `text` contains an entry of profanity.txt."""
    return _compile_pattern().search(text) is not None


def find_profane_indices(tokens: Sequence[str]) -> set[int]:
    """Returns the indices of those of `tokens`, which may be subwords, that spell profanity or a part of it."""
    texts = [
        token.removeprefix(CONTINUATION_PREFIX) if token.startswith(CONTINUATION_PREFIX) else separator + token
        for separator, token in compute_token_separators(tokens)
    ]
    token_index_by_offset = [index for index, text in enumerate(texts) for _ in text]
    matches = _compile_pattern().finditer("".join(texts))
    return {index for match in matches for index in token_index_by_offset[match.start() : match.end()]}


@functools.lru_cache(_CACHED_VOCABULARY_COUNT)
def find_profane_spellings(vocabulary: Vocabulary) -> ProfaneSpellings:
    """Scans `vocabulary` for profanity, once for each vocabulary.

    Subwords that also begin an innocent word of the training data, as "ass" may begin "assume", are omitted: blocking
    them in a search would block that word. Only `contains_profanity` can tell the two apart, in the finished text.
    """
    corpus_words = _get_split_corpus_words(vocabulary)
    whole_tokens = [token for token in vocabulary.ids if not token.startswith(CONTINUATION_PREFIX)]
    listed_words = [entry.strip(_WILDCARD) for entry in _read_entries()]
    profane_words = {*listed_words, *filter(contains_profanity, [*whole_tokens, *corpus_words])}
    spellings = {spelling for word in profane_words for spelling in _iterate_spellings(vocabulary, word)}

    prefixes = tuple(listed_words)
    for word in corpus_words:
        if word.startswith(prefixes) and word not in profane_words:
            for spelling in _iterate_spellings(vocabulary, word):
                spellings -= {spelling[:length] for length in range(len(spelling))}

    tokens = frozenset(spelling[0] for spelling in spellings if len(spelling) == 1)
    return ProfaneSpellings(tokens, frozenset(filter(tokens.isdisjoint, spellings)))


def _get_split_corpus_words(vocabulary: Vocabulary) -> list[str]:
    """Returns the normalized words of the training data, if `vocabulary` spells them with subwords."""
    if vocabulary.backbone:
        return list(vocabulary.backbone.public_words)
    return list(vocabulary.subwords.spellings) if vocabulary.subwords else []


def _iterate_spellings(vocabulary: Vocabulary, word: str) -> Iterator[tuple[str, ...]]:
    """Yields the usual sequences of tokens of `vocabulary` that spell `word`."""
    if HAN.search(word):
        yield from _iterate_segmentations(vocabulary, word)
    for cased_word in (word, word.capitalize()):
        spelling = tuple(map(vocabulary.get_lookup_key, vocabulary.split_into_subwords([cased_word])))
        if all(token in vocabulary.ids for token in spelling):
            yield spelling


def _iterate_segmentations(vocabulary: Vocabulary, text: str) -> Iterator[tuple[str, ...]]:
    """Yields every division of the Chinese `text` into tokens of `vocabulary`, since no space separates them."""
    if not text:
        yield ()
    for prefix in itertools.accumulate(text):
        if prefix in vocabulary.ids:
            yield from ((prefix, *rest) for rest in _iterate_segmentations(vocabulary, text.removeprefix(prefix)))


@functools.cache
def _read_entries() -> tuple[str, ...]:
    lines = resources.files("emojax.text").joinpath("profanity.txt").read_text("utf-8").splitlines()
    return tuple(entry for line in lines if not line.startswith("#") for entry in line.split())


@functools.cache
def _compile_pattern() -> re.Pattern[str]:
    chinese_entries = [entry for entry in _read_entries() if HAN.search(entry)]
    words = [entry.replace(_WILDCARD, f"{_LETTER}*") for entry in _read_entries() if not HAN.search(entry)]
    word_pattern = f"(?<!{_LETTER})(?:{'|'.join(words)})(?!{_LETTER})"
    return re.compile("|".join([word_pattern, *chinese_entries]), re.IGNORECASE)
