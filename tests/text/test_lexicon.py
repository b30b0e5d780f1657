"""Reading and inducing emotion lexicons."""

import pytest

from emojax.text.lexicon import induce_lexicon, read_lexicon
from tests.support.files import build_workbook, write_file


def test_read_lexicon_reads_word_lists_without_comments_and_documentation(tmp_path):
    write_file(tmp_path, "positive.txt", b"\xef\xbb\xbf; a comment, here\r\nLove \r\n\r\nword")
    write_file(tmp_path, "negative.txt", ";;;\n; many misspelled words\n\nnaïve\nnasty\nnegative\n".encode("latin-1"))
    write_file(tmp_path, "LICENSE.txt", "terms")
    assert read_lexicon(str(tmp_path)) == dict.fromkeys(["love", "word", "naïve", "nasty", "negative"], frozenset())


def test_default_lexicon_contains_only_words_with_strong_valence():
    assert {"love", "hate", "table", "no"} & read_lexicon(None).keys() == {"love", "hate"}


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.csv", "My words\nWord;Emotion\nLove;Happy\nlove;like\nfury;anger\n"),
        ("nrc.txt", "love\thappy\t1\nlove\tlike\t1\nlove\tpositive\t1\nlove\tfear\t0\nfury\tanger\t1\nsofa\tsad\t0\n"),
        (
            "dutir.xlsx",
            build_workbook([["词语", "情感分类", "强度", "强度"], ["love ", "PA"], ["love", "PB "], ["fury", "NA"]]),
        ),
    ],
    ids=["table", "nrc", "dutir"],
)
def test_read_lexicon_reads_emotions_from_tables(tmp_path, file_name, content):
    path = write_file(tmp_path, file_name, content)
    assert read_lexicon(str(path)) == {"love": {"happy", "like"}, "fury": {"anger"}}


def test_induce_lexicon_keeps_only_frequent_words_specific_to_an_emotion():
    replies = [("so glad !", "happy"), ("so sorry", "sad"), ("so what", "other")] * 50 + [("zork", "sad")]
    assert induce_lexicon((text.split(), emotion) for text, emotion in replies) == {"glad": {"happy"}, "sorry": {"sad"}}
