"""Ordering, grouping and filtering of separate messages."""

import random

import pytest

from emojax.data.dialogue import Turn
from emojax.data.readers.assembler import assemble_dialogues
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.message import Message
from emojax.errors import UserError


def build_messages(field, values, conversation_key="chat"):
    """Returns one message for each of `values`, whose text is its index."""
    return [
        Message(f"line {index}", Turn(str(index)), conversation_key, **{field: value})
        for index, value in enumerate(values)
    ]


def assemble_texts(messages, **options):
    dialogues = assemble_dialogues(messages, ReaderContext(), **options)
    return ["".join(turn.text for turn in dialogue.turns) for dialogue in dialogues]


@pytest.mark.parametrize("field", ["order_key", "timestamp"])
@pytest.mark.parametrize(
    "values",
    [
        ["1", "1.25", "1.5", "10"],
        ["999999998", "999999999", "1709283600", "1709283601"],
        ["1709283600000", "1709283600001", "1709283660000", "1709283720000"],
        ["2024-03-01T10:30:00+02:00", "2024-03-01T09:00:00Z", "2024-03-01 09:01", "2024-03-02"],
        ["28/02/2024 23:59", "01/03/2024 00:01", "01/03/2024 09:00", "02/03/2024 08:00"],
        ["2/28/24 11:59 PM", "3/1/24 12:01 AM", "3/1/24 9:00 AM", "3/1/24 1:00 PM"],
        ["2024/01/09 10:00", "2024/02/01 10:00", "2024/03/01 10:00", "2024/03/02 10:00"],
        ["Tue Oct 31 22:10:47 +0000 2017", "Tue Oct 31 23:00:00 +0000 2017", "Nov 1, 2017 9:05", "1 Dec 2017 8:00"],
    ],
)
def test_assemble_dialogues_sorts_shuffled_numbers_and_timestamps(field, values):
    messages = build_messages(field, values)
    for seed in range(5):
        assert assemble_texts(random.Random(seed).sample(messages, len(messages))) == ["0123"]


def test_assemble_dialogues_sorts_numbered_ids_by_their_numbers():
    assert assemble_texts(build_messages("order_key", ["s1_u2", "s1_u10", "s2_u1"])[::-1]) == ["012"]


def test_assemble_dialogues_orders_equal_timestamps_by_the_files_direction():
    messages = [
        *build_messages("timestamp", ["09:00", "09:00", "09:01"], "first"),
        *build_messages("timestamp", ["10:00", "10:00"], "second"),
    ]
    assert assemble_texts(messages) == ["012", "01"]
    assert assemble_texts(messages[::-1]) == ["01", "012"]


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("order_key", ["1", "", "3"], "line 1: the order is blank"),
        ("order_key", ["first", "second"], "line 0: the order 'first' is not a number"),
        ("order_key", ["1", "2", "2"], "line 2: dialogue chat has turn 2 twice"),
        ("order_key", ["1.1", "1.9", "1.10"], "has turn 1.10 twice"),
        ("timestamp", ["09:00", ""], "line 1: the timestamp is blank"),
        ("timestamp", ["09:00", "yesterday"], "line 1: cannot parse the timestamp 'yesterday'"),
        ("timestamp", ["01/02/2024", "02/01/2024"], "whether the day or the month comes first"),
        ("timestamp", ["13/02/2024", "02/13/2024"], "line 1: the date '02/13/2024' is invalid"),
        ("timestamp", ["09:01", "09:00", "09:02", "09:00"], "has the same timestamp as"),
    ],
)
def test_assemble_dialogues_rejects_an_incomplete_or_ambiguous_order(field, values, message):
    with pytest.raises(UserError, match=message):
        assemble_texts(build_messages(field, values))


def test_assemble_dialogues_cuts_a_log_at_long_pauses():
    timestamps = ["2024-03-01 09:00", "2024-03-01 14:00", "2024-03-02 09:00", "2024-03-02 09:01"]
    assert assemble_texts(build_messages("timestamp", timestamps, conversation_key="")) == ["01", "23"]
    assert assemble_texts(build_messages("timestamp", timestamps), is_continuous_log=True) == ["01", "23"]
    assert assemble_texts(build_messages("timestamp", timestamps)) == ["0123"]


@pytest.mark.parametrize("seed", range(4))
def test_assemble_dialogues_learns_each_message_of_a_reply_tree_once(seed):
    parents = {"a": "", "b": "a", "c": "b", "d": "b", "e": "d", "x": "deleted", "y": "x"}
    messages = [Message(name, Turn(name), message_id=name, parent_id=parent) for name, parent in parents.items()]
    random.Random(seed).shuffle(messages)
    dialogues = list(assemble_dialogues(messages, ReaderContext()))
    assert assemble_texts(messages) == ["abc", "abde", "xy"]
    assert [reply.text for dialogue in dialogues for reply in dialogue.replies] == list("bcdey")
    assert [dialogue.source_id for dialogue in dialogues] == ["a", "a", "x"]


def test_assemble_dialogues_rejects_a_cycle_of_replies():
    messages = [Message(name, Turn(name), message_id=name, parent_id=parent) for name, parent in ("ab", "ba")]
    with pytest.raises(UserError, match="is a cycle"):
        assemble_texts(messages)


def test_assemble_dialogues_drops_and_counts_private_messages():
    reader_context = ReaderContext()
    (dialogue,) = assemble_dialogues(build_messages("is_public", [True, False, True]), reader_context)
    assert [turn.text for turn in dialogue.turns] == ["0", "2"]
    assert reader_context.dropped_counts["private_message"] == 1
