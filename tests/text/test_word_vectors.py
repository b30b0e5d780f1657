"""Reading pretrained word vectors."""

import gzip

import pytest

from emojax.errors import UserError
from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from emojax.text.word_vectors import read_word_vectors
from tests.support.files import build_zip, write_file

VOCABULARY = Vocabulary((*SPECIAL_TOKENS, ".", "Paris", "the", "3", "zork"), 0)
VECTOR_LINES = ". . . 9 9 9\n. 1 2 3\nparis 0 0 1\nParis 4 5e-1 -6\nshort 1 2\nThe 7 8 9 \n3 1 1 1\nzork 1 nan 2\n"
ARCHIVE = build_zip({"glove.2d.txt": "the 1 2", "glove.3d.txt": VECTOR_LINES})


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("glove.txt", VECTOR_LINES),
        ("word2vec.vec.gz", gzip.compress(("8 3\r\n" + VECTOR_LINES.replace("\n", "\r\n")).encode())),
        ("glove.zip", ARCHIVE),
    ],
    ids=["glove", "word2vec", "zip"],
)
def test_read_word_vectors_matches_vocabulary_and_skips_invalid_lines(tmp_path, file_name, content):
    vectors = read_word_vectors(write_file(tmp_path, file_name, content), VOCABULARY, 3)
    assert vectors.values[vectors.has_vector_mask].tolist() == [[1, 2, 3], [4, 0.5, -6], [7, 8, 9], [1, 1, 1]]
    assert not vectors.has_vector_mask[VOCABULARY.ids["zork"]]
    assert "dimension 3, and covers 4 of 5 words (80%); skipped 2 lines" in vectors.description


@pytest.mark.parametrize(
    ("content", "message"), [("a b c\n", "is not a text file of word vectors"), ("a 1 2\n", "covers 0")]
)
def test_read_word_vectors_rejects_file_without_usable_vectors(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_word_vectors(write_file(tmp_path, "a.txt", content), VOCABULARY, 3)


def test_read_word_vectors_hints_at_word_size_when_no_file_has_the_dimension(tmp_path):
    with pytest.raises(UserError, match=r"`vectors`=.* contains glove\.2d\.txt, glove\.3d\.txt") as exception_info:
        read_word_vectors(write_file(tmp_path, "glove.zip", ARCHIVE), VOCABULARY, 50)
    assert "`word_size`" in exception_info.value.hint
