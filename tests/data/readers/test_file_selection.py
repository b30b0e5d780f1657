"""Selecting the files of a directory, and their splits."""

import json

import pytest

from emojax.data.config import ReadingConfig
from emojax.data.data_source import resolve_data_source
from tests.support.reading import write_files

MESSENGER_CHAT = json.dumps({"participants": [], "messages": [{"sender_name": "Ann", "content": "Hi"}]})
SLACK_DAY = json.dumps([{"type": "message", "user": "U1", "ts": "1709283600.0001", "text": "Hi"}])
WHATSAPP_CHAT = "13/03/2024, 09:00 - Ann: Hi\n"


def detect_splits(directory, contents_by_name, **settings):
    """Returns the split of each file that is read, by its relative path."""
    shards = resolve_data_source(ReadingConfig(data=str(write_files(directory, contents_by_name)), **settings))
    return {shard.files[0].relative_to(directory).as_posix(): shard.split for shard in shards if shard.read}


@pytest.mark.parametrize(
    ("chat_names", "content", "auxiliary_names"),
    [
        (
            ["inbox/train_12/message_1.json", "inbox/dev_34/message_1.json", "inbox/ann_56/message_1.json"],
            MESSENGER_CHAT,
            ["autofill_information.json", "inbox/ann_56/photos/1.jpg", "inbox/ann_56/files/train.csv"],
        ),
        (["train/2024-03-01.json", "test/2024-03-01.json"], SLACK_DAY, ["users.json", "channels.json"]),
        (["WhatsApp Chat with Train club.txt", "Dev.txt", "Notice board.txt"], WHATSAPP_CHAT, ["IMG-1.jpg"]),
        (["_chat.txt"], WHATSAPP_CHAT, ["00000012-train.xlsx"]),
    ],
    ids=["messenger", "slack", "whatsapp_android", "whatsapp_ios"],
)
def test_detect_shards_reads_all_exported_chats_without_splits(tmp_path, chat_names, content, auxiliary_names):
    contents_by_name = dict.fromkeys(chat_names, content) | dict.fromkeys(auxiliary_names, "[]")
    assert detect_splits(tmp_path, contents_by_name) == dict.fromkeys(chat_names)


def test_detect_shards_uses_split_directories_that_hold_all_chats(tmp_path):
    expected_splits = {"train/dev_12/message_1.json": "train", "test/ann_34/message_1.json": "test"}
    assert detect_splits(tmp_path, dict.fromkeys(expected_splits, MESSENGER_CHAT)) == expected_splits


@pytest.mark.parametrize(
    "expected_splits",
    [
        {"data/train": "train", "data/dev": "valid"},
        {"data/train-00000-of-00001.parquet": "train", "data/validation-00000-of-00001.parquet": "valid"},
    ],
    ids=["ecm", "hugging_face"],
)
def test_detect_shards_selects_suffixless_and_parquet_split_files(tmp_path, expected_splits):
    assert detect_splits(tmp_path, dict.fromkeys([*expected_splits, "data/vector.txt"], "[]")) == expected_splits


def test_detect_shards_skips_suffixless_files_next_to_training_file(tmp_path):
    assert list(detect_splits(tmp_path, dict.fromkeys(["train.jsonl", "train", "test"], "[]"))) == ["train.jsonl"]


def test_detect_shards_keeps_split_files_next_to_exported_chat(tmp_path):
    contents_by_name = {"train.csv": "", "test.csv": "", "chat.txt": WHATSAPP_CHAT}
    assert detect_splits(tmp_path, contents_by_name) == {"train.csv": "train", "test.csv": "test"}


def test_detect_shards_selects_by_suffix_and_name_under_version_1(tmp_path):
    names = ["train_12/message_1.json", "ann_34/message_1.json", "train.parquet", "train.src", "train.tgt", "dev"]
    splits = detect_splits(tmp_path, dict.fromkeys(names, MESSENGER_CHAT), reader_version=1)
    assert splits == {"train_12/message_1.json": "train"}
