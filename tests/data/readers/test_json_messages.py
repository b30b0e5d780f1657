"""Parsing the list of messages inside a JSON record."""

import pytest

from emojax.errors import UserError
from tests.support.json_corpora import get_texts, read_json


def read_messages(directory, *message_lists, **settings):
    return read_json(directory, [{"messages": messages} for messages in message_lists], **settings)


def build_messages(key, values_by_text):
    return [{"text": text, key: value} for text, value in values_by_text.items()]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({"role": "assistant", "tool_calls": [{"id": "1"}]}, "tool_message"),
        ({"role": "assistant", "content": "", "function_call": {"name": "f"}}, "tool_message"),
        ({"role": "tool", "content": {"found": True}}, "tool_message"),
        ({"from": "observation", "value": "{}"}, "tool_message"),
        ({"from": "gpt", "value": "<tool_call>{}</tool_call>"}, "tool_message"),
        ({"type": "function_call_output", "output": "ok"}, "tool_message"),
        ({"role": "user", "content": [{"type": "tool_result", "content": "ok"}]}, "tool_message"),
        ({"role": "user", "content": None}, "non_text_message"),
        ({"role": "user", "photo": "a.png"}, "non_text_message"),
        ({"text": "x", "internal": True}, "private_message"),
        ({"text": "x", "public": False}, "private_message"),
        ({"text": "x", "type": "note"}, "private_message"),
    ],
)
def test_message_that_is_no_utterance_is_dropped_and_counted(tmp_path, message, reason):
    dialogues, reader_context = read_messages(tmp_path, [{"text": "a"}, message, {"text": "b", "public": True}])
    assert get_texts(dialogues) == [["a", "b"]]
    assert +reader_context.dropped_counts == {reason: 1}


def test_messages_without_any_text_key_are_rejected(tmp_path):
    with pytest.raises(UserError, match=r'item 1: "text" is missing from every message.*"said"'):
        read_messages(tmp_path, [{"said": "a"}, {"said": "b"}])


def test_only_text_parts_are_read(tmp_path):
    parts = [{"type": part_type, "value": part_type} for part_type in ("reasoning", "text", "image_url")]
    dialogues, reader_context = read_messages(tmp_path, [{"content": parts}])
    assert get_texts(dialogues) == [["text"]]
    assert +reader_context.dropped_counts == {"non_text_message_part": 2}


def test_zero_weight_message_is_only_context(tmp_path):
    (dialogue,), _ = read_messages(tmp_path, build_messages("weight", {"a": None, "b": 0, "c": 1}))
    assert dialogue.reply_indices == [2]


@pytest.mark.parametrize(
    ("key", "values_by_text"),
    [
        ("created_at", {"c": "2024-03-09T10:00Z", "b": "2024-03-01T10:00Z", "a": "2024-03-01T11:00+02:00"}),
        ("timestamp", {"c": 1709283780000, "b": 1709283720000, "a": 1709283660000}),
        ("turn", {"c": 10, "a": 1.25, "b": 1.5}),
        ("turn", {"a": 1, "b": 1, "c": 2}),
    ],
)
def test_messages_are_sorted_by_timestamp_or_order_key(tmp_path, key, values_by_text):
    dialogues, _ = read_messages(tmp_path, build_messages(key, values_by_text))
    assert get_texts(dialogues) == [["a", "b", "c"]]


@pytest.mark.parametrize(
    ("times", "settings", "expected_texts"),
    [
        ((0.9, 0.2, 1.4), {}, "abc"),
        ((None, 850, None), {}, "abc"),
        ((0.9, 0.2, 1.4), {"columns": "timestamp=time"}, "bac"),
        ((1709283780, 1709283720, 1709283660), {}, "cba"),
    ],
)
def test_latency_under_time_key_does_not_reorder_messages(tmp_path, times, settings, expected_texts):
    messages = build_messages("time", dict(zip("abc", times, strict=True)))
    assert get_texts(read_messages(tmp_path, messages, **settings)[0]) == [list(expected_texts)]


def test_equal_timestamps_follow_direction_of_other_records(tmp_path):
    message_lists = [
        build_messages("timestamp", {"b": time, "a": "2024-03-01"}) for time in ("2024-03-01", "2024-03-02")
    ]
    dialogues, _ = read_messages(tmp_path, *message_lists)
    assert get_texts(dialogues) == [["a", "b"], ["a", "b"]]


def test_system_message_needs_no_timestamp(tmp_path):
    messages = [{"role": "system", "text": "s"}, *build_messages("timestamp", {"b": 2, "a": 1})]
    assert get_texts(read_messages(tmp_path, messages)[0]) == [["s", "a", "b"]]


def test_blank_timestamp_is_rejected_with_location(tmp_path):
    with pytest.raises(UserError, match="item 1, message 2: the timestamp is blank"):
        read_messages(tmp_path, build_messages("timestamp", {"a": 1, "b": None}))


@pytest.mark.parametrize(("parent_ids", "expected_texts"), [("bc-", ["c", "b", "a"]), ("--a", ["a", "b", "c"])])
def test_reply_links_give_order_only_if_they_connect_all_messages(tmp_path, parent_ids, expected_texts):
    messages = [{"id": text, "text": text, "reply_to": parent} for text, parent in zip("abc", parent_ids, strict=True)]
    assert get_texts(read_messages(tmp_path, messages)[0]) == [expected_texts]


def test_version_1_keeps_list_order_private_messages_and_zero_weights(tmp_path):
    messages = [{"text": "b", "timestamp": 2, "internal": True}, {"text": "a", "timestamp": 1, "weight": 0}]
    dialogues, _ = read_messages(tmp_path, messages, version=1)
    assert get_texts(dialogues) == [["b", "a"]]
    assert dialogues[0].reply_indices == [1]
