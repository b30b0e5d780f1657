"""Reading dialogues from tables."""

import openpyxl
import pytest

from emojax.data.dialogue import Turn
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.table_files import read_table_dialogues
from emojax.errors import UserError
from emojax.io.input_files import InputFile
from tests.support.files import (
    CONVERSATIONS,
    build_turn_rows,
    format_csv,
    read_texts_and_emotions,
    read_turns,
    write_file,
)


@pytest.fixture
def custom_header_path(tmp_path):
    """A CSV file of `CONVERSATIONS` whose column names are not aliases of any field."""
    return write_file(tmp_path, "a.csv", format_csv([["Scene", "n", "Who", "Said", "Feeling"], *build_turn_rows()]))


def test_gbk_encoding_is_detected(tmp_path):
    path = write_file(tmp_path, "gbk.csv", "context,response\n你好吗,我很好谢谢\n".encode("gbk"))
    assert read_texts_and_emotions(path) == [[("你好吗", None), ("我很好谢谢", None)]]


def test_empathetic_dialogues_header_disables_quoting_and_allows_extra_cell(tmp_path):
    content = (
        "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
        'hit:0,1,sad,"A story,1,"Well_comma_ hi,5|5,\n'
        "hit:0,2,sad,A story,2,Hello,5|5,,one|two\n"
    )
    assert read_turns(write_file(tmp_path, "a.csv", content)) == [[("1", '"Well, hi', None), ("2", "Hello", None)]]


def test_unrecognized_header_raises_error_with_first_row_and_columns_hint(custom_header_path):
    with pytest.raises(UserError, match="Its first row is 'Scene,n,Who,Said,Feeling'") as exception_info:
        read_turns(custom_header_path)
    assert "`columns`" in exception_info.value.hint


def test_columns_setting_maps_custom_column_names(custom_header_path):
    columns = "dialogue=scene, speaker=Who,text=Said,emotion=Feeling"
    assert read_turns(custom_header_path, columns=columns) == CONVERSATIONS


def test_columns_setting_rejects_missing_column(custom_header_path):
    with pytest.raises(UserError, match="`columns` names feelings, which is not a column"):
        read_turns(custom_header_path, columns="dialogue=scene,text=Said,emotion=Feelings")


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.csv", "dialogue,text\n1,Hi\n,Yes\n", "line 3: the row has no dialogue id"),
        ("a.csv", "dialogue,turn,text\n1,0,Hi\n1,1,Yes\n1,0,Bye\n", "line 4: dialogue 1 has turn 0 twice"),
        ("a.txt", "Hi\tYes\thappy\nBye\tNo\tsad\n", "has no header"),
    ],
    ids=["no_dialogue_id", "duplicate_turn_number", "no_header"],
)
def test_invalid_table_raises_error_with_location(tmp_path, file_name, content, message):
    with pytest.raises(UserError, match=f"{file_name}.*{message}"):
        read_turns(write_file(tmp_path, file_name, content))


def write_workbook(path, rows_by_sheet, hidden_sheets=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        worksheet = workbook.create_sheet(name)
        worksheet.sheet_state = "hidden" if name in hidden_sheets else "visible"
        for row in [["context", "response"], *rows] if rows else []:
            worksheet.append(row)
    workbook.save(path)
    return InputFile.from_path(path)


@pytest.mark.parametrize(
    ("version", "expected_replies", "expected_counts"),
    [
        (1, [("One_x000D_\nTwo", None), ("#NAME?", None), ("Draft", None)], {}),
        (2, [("One\nTwo", "train"), ("", "valid")], {"hidden_sheet": 1, "unrecognized_sheet": 1}),
    ],
)
def test_read_table_dialogues_interprets_worksheets_from_version_2(
    tmp_path, version, expected_replies, expected_counts
):
    rows_by_sheet = {
        "Train": [["Hi", "One_x000D_\nTwo"]],
        "Dev": [["Hi", "#NAME?"]],
        "Old": [["Hi", "Draft"]],
        "Notes": [],
    }
    input_file = write_workbook(tmp_path / "a.xlsx", rows_by_sheet, hidden_sheets=["Old"])
    reader_context = ReaderContext(version=version)
    dialogues = list(read_table_dialogues(input_file, reader_context))
    assert [(dialogue.turns[1].text, dialogue.split) for dialogue in dialogues] == expected_replies
    assert reader_context.dropped_counts == expected_counts


def test_read_table_dialogues_ignores_new_columns_under_version_1(tmp_path):
    content = "dialogue,order,actor,public,text,emotion\n1,2,a,no,Yes,NaN\n1,1,b,yes,Hi,1.0\n"
    input_file = InputFile.from_path(write_file(tmp_path, "a.csv", content))
    (dialogue,) = read_table_dialogues(input_file, ReaderContext(version=1))
    assert dialogue.turns == (Turn.from_raw("Yes", "NaN"), Turn.from_raw("Hi", "1.0"))


@pytest.mark.parametrize(
    ("content", "expected_turns"),
    [
        (",dialog\n0,\"['Hi', 'Yes']\"\n", [(None, "Hi", None), (None, "Yes", None)]),
        ("dialog\n\"['Hi, you', 'Yes']\"\n", [(None, "Hi, you", None), (None, "Yes", None)]),
        ("dialog,emotion,speakers\n['Hi' 'Yes'],[0 4],['a' 'b']\n", [("a", "Hi", "0"), ("b", "Yes", "4")]),
        ("dialog_id,text\n1,\"['Hi', 'Yes']\"\n", [(None, "Hi", None), (None, "Yes", None)]),
        ("messages\n\"[{'role': 'user', 'content': 'Hi'}]\"\n", [("user", "Hi", None)]),
        ("context,response,label\n\"['A', 'B']\",C,2.0\n", [(None, "A", None), (None, "B", None), (None, "C", "2")]),
        ("response,context,context/0,context/2,context/10\nD,C,B,A,\n", [(None, text, None) for text in "ABCD"]),
    ],
    ids=["index_column", "one_column", "numpy", "text_column", "objects", "context_list", "numbered_contexts"],
)
def test_read_table_dialogues_reads_several_turns_per_row(tmp_path, content, expected_turns):
    assert read_turns(write_file(tmp_path, "a.csv", content)) == [expected_turns]


def test_read_table_dialogues_rejects_truncated_list(tmp_path):
    with pytest.raises(UserError, match="line 2: the column dialog does not hold a complete list"):
        read_turns(write_file(tmp_path, "a.csv", "dialog\n['Hi' ... 'Yes']\n"))


def test_read_table_dialogues_drops_private_pairs_and_keeps_ids_and_splits(tmp_path):
    content = "chat_id,split,internal,context,response\n7,dev,0,Hi,Yes\n7,dev,1,Hi,Secret\n"
    reader_context = ReaderContext()
    (dialogue,) = read_table_dialogues(InputFile.from_path(write_file(tmp_path, "a.csv", content)), reader_context)
    assert (dialogue.turns[1].text, dialogue.source_id, dialogue.split) == ("Yes", "7", "valid")
    assert reader_context.dropped_counts["private_message"] == 1


@pytest.mark.parametrize(("history", "expected_texts"), [("", "C"), ("[]", "C"), ("\"[['A', 'B']]\"", "ABC")])
def test_read_table_dialogues_reads_alpaca_columns(tmp_path, history, expected_texts):
    path = write_file(tmp_path, "a.csv", f"instruction,input,output,history\nC,,D,{history}\n")
    (turns,) = read_turns(path)
    assert [text for _, text, _ in turns] == [*expected_texts, "D"]
