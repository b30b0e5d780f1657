"""Reading dialogues between blank lines, and rejecting other text."""

import pytest

from emojax.errors import UserError
from tests.support.files import write_file
from tests.support.reading import get_texts, read_dialogues, read_texts

PARAGRAPH = (
    "The harbor lay quiet under a low gray sky, and the boats that\n"
    "had come in at dawn were already tied up along the old stone\n"
    "wall.\n\n"
)


def test_read_transcript_dialogues_splits_at_blank_lines_and_rules(tmp_path):
    path = write_file(tmp_path, "a.txt", "\nHi, Bo!\r\nHello :)\r\n \r\n\r\ntea?\nat 5:30\nok\n---\n好吗\n好")
    assert read_texts(path) == [["Hi, Bo!", "Hello :)"], ["tea?", "at 5:30", "ok"], ["好吗", "好"]]


@pytest.mark.parametrize("separator", [": ", ":\t", "\uff1a"])
def test_read_transcript_dialogues_parses_speakers_and_counts_headings(tmp_path, separator):
    content = "Dialogue 1\nAnn=Hi\nDr. Bo=Two\nlines\n\nAnn=Tea?\nDr. Bo=Yes: green\n".replace("=", separator)
    dialogues, dropped_counts = read_dialogues(write_file(tmp_path, "a.txt", content))
    assert get_texts(dialogues) == [["Hi", "Two\nlines"], ["Tea?", "Yes: green"]]
    assert dialogues[0].turns[0].speaker == dialogues[1].turns[0].speaker == "ann"
    assert dropped_counts == {"heading_line": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Hi\nHello\nBye\n", "no blank line"),
        ("Hi\n\nHello\n\nBye\n", "only one line"),
        (PARAGRAPH * 3, "wrapped"),
        ("1\n00:01 --> 00:02\nHi\n\n2\n00:03 --> 00:04\nHello\n", "timestamps"),
        ("Q: Hi\nA: Hello\nEmotion: joy\n\n" * 2, "'emotion:' are not speech"),
        ("A: Hi\nB: Hello\n\nAt the shop\nA: Tea?\nB: Yes\n", "line 4: the dialogue does not begin"),
        ("".join(f"{'AB'[index % 2]}\tLine {index}\n" for index in range(8)), "first column"),
        ("".join(f"Line {index}\tjoy\n" for index in range(8)), "last column"),
    ],
    ids=["no_blank_lines", "single_lines", "prose", "subtitles", "metadata", "title", "speakers", "labels"],
)
def test_text_that_is_not_clearly_dialogues_raises(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_texts(write_file(tmp_path, "a.txt", content))
