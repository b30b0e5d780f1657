"""Reading the exports of chat applications."""

from emojax.data.dialogue import Turn
from tests.support.json_corpora import get_texts, read_json

START_SECONDS = 1_709_283_600
SECONDS_PER_DAY = 86_400


def build_messenger_export(*items):
    """Returns an export of `items`, which are given oldest first."""
    messages = [
        {"sender_name": "Zo\xc3\xab Lee", "timestamp_ms": (START_SECONDS + index) * 1000} | item
        for index, item in enumerate(items)
    ]
    return {"participants": [], "messages": messages[::-1]}


def build_telegram_message(text, offset_seconds=0, **values):
    timestamp = str(START_SECONDS + offset_seconds)
    return {"type": "message", "date": "", "date_unixtime": timestamp, "from": "Ann", "text": text} | values


def build_slack_message(text, offset_seconds, **values):
    return {"type": "message", "user": "U1", "text": text, "ts": f"{START_SECONDS + offset_seconds}.000100"} | values


def test_messenger_export_is_reversed_and_decoded(tmp_path):
    export = build_messenger_export({"content": "caf\xc3\xa9 \xf0\x9f\x98\x8a"}, {"content": "café"})
    (dialogue,), _ = read_json(tmp_path, export)
    assert dialogue.turns == (Turn("café 😊", None, "zoë lee"), Turn("café", None, "zoë lee"))


def test_messenger_notices_are_dropped_and_counted(tmp_path):
    export = build_messenger_export(
        {"is_unsent": True},
        {"content": "Zo\xc3\xab sent an attachment."},
        {"content": "Ann called you.", "call_duration": 5},
        {"content": "Reacted x to your message "},
        {"photos": []},
        {"content": "My boss sent an attachment."},
    )
    dialogues, reader_context = read_json(tmp_path, export)
    assert get_texts(dialogues) == [["My boss sent an attachment."]]
    assert +reader_context.dropped_counts == {"app_notice": 4, "non_text_message": 1}


def test_version_1_reads_messenger_export_in_file_order(tmp_path):
    dialogues, _ = read_json(tmp_path, build_messenger_export({"content": "a"}, {"content": "b"}), version=1)
    assert get_texts(dialogues) == [["b", "a"]]


def test_telegram_chat_joins_entities_and_is_cut_at_pauses(tmp_path):
    messages = [
        build_telegram_message("", type="service"),
        build_telegram_message(["un", {"type": "bold", "text": "real"}, "!"]),
        build_telegram_message("", 1, photo="a.jpg"),
        build_telegram_message("b", 2),
        build_telegram_message("c", SECONDS_PER_DAY),
    ]
    dialogues, reader_context = read_json(tmp_path, {"id": 1, "messages": messages})
    assert get_texts(dialogues) == [["unreal!", "b"], ["c"]]
    assert +reader_context.dropped_counts == {"app_notice": 1, "non_text_message": 1}


def test_simultaneous_telegram_chats_stay_separate(tmp_path):
    chats = [{"id": text, "messages": [build_telegram_message(text)]} for text in "abc"]
    dialogues, _ = read_json(tmp_path, {"chats": {"list": chats[:2]}, "left_chats": {"list": chats[2:]}})
    assert get_texts(dialogues) == [["a"], ["b"], ["c"]]


def test_discord_export_has_author_names_and_no_notices(tmp_path):
    messages = [
        {"type": message_type, "timestamp": "2024-03-01T09:00Z", "content": "a", "author": {"id": "1", "name": "Ann"}}
        for message_type in ("ChannelPinnedMessage", "Reply")
    ]
    (dialogue,), _ = read_json(tmp_path, {"guild": {}, "channel": {"id": "2"}, "messages": messages})
    assert dialogue.turns == (Turn("a", None, "ann"),)


def test_slack_threads_are_separate_dialogues(tmp_path):
    messages = [
        build_slack_message("<@U1> has joined the channel", 0, subtype="channel_join"),
        build_slack_message("a", 1, thread_ts="1"),
        build_slack_message("Q&amp;A in <#C1|general>", 2),
        build_slack_message("b", 3, thread_ts="1"),
    ]
    assert get_texts(read_json(tmp_path, messages)[0]) == [["Q&A in general"], ["a", "b"]]


def test_slack_metadata_yields_nothing_unless_it_holds_dialogues(tmp_path):
    assert read_json(tmp_path, [{"id": "U1", "name": "ann"}], "users.json")[0] == []
    assert get_texts(read_json(tmp_path, [{"turns": ["a", "b"]}], "users.json")[0]) == [["a", "b"]]
