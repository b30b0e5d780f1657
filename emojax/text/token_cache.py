"""Memoization of functions of one token, with a limit in bytes, so that no input can make a process keep growing."""

import sys
from collections.abc import Callable, Sequence

MAX_CACHE_BYTES = 8 * 2**20
"""The limit on each cache. It holds about 50,000 ordinary words."""
MAX_CACHED_TOKEN_LENGTH = 64
"""A token with more characters rarely occurs twice, and is not stored."""

_DICT_ENTRY_BYTES = 48


class _TokenCache[Result: Sequence[str]](dict[str, Result]):
    """A dictionary that computes missing values, and is cleared when it is full. A hit runs no Python code."""

    def __init__(self, function: Callable[[str], Result]) -> None:
        self._function = function
        self._byte_count = 0

    def __missing__(self, token: str) -> Result:
        result = self._function(token)
        if len(token) <= MAX_CACHED_TOKEN_LENGTH:
            entry_bytes = _DICT_ENTRY_BYTES + sys.getsizeof(token) + _count_bytes(result)
            if self._byte_count + entry_bytes > MAX_CACHE_BYTES:
                self.clear()
                self._byte_count = 0
            self._byte_count += entry_bytes
            self[token] = result
        return result


def cache_by_token[Result: Sequence[str]](function: Callable[[str], Result]) -> Callable[[str], Result]:
    """Returns the pure `function` with a cache of at most `MAX_CACHE_BYTES`, which threads may share."""
    return _TokenCache(function).__getitem__


def _count_bytes(result: Sequence[str]) -> int:
    item_bytes = 0 if isinstance(result, str) else sum(map(sys.getsizeof, result))
    return sys.getsizeof(result) + item_bytes
