"""Reading the Cornell Movie-Dialogs Corpus."""

import pytest

from emojax.errors import UserError
from tests.support.reading import read_texts, write_files

CORPUS = {
    "movie_lines.txt": "L2|u1|m0|BO|<i>Hello</i>\nL1|u0|m0|ANN|Hi\nL3|u0|m0|ANN|\n".replace("|", " +++$+++ "),
    "movie_conversations.txt": "u0|u1|m0|['L1', 'L2']\n".replace("|", " +++$+++ "),
    "movie_titles_metadata.txt": "m0 +++$+++ A title\n",
}


def test_read_cornell_dialogues_orders_lines_by_conversation_file(tmp_path):
    assert read_texts(write_files(tmp_path, CORPUS)) == [["Hi", "Hello"]]


def test_read_cornell_dialogues_raises_for_unknown_line_id(tmp_path):
    conversations = CORPUS["movie_conversations.txt"].replace("L2", "L9")
    with pytest.raises(UserError, match="no line with the id L9"):
        read_texts(write_files(tmp_path, CORPUS | {"movie_conversations.txt": conversations}))


def test_single_cornell_file_raises(tmp_path):
    with pytest.raises(UserError, match="part of the Cornell movie corpus"):
        read_texts(write_files(tmp_path, CORPUS) / "movie_lines.txt")
