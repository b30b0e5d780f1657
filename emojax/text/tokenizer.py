"""Splitting text into word and punctuation tokens, and joining tokens into text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import regex

from emojax.text.token_cache import cache_by_token

TOKENIZERS = ("words", "sentencepiece", "spaces")
"""The values of the `tokenizer` setting. "sentencepiece" tokenizes like "words"; its vocabulary then splits words."""
HAN = regex.compile(r"\p{Han}+")
"""Matches a sequence of Chinese characters."""

_DIGIT_GROUP_SEPARATOR = "\u2423"
"""Replaces each space in a long number, such as a telephone number, so that the number is one token."""
_MIN_GROUPED_DIGIT_COUNT = 7
"""The fewest digits with which space-separated digit groups count as one number."""

_TOKEN = regex.compile(
    r"""
      (?i:https?://|www\.)[^\s<>"]*[\w/]                        # a URL
    | \w[\w.+-]{0,63}@[\w-]+(?:\.[\w-]+)+                       # an email address
    | \+?\(?\d[\d().-]{0,200}\u2423[\d().\u2423-]{0,200}\d       # a number in digit groups
    | (?<!\d)[:;=]-?(?:[()]+|[DPpOo/|](?![\w/])) | <3(?!\d)     # an emoticon
    | (?:\p{L}\.){2,}(?!\w)                                     # U.S., a.m.
    | [\p{L}\p{N}_](?:\w|['\u2019&/-](?=\w)|(?<=\d)[.,:](?=\d))*     # don't, well-known, 3.14
    | [.!?]+ | -+
    | (?![\s\p{Cc}\p{Cf}\p{Cs}])\X                              # any other visible character, or an emoji sequence
    """,
    regex.VERBOSE,
)
_SPACE_BETWEEN_HAN = regex.compile(r"(?<=\p{Han})\s+(?=\p{Han})")
_SPACE_BETWEEN_DIGITS = re.compile(r"\d\)?\s\(?\d")
_GROUPED_NUMBER = re.compile(
    r"(?<![\w.,:$-])\+?\(?\d{1,8}(?:(?:\)?[ \u00a0\u202f]\(?|-)\d{1,8}){1,20}(?!\w|[.,:]\d)", re.ASCII
)
_CJK_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]")
_SENTENCE_END = regex.compile(r"[.!?]+")
_CLOSING_PUNCTUATION = regex.compile(r"[.!?]+|[,;:%)\]}\u2026\u201d\u2019]")
_OPENING_PUNCTUATION = frozenset("([{$#@\u00a3\u20ac\u201c\u2018")
_SYMMETRIC_QUOTES = frozenset("\"'*")


def tokenize(text: str, tokenizer: str = "words") -> list[str]:
    """Returns the tokens of `text` in their original spelling. `tokenizer` is as in `insert_token_spaces`."""
    return insert_token_spaces(text, tokenizer).split()


def insert_token_spaces(text: str, tokenizer: str = "words") -> str:
    """Tokenizes a text without building a list of its tokens.

    Args:
        text: Any text.
        tokenizer: One of `TOKENIZERS`. "spaces" is for pre-segmented text: it separates punctuation, but neither
            segments Chinese nor joins the digit groups of a telephone number.

    Returns:
        The tokens, separated by single spaces.
    """
    tokenize_chunk = _tokenize_chunk
    if tokenizer != "spaces":
        if _SPACE_BETWEEN_DIGITS.search(text):  # much faster than the substitution, which few texts need
            text = _GROUPED_NUMBER.sub(_join_digit_groups, text)
        if not text.isascii():
            text = _SPACE_BETWEEN_HAN.sub("", text)
            tokenize_chunk = _tokenize_chunk_with_chinese
    return " ".join(filter(None, map(tokenize_chunk, text.split())))


@cache_by_token
def _tokenize_chunk(chunk: str) -> str:
    """Returns the space-separated tokens of `chunk`, a string without whitespace."""
    return " ".join(_TOKEN.findall(chunk))


@cache_by_token
def _tokenize_chunk_with_chinese(chunk: str) -> str:
    """Returns the space-separated tokens of `chunk`, with any Chinese segmented into words."""
    return " ".join(_TOKEN.findall(HAN.sub(_segment_chinese, chunk)))


def _segment_chinese(match: regex.Match[str]) -> str:
    """Returns the matched Chinese characters with spaces around each word."""
    import rjieba  # importing it loads a dictionary

    return f" {' '.join(rjieba.cut(match[0]))} "


def _join_digit_groups(match: re.Match[str]) -> str:
    """Returns the matched digit groups as one token if they have enough digits, and otherwise unchanged."""
    number = match[0]
    if sum(map(str.isdigit, number)) < _MIN_GROUPED_DIGIT_COUNT:
        return number
    return re.sub(r"\s", _DIGIT_GROUP_SEPARATOR, number)


@cache_by_token
def normalize_token(token: str) -> str:
    """Returns the lookup key of `token`: lowercase, in Unicode form NFC, and with ASCII apostrophes."""
    return unicodedata.normalize("NFC", token).lower().replace("\u2019", "'")


@cache_by_token
def normalize_label(label: str) -> str:
    """Returns an emotion or speaker `label` in lowercase, in Unicode form NFKC, and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", label).lower().split())


def find_sentence_starts(tokens: Sequence[str]) -> Iterator[bool]:
    """Yields, for each of `tokens`, whether no word precedes it in its sentence, so that its case is uninformative."""
    is_sentence_start = True
    for token in tokens:
        yield is_sentence_start
        if token[0].isalnum():
            is_sentence_start = False
        elif not is_sentence_start:
            is_sentence_start = _SENTENCE_END.fullmatch(token) is not None


def detokenize(tokens: Sequence[str]) -> str:
    """Returns `tokens` joined with standard English spacing, and without spaces next to Chinese or Japanese."""
    return "".join(map("".join, compute_token_separators(tokens)))


def compute_token_separators(tokens: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the preceding separator (a space or "") and the text of each of `tokens`, for `detokenize` to join."""
    previous_text = ""
    is_after_opening = True  # no space precedes the first token either
    open_quotes = set[str]()
    for token in tokens:
        is_closing = token in open_quotes or _CLOSING_PUNCTUATION.fullmatch(token) is not None
        is_attached = is_after_opening or is_closing or _CJK_CHARACTER.search(previous_text[-1:] + token[0]) is not None
        text = token.replace(_DIGIT_GROUP_SEPARATOR, " ") if len(token) > 1 else token
        yield "" if is_attached else " ", text

        if token in _SYMMETRIC_QUOTES:
            open_quotes ^= {token}
        is_after_opening = token in _OPENING_PUNCTUATION or token in open_quotes
        previous_text = text
