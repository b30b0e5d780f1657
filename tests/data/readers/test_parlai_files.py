"""Reading ParlAI's text formats."""

import pytest

from emojax.errors import UserError
from tests.support.files import write_file
from tests.support.reading import get_texts, read_dialogues, read_texts

FIELDS = (
    "text:your persona: i sew.\\npartner's persona: i row.\\nHi\tlabels:A __PIPE__ B|Hey\tlabel_candidates:x|y\n"
    "text:Two\\nlines\tlabels:Bye\temotion:Sad\tepisode_done:True\n"
    "text:__SILENCE__\teval_labels:First\n"
    "text:Second\teval_labels:Third\n"
)


def test_read_parlai_dialogues_unescapes_text_and_yields_alternative_replies(tmp_path):
    dialogues, dropped_counts = read_dialogues(write_file(tmp_path, "a.txt", FIELDS))
    assert get_texts(dialogues) == [["Hi", "A | B", "Two\nlines", "Bye"], ["Hi", "Hey"], ["First", "Second", "Third"]]
    assert dialogues[0].turns[-1].emotion == "sad"
    assert dialogues[0].source_id == dialogues[1].source_id != dialogues[2].source_id
    assert dropped_counts == {"persona_line": 2}


def test_read_numbered_dialogues_drops_personas_and_candidates(tmp_path):
    content = "1 your persona: i sew.\n2 Hi\tHello\t\tNo|Hello\n3 Well?\tYes\t\tYes|No\n1 Tea?\tPlease\n"
    dialogues, dropped_counts = read_dialogues(write_file(tmp_path, "a.txt", content))
    assert get_texts(dialogues) == [["Hi", "Hello", "Well?", "Yes"], ["Tea?", "Please"]]
    assert dropped_counts == {"persona_line": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text:a\tlabels:b\ntext:c\tlabels:d\n", "no episode_done"),
        ("text:a\tlabels:b\tstray\n", "line 1: expected tab-separated key:value"),
        ("1 a\tb\n3 c\td\n", "line 2: expected the line to begin with the number 2"),
    ],
)
def test_parlai_readers_raise_for_malformed_file(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_texts(write_file(tmp_path, "a.txt", content))


def test_version_1_reads_parlai_fields_as_tab_separated_turns(tmp_path):
    path = write_file(tmp_path, "a.txt", "1 a\tb\n2 c\td\n")
    assert read_texts(path, reader_version=1) == [["1 a", "b"], ["2 c", "d"]]
