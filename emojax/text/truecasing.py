"""Converting a model's output tokens into words with natural capitalization."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from emojax.text.subwords import CONTINUATION_PREFIX
from emojax.text.tokenizer import find_sentence_starts, normalize_token


class DecodedToken(NamedTuple):
    """A word or a subword of a generated reply.

    Attributes:
        text: The vocabulary's spelling, or the context's for a token outside the vocabulary.
        is_known: Whether the token is in the vocabulary.
        is_copied: Whether the token was more probably copied from the context than generated.
        is_emotional: Whether the token is in the emotion lexicon.
    """

    text: str
    is_known: bool
    is_copied: bool
    is_emotional: bool = False


def merge_subwords(subwords: Iterable[DecodedToken], spellings: Mapping[str, str]) -> list[DecodedToken]:
    """Merges SentencePiece subwords into words.

    Args:
        subwords: The tokens of a reply.
        spellings: The most frequent spelling of each normalized word.

    Returns:
        The words. A merged word counts as copied if its first subword does.
    """
    words = list[DecodedToken]()
    for subword in subwords:
        text = subword.text.removeprefix(CONTINUATION_PREFIX)
        is_continuation = text != subword.text
        if is_continuation and words and words[-1].is_known:
            merged_text = words[-1].text + text
            spelling = spellings.get(normalize_token(merged_text), merged_text)
            words[-1] = DecodedToken(spelling, is_known=True, is_copied=words[-1].is_copied)
        else:
            words.append(subword._replace(text=text))
    return words


def restore_case(words: Sequence[DecodedToken], context: Iterable[Sequence[str]]) -> list[str]:
    """Capitalizes the words of a reply.

    A copied word takes the capitals of its latest occurrence in the context, and a lowercase word that begins a
    sentence gets an initial capital. A word outside the vocabulary is never changed.

    Args:
        words: The words of the reply.
        context: The tokens of each context turn.

    Returns:
        The spelling of each word.
    """
    context_spellings = _collect_context_spellings(context)
    sentence_starts = find_sentence_starts([word.text for word in words])
    spellings = []
    for word, is_sentence_start in zip(words, sentence_starts, strict=True):
        spelling = word.text
        if word.is_known and word.is_copied:
            context_spelling = context_spellings.get(normalize_token(spelling), spelling)
            if not context_spelling.islower():
                spelling = context_spelling
        if word.is_known and is_sentence_start and spelling.islower():
            spelling = spelling[0].upper() + spelling[1:]
        spellings.append(spelling)
    return spellings


def _collect_context_spellings(context: Iterable[Sequence[str]]) -> dict[str, str]:
    """Returns the latest spelling of each normalized word, ignoring a capital that only begins a sentence."""
    spellings = {}
    for turn in context:
        for token, is_sentence_start in zip(turn, find_sentence_starts(turn), strict=True):
            has_inner_capital = token[1:] != token[1:].lower()
            if has_inner_capital or not is_sentence_start:
                spellings[normalize_token(token)] = token
    return spellings
