"""Reading dialogues from Parquet files."""

import datetime
import json

import pyarrow.parquet
import pytest

from emojax.data.dialogue import Turn
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.parquet_files import read_parquet_dialogues
from emojax.errors import UserError
from emojax.io.input_files import InputFile
from tests.support.files import write_file

CLASS_LABEL = {"_type": "ClassLabel", "names": ["calm", "joy"]}


@pytest.mark.parametrize(
    ("records", "features"),
    [
        (
            [{"dialog": ["Hi", "Yes"], "emotion": [-1, 1], "speaker": ["a", "b"]}],
            {"emotion": {"_type": "Sequence", "feature": CLASS_LABEL}},
        ),
        (
            [{"turns": {"utterance": ["Hi", "Yes"], "emotion": [-1, 1], "speaker": ["a", "b"]}}],
            {"turns": {"_type": "Sequence", "feature": {"emotion": CLASS_LABEL}}},
        ),
        (
            [{"messages": [{"role": "a", "content": "Hi"}, {"role": "b", "content": "Yes"}], "labels": [None, "joy"]}],
            {},
        ),
        (
            [
                {"chat_id": 1, "sent_at": datetime.datetime(2024, 3, 2), "sender": "b", "text": "Yes", "label": 1},
                {"chat_id": 1, "sent_at": datetime.datetime(2024, 3, 1), "sender": "a", "text": "Hi", "label": None},
            ],
            {"label": CLASS_LABEL},
        ),
    ],
    ids=["parallel_lists", "object_of_lists", "list_of_objects", "message_rows"],
)
def test_read_parquet_dialogues_gives_same_turns_in_each_layout(tmp_path, records, features):
    path = tmp_path / "a.parquet"
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records, metadata=metadata), path)
    (dialogue,) = read_parquet_dialogues(InputFile.from_path(path), ReaderContext())
    assert dialogue.turns == (Turn("Hi", None, "a"), Turn("Yes", "joy", "b"))


def test_read_parquet_dialogues_rejects_corrupt_file(tmp_path):
    input_file = InputFile.from_path(write_file(tmp_path, "a.parquet", "not a table"))
    with pytest.raises(UserError, match=r"cannot read .*a\.parquet as Parquet"):
        list(read_parquet_dialogues(input_file, ReaderContext()))
