"""Seeded property tests: neither the file format nor the order of rows changes the dialogues or their splits."""

import json
import random

import pyarrow
import pyarrow.parquet
import pytest

from emojax.data.config import DataConfig
from emojax.data.data_source import resolve_data_source
from emojax.data.splits import read_splits
from tests.support.files import build_workbook, format_csv, write_file

WORDS = ("tea", "Zoë", "rain", "42", "well_comma_", '"so"', "don't", "a;b", "🦜", "why?")
CONVERSATION_COUNT = 40


def generate_rows(rng):
    """Returns the messages of random conversations in order, including some that are not public."""
    rows = []
    for conversation_index in range(CONVERSATION_COUNT):
        for turn_index in range(rng.randint(2, 6)):
            row = {
                "conversation_id": f"c{conversation_index}",
                "timestamp": f"2024-03-01T09:{2 * turn_index:02}:00",
                "speaker": "ab"[turn_index % 2],
                "text": " ".join([f"c{conversation_index}t{turn_index}", *rng.choices(WORDS, k=3)]),
                "emotion": rng.choice(["1", "2"]),
                "public": "true",
            }
            rows.append(row)
            if rng.random() < 0.2:
                note_time = f"2024-03-01T09:{2 * turn_index + 1:02}:00"
                rows.append(row | {"timestamp": note_time, "text": "secret", "public": "false"})
    return rows


def to_table(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def to_nested_records(rows):
    messages_by_id = {}
    for row in rows:
        message = dict(row)
        messages_by_id.setdefault(message.pop("conversation_id"), []).append(message)
    return [{"messages": messages} for messages in messages_by_id.values()]


def to_parquet(records):
    stream = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), stream)
    return stream.getvalue().to_pybytes()


WRITERS = {
    "rows.csv": lambda rows: format_csv(to_table(rows)),
    "rows.tsv": lambda rows: format_csv(to_table(rows), delimiter="\t"),
    "rows.xlsx": lambda rows: build_workbook(to_table(rows)),
    "rows.jsonl": to_json_lines,
    "rows.json": json.dumps,
    "rows.parquet": to_parquet,
    "nested.jsonl": lambda rows: to_json_lines(to_nested_records(rows)),
    "nested.parquet": lambda rows: to_parquet(to_nested_records(rows)),
}


def read_sorted_splits(path):
    config = DataConfig(data=str(path))
    splits = read_splits(resolve_data_source(config), config).dialogues
    return {split: sorted(dialogue.turns for dialogue in dialogues) for split, dialogues in splits.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("file_name", WRITERS)
def test_read_splits_is_independent_of_file_format_and_row_order(tmp_path, file_name, seed):
    rng = random.Random(seed)
    rows = generate_rows(rng)
    public_rows = [row | {"text": row["text"].replace("_comma_", ",")} for row in rows if row["public"] == "true"]
    plain_rows = [{key: row[key] for key in ("conversation_id", "speaker", "text", "emotion")} for row in public_rows]
    expected = read_sorted_splits(write_file(tmp_path, "plain.jsonl", to_json_lines(to_nested_records(plain_rows))))
    assert sum(map(len, expected.values())) == CONVERSATION_COUNT

    rng.shuffle(rows)
    assert read_sorted_splits(write_file(tmp_path, file_name, WRITERS[file_name](rows))) == expected


def test_read_splits_ignores_lone_surrogates(tmp_path):
    def read_with_suffix(suffix):
        turns = [{"text": f"Hi{suffix}", "speaker": f"a{suffix}"}, {"text": "Hello", "emotion": f"happy{suffix}"}]
        return read_sorted_splits(write_file(tmp_path, "a.jsonl", to_json_lines([{"turns": turns}])))

    assert read_with_suffix("\ud83d") == read_with_suffix("")
