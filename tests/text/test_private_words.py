"""The exclusion of split addresses, links, telephone numbers and rare names from word counts."""

import pytest

from emojax.text.tokenizer import tokenize
from emojax.text.vocabulary import count_words


def count_eligible_words(texts, min_dialogues=2):
    """Returns the eligible words of a corpus in which each of `texts` is one conversation."""
    return set(count_words([[tokenize(text)] for text in texts], min_dialogues).counts)


@pytest.mark.parametrize("min_dialogues", [1, 2])
@pytest.mark.parametrize(
    "private_value",
    [
        "o'brien@example.com",
        "sean.o\u2019neil@mail.example.co.uk",
        "o'brien.sean@example.com",
        "josé.núñez@correo.es",
        "d'aubigné@bücher.de",
        "王伟@例子.中国",
        "555\u2013123\u20134567",
        "555 - 123 - 4567",
        "(555) 123\u20134567",
        "+44 20\u20137946\u20130958",
        "030 - 1234 5678",
        "555-123\u20114567",
        "bit.ly/zofia-k",
        "docs.example.com/zofia?key=larkspur",
    ],
)
def test_count_words_excludes_every_fragment_of_private_value(private_value, min_dialogues):
    words = count_eligible_words([f"please use {private_value} today"] * 2, min_dialogues)
    assert words - {"(", "+"} == {"please", "use", "today"}


@pytest.mark.parametrize("text", ["from 2010 - 2015", "we won 3 - 1", "ask. and/or wait", "meet @ noon", "ok. he/she"])
def test_count_words_keeps_text_that_only_resembles_private_value(text):
    assert count_eligible_words([text] * 2) == set(tokenize(text))


@pytest.mark.parametrize(
    "mention", ["it is Kowalczyk", "thanks, Mr. Kowalczyk", "Anna Kowalczyk here", "hello Ms. Kowalczyk. " * 8]
)
def test_count_words_excludes_surname_of_few_conversations_unless_min_dialogues_is_one(mention):
    texts = [f"{mention} I'll pay" for _ in range(3)] + ["it ships from Paris"] * 20 + ["a lamp"] * 20
    words = count_eligible_words(texts)
    assert "kowalczyk" not in words
    assert {"paris", "i'll", "pay"} <= words
    assert "kowalczyk" in count_eligible_words(texts, min_dialogues=1)


@pytest.mark.parametrize(("other_count", "is_eligible"), [(100, True), (10_000, False)])
def test_count_words_needs_more_occurrences_of_name_in_larger_corpus(other_count, is_eligible):
    assert ("nowak" in count_eligible_words(["it is Nowak"] * 15 + ["ok"] * other_count)) == is_eligible
