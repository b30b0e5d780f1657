"""Reading text files with one dialogue per line."""

import pytest

from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.line_files import read_dailydialog
from emojax.errors import UserError
from emojax.io.input_files import InputFile
from tests.support.files import build_zip, read_texts_and_emotions, write_file
from tests.support.reading import read_texts

DAILYDIALOG_TEXT = "I \u2019 m in . __eou__ Oh ! __eou__\nA __eou__ B __eou__\n"
DAILYDIALOG_LABELS = "0 6 \n4\n"  # the second line lacks a code
DAILYDIALOG_TURNS = [[("I\u2019m in .", "none"), ("Oh !", "surprise")], [("A", None), ("B", None)]]


def test_tab_separated_lines_yield_unlabeled_dialogues(tmp_path):
    assert read_texts_and_emotions(write_file(tmp_path, "lccc.txt", "你 好\t好\n在 吗\t在\t嗯\n")) == [
        [("你 好", None), ("好", None)],
        [("在 吗", None), ("在", None), ("嗯", None)],
    ]


def test_dailydialog_labels_are_found_in_nested_archive(tmp_path):
    members = {
        "train/dialogues_train.txt": DAILYDIALOG_TEXT,
        "train/dialogues_emotion_train.txt": DAILYDIALOG_LABELS,
        "dialogues_act_train.txt": "1",
    }
    path = write_file(tmp_path, "all.zip", build_zip({"x/train.zip": build_zip(members)}))
    assert read_texts_and_emotions(path) == DAILYDIALOG_TURNS


def test_dailydialog_labels_are_found_next_to_single_file(tmp_path):
    write_file(tmp_path, "dialogues_emotion.txt", DAILYDIALOG_LABELS)
    assert read_texts_and_emotions(write_file(tmp_path, "dialogues_text.txt", DAILYDIALOG_TEXT)) == DAILYDIALOG_TURNS


def test_read_dailydialog_counts_mismatched_label_lines(tmp_path):
    text_file = InputFile.from_path(write_file(tmp_path, "text.txt", DAILYDIALOG_TEXT))
    label_file = InputFile.from_path(write_file(tmp_path, "labels.txt", DAILYDIALOG_LABELS))
    reader_context = ReaderContext()
    list(read_dailydialog(text_file, label_file, reader_context))
    assert reader_context.dropped_counts == {"mismatched_label_line": 1}


LABEL_COLUMN_LINE = "Hi __eou__ Oh ! __eou__\t1\t2 1\t0 6\n"


def test_read_dailydialog_reads_emotions_from_label_columns(tmp_path):
    path = write_file(tmp_path, "a.txt", LABEL_COLUMN_LINE + "A __eou__\tB __eou__\n")
    assert read_texts_and_emotions(path) == [[("Hi", "none"), ("Oh !", "surprise")], [("A", None), ("B", None)]]


def test_read_dailydialog_reads_label_columns_as_turn_under_version_1(tmp_path):
    path = write_file(tmp_path, "a.txt", LABEL_COLUMN_LINE)
    assert read_texts(path, reader_version=1) == [["Hi", "Oh !", "1\t2 1\t0 6"]]


@pytest.mark.parametrize("line", ["A __eou__ B __eou__\t1 2", "7\tA __eou__ B __eou__", "A __eou__\t1\t0\t2"])
def test_read_dailydialog_raises_for_unknown_columns(tmp_path, line):
    with pytest.raises(UserError, match="line 1: the only tab-separated columns"):
        read_texts(write_file(tmp_path, "a.txt", line))
