"""The memory limit of the caches of text."""

import tracemalloc
from unittest import mock

from emojax.text import token_cache
from emojax.text.token_cache import MAX_CACHED_TOKEN_LENGTH, cache_by_token
from emojax.text.tokenizer import normalize_label, normalize_token, tokenize


def measure_retained_bytes(function, texts):
    tracemalloc.start()
    try:
        for text in texts:
            function(text)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return retained_bytes


def test_cache_computes_a_repeated_token_once():
    function = mock.Mock(side_effect=str.upper)
    assert list(map(cache_by_token(function), ["a", "b", "a"])) == ["A", "B", "A"]
    assert function.call_count == 2


def test_cache_stays_within_its_limit_for_any_number_of_tokens(monkeypatch):
    monkeypatch.setattr(token_cache, "MAX_CACHE_BYTES", 100_000)
    split_characters = cache_by_token(tuple)
    tokens = (str(index).rjust(MAX_CACHED_TOKEN_LENGTH, "\U0001f99c") for index in range(1000))
    assert measure_retained_bytes(split_characters, tokens) < 120_000


def test_tokenizer_retains_no_long_text():
    def process_text(text):
        return tokenize(text), tokenize(f"\u00e9{text}"), normalize_token(text), normalize_label(text)

    regex_stack_bytes = 2**16  # the compiled pattern keeps one backtracking stack, whatever the number of texts
    texts = (f"{index}{'X' * 5000}" for index in range(100))
    assert measure_retained_bytes(process_text, texts) < regex_stack_bytes + 50_000
