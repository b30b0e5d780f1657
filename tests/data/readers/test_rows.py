"""Reading rows that each hold one message."""

import pytest

from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.rows import is_row_record, read_row_dialogues
from emojax.errors import UserError


def read_rows(table, reader_context=None):
    """Reads `table`, in which semicolons separate the rows, and commas the cells."""
    header, *rows = (line.split(",") for line in table.split(";"))
    records = [(f"row {number}", dict(zip(header, row, strict=True))) for number, row in enumerate(rows, 1)]
    return list(read_row_dialogues(records, reader_context or ReaderContext()))


def join_texts(dialogues):
    return ["".join(turn.text for turn in dialogue.turns) for dialogue in dialogues]


@pytest.mark.parametrize(
    ("record", "expected_result"),
    [
        ({"text": "Hi", "conversation_id": 1}, True),
        ({"text": "Hi", "timestamp": 1}, True),
        ({"text": "Hi", "reply-to": None}, True),
        ({"content": [{"type": "text", "text": "Hi"}], "chat": 1}, True),
        ({"text": "Hi"}, False),
        ({"content": [{"message": "Hi"}], "chat_id": 1}, False),
        ({"text": "Hi", "dialogue": ["Hi", "Yes"]}, False),
        ({"text": "Hi", "chat_id": 1, "context": "Hi", "response": "Yes"}, False),
    ],
)
def test_is_row_record_accepts_only_single_messages(record, expected_result):
    assert is_row_record(record, ReaderContext()) is expected_result


@pytest.mark.parametrize(
    ("table", "columns", "expected_texts"),
    [
        ("Act,Part,text;1,12,A;11,2,C;1,12,B", "dialogue=Act+Part", ["AB", "C"]),
        ("a+b,text;1,A;1,B", "dialogue=a+b", ["AB"]),
        ("Episode,Scene_ID,text;1,1,A;2,1,B", None, ["A", "B"]),
        ("chat,date,time,text;1,2024-03-02,00:01,B;1,2024-03-01,23:59,A", None, ["AB"]),
        ("time,text;2024-03-01 09:00,A;2024-03-01 09:01,B;2024-03-02 09:00,C", "order=time", ["AB", "C"]),
        ("channel,time,text;x,1700000000,A;y,1700000001,C;x,1700000002,B", None, ["AB", "C"]),
        ("user_id,role,time,text;1,a,1700000000,A;2,a,1700000001,B", "dialogue=", ["AB"]),
        ("user_id,role,time,text;1,a,1700000000,A;2,a,1700000001,B", "dialogue=user_id", ["A", "B"]),
        ("id,parent_id,body;b,t1_a,B;a,t3_z,A", None, ["AB"]),
        ("chat,message,reply;1,A,x;1,B,y", "response=", ["AB"]),
    ],
)
def test_read_row_dialogues_groups_and_orders_messages(table, columns, expected_texts):
    reader_context = ReaderContext(columns)
    assert join_texts(read_rows(table, reader_context)) == expected_texts
    reader_context.check_columns("a.csv")


def test_read_row_dialogues_takes_roles_from_inbound_column():
    (dialogue,) = read_rows("tweet_id,author_id,inbound,text,in_response_to_tweet_id;1,shop,False,B,2.0;2,77,True,A,")
    assert [(turn.speaker, turn.text) for turn in dialogue.turns] == [("customer", "A"), ("agent", "B")]


@pytest.mark.parametrize(
    ("column", "public_value", "private_value"),
    [
        ("Public", "TRUE", "false"),
        ("is_internal", "", "1"),
        ("private", "no", "yes"),
        ("visibility", "public", "Agents only"),
        ("type", "reply", "Internal note"),
    ],
)
def test_read_row_dialogues_drops_and_counts_private_rows(column, public_value, private_value):
    reader_context = ReaderContext()
    dialogues = read_rows(f"ticket,{column},text;1,{public_value},A;1,{private_value},B", reader_context)
    assert join_texts(dialogues) == ["A"]
    assert reader_context.dropped_counts["private_message"] == 1
    assert reader_context.used_columns[column] == "visibility"


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        ("chat,visibility,text;1,team,A", None, "row 1: cannot tell whether the message is public"),
        ("chat,public,text;1,,A", None, "row 1: cannot tell whether the message is public"),
        ("chat,flag,text;1,true,A", "visibility=flag", "row 1: cannot tell whether the message is public"),
        ("chat,split,text;1,extra,A", None, "row 1: the column split has the value 'extra'"),
        ("chat,split,text;1,train,A;1,,B", None, "row 2: the row names no split"),
        ("chat,reply_to,text;1,,A;1,m1,B", None, "row 2: the row replies to m1"),
        ("user_id,role,time,text;1,a,1700000000,A", None, "user_id may be one"),
        ("chat,message,reply;1,A,B", None, "row 1: the row has both message and reply"),
        ("chat,text,x;1,A,.1;1,B,.2;1,C,.3;1,D,.4", "emotion=x", "the column x holds scores"),
    ],
)
def test_read_row_dialogues_rejects_ambiguous_rows(table, columns, message):
    with pytest.raises(UserError, match=message):
        read_rows(table, ReaderContext(columns))


def test_read_row_dialogues_ignores_column_of_scores():
    reader_context = ReaderContext()
    (dialogue,) = read_rows("chat,text,sentiment;1,A,0.1;1,B,-0.25;1,C,0.3;1,D,0.9;1,E,1", reader_context)
    assert {turn.emotion for turn in dialogue.turns} == {None}
    assert reader_context.ignored_columns == {"sentiment"}


def test_read_row_dialogues_assigns_splits_from_column():
    dialogues = read_rows("chat,split,text;1,Train,A;2,validation,B")
    assert [dialogue.split for dialogue in dialogues] == ["train", "valid"]


def test_read_row_dialogues_drops_and_counts_rows_that_where_excludes():
    reader_context = ReaderContext(where="row type=Utterance")
    assert join_texts(read_rows("chat,Row_Type,text;1,situation,A;1,utterance,B", reader_context)) == ["B"]
    assert reader_context.dropped_counts["excluded_row"] == 1
    reader_context.check_columns("a.csv")


def test_check_columns_rejects_unknown_where_column():
    reader_context = ReaderContext(where="kind=utterance")
    read_rows("chat,text;1,A", reader_context)
    with pytest.raises(UserError, match="`where` names kind, which is not a column"):
        reader_context.check_columns("a.csv")
