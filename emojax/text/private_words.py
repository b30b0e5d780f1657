"""Recognizes the words that must stay out of a vocabulary: contact details, codes and the names of few people."""

import itertools
import math
from collections.abc import Sequence

import regex

_PRIVATE_VALUE = regex.compile(
    r"""
      .@. | :// | ^www\.                            # an email address or a URL
    | (?:\d\D{0,2}){7}                              # a number as long as a telephone or account number
    | ^(?=[\w-]{8})(?=.*\p{L})(?:\D*\d){3}          # a reference code that mixes letters and digits
    | ^(?=[\w-]{8})(?:.*?\p{L}\d){2} | [\w-]{32}    # a secret key
    """,
    regex.VERBOSE,
)

# These match tokens that are joined by spaces, in which a period of an address looks like the end of a sentence.
_PRIVATE_SPAN = regex.compile(
    r"""
    (?(DEFINE)
        (?<word> \w\S* )
        (?<suffix> com | org | net | edu | gov | info | biz | app | dev | link | example | (?!he|km|on)[a-z]{2} )
        (?<domain> (?: (?&word) \ \.\  ){1,5} (?: (?i:(?&suffix)) | [^\W\x00-\x7f]+ ) )
        (?<dash> [\p{Pd}\u2212] )
        (?<digits> \d[\d.\u2423()-]* )
    )
    (?<!\S)
    (?:
        (?: (?&word) \ [.+]\  ){0,3} (?&word) \ @\  (?&domain)             # o'brien@example.com
      | \w+['\u2019]\S+ (?: \ [.+]\  (?&word) ){0,2}? \ [.+]\  \S+@\S+      # o'brien.sean@example.com
      | (?: (?&word) \ \.\  ){1,5} (?&suffix) / \S+                        # bit.ly/name
        (?: \ (?: [?=&\#%] | \.(?=\ [a-z\d]) ) \ (?&word) ){0,16}
      | (?!(?:19|20)\d\d\ (?&dash)\ (?:19|20)\d\d(?!\S)(?!\ (?&dash)))     # not a range of years
        (?=(?:[\ .\u2423()\p{Pd}\u2212]{0,7}\d){7})                        # 555 - 123 - 4567
        (?&digits) (?: \ (?: [()]\  )? (?&digits) ){0,4}? (?: \ \) )? \ (?&dash) \ (?&digits)
        (?: \ (?: (?&dash)\  )? (?&digits) ){0,8}
    )
    (?!\S)
    """,
    regex.VERBOSE,
)
_DASHES = frozenset("-\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d")

_TITLES = frozenset({"Mr", "Mrs", "Ms", "Mx", "Dr", "Prof"})
_MIN_NAME_COUNT = 12
_NAME_COUNT_SCALE = 0.2
_MIN_SURNAME_CONVERSATION_COUNT = 5
_SURNAME_CONVERSATION_SCALE = 0.1


def is_private_value(word: str) -> bool:
    """Returns whether the normalized `word` resembles an address, a long number or a code."""
    return _PRIVATE_VALUE.search(word) is not None


def find_private_span_indices(tokens: Sequence[str]) -> set[int]:
    """Returns the indices of the `tokens` of addresses, links and telephone numbers that the tokenizer splits."""
    text = " ".join(tokens)
    # These tests are much faster than the search, which few texts need.
    has_dash = " - " in text if text.isascii() else not _DASHES.isdisjoint(tokens)
    if not ("@" in text or "/" in text or (has_dash and any(token[0].isdigit() for token in tokens))):
        return set()
    indices = set[int]()
    index = offset = 0
    for match in _PRIVATE_SPAN.finditer(text):
        index += text.count(" ", offset, match.start())
        offset = match.start()
        indices.update(range(index, index + match[0].count(" ") + 1))
    return indices


def find_surname_candidates(tokens: Sequence[str]) -> list[str]:
    """Returns the capitalized `tokens` that follow a title or another capitalized word, as in Dr. Lee or Ann Lee."""
    candidates = []
    for index in itertools.compress(range(1, len(tokens)), map(str.istitle, tokens)):
        token = tokens[index]
        if token == "." and tokens[index - 1] in _TITLES and index + 1 < len(tokens):
            token = tokens[index + 1]
        if token[0].isupper():
            candidates.append(token)
    return candidates


def is_name_spelling(spelling: str) -> bool:
    """Returns whether `spelling` is capitalized like a name, which excludes acronyms and contractions such as I'll."""
    return spelling[0].isupper() and not spelling.isupper() and not spelling.startswith(("I'", "I\u2019"))


def is_rare_name(count: int, conversation_count: int, is_surname: bool, corpus_conversation_count: int) -> bool:
    """Returns whether a name is too rare for a vocabulary.

    Unrelated conversations share a name by chance, the more often the larger the corpus, so the thresholds grow with
    the square root of its size.

    Args:
        count: The number of occurrences of the name.
        conversation_count: The number of conversations in which it occurs.
        is_surname: Whether it usually follows a title or another name. It then needs several conversations.
        corpus_conversation_count: The number of conversations in the corpus.
    """
    if 2 * conversation_count > corpus_conversation_count:
        return False
    scale = math.sqrt(corpus_conversation_count)
    min_count = max(_MIN_NAME_COUNT, int(_NAME_COUNT_SCALE * scale))
    min_conversation_count = max(_MIN_SURNAME_CONVERSATION_COUNT, int(_SURNAME_CONVERSATION_SCALE * scale))
    return count < min_count or (is_surname and conversation_count < min_conversation_count)
