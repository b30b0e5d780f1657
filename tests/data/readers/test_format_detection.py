"""Every supported file format yields the same dialogues, and a corrupt file raises only `UserError`."""

import bz2
import csv
import gzip
import json
import lzma
import random

import pytest

from emojax.errors import UserError
from tests.support.files import (
    CONVERSATIONS,
    HEADER,
    build_tar,
    build_turn_rows,
    build_workbook,
    build_zip,
    format_csv,
    read_texts_and_emotions,
    read_turns,
    write_file,
)

TEXT_FRAGMENTS = [
    "a",
    "Zoë",
    "高兴",
    "🦜",
    ",",
    ";",
    "|",
    '"',
    '""',
    "\n",
    " ",
    "\\",
    "{",
    "[1]",
    "null",
    "0",
    "\u2028",
]


def format_json_lines(conversations=CONVERSATIONS, turns_key="turns", turn_keys=("speaker", "text", "emotion")):
    records = ({turns_key: [dict(zip(turn_keys, turn, strict=True)) for turn in turns]} for turns in conversations)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def sample_turn(rng):
    speaker = rng.choice("xy")
    text = "".join(rng.choices(TEXT_FRAGMENTS, k=rng.randint(1, 6))).strip() or "a"
    emotion = rng.choice(["p", None])
    return speaker, text, emotion


def corrupt_bytes(content, rng):
    """Returns `content` with a random range replaced by up to two random bytes."""
    start = rng.randrange(len(content))
    replacement = rng.randbytes(rng.randrange(3))
    end = start + rng.choice([1, 5, 10_000])
    return content[:start] + replacement + content[end:]


FIRST_DIALOGUE_ROWS = [row for row in build_turn_rows() if row[0] == 0]
SECOND_DIALOGUE_ROWS = [row for row in build_turn_rows() if row[0] == 1]
TABLE = [HEADER, *build_turn_rows()]
CSV_TEXT = format_csv(TABLE)
IRREGULAR_TABLE = [
    ["Our chats"],
    [],
    [f" {column.upper()} " for column in HEADER],
    *FIRST_DIALOGUE_ROWS,
    [""] * len(HEADER),
    *reversed(SECOND_DIALOGUE_ROWS),
]
TOPICAL_CHAT_DOCUMENT = {
    f"t_{index}": {
        "content": [
            {"message": text, "agent": speaker, "sentiment": emotion.title()} for speaker, text, emotion in turns
        ]
    }
    for index, turns in enumerate(CONVERSATIONS)
}
CONTENTS_BY_FILE_NAME = {
    "clean.jsonl": format_json_lines(),
    "windows.jsonl": "\ufeff\r\n" + format_json_lines().replace("\n", " \r\n\r\n"),
    "lines.json": format_json_lines(turn_keys=("Speaker ", "TEXT", "Emotion")),
    "chat.jsonl": format_json_lines(turns_key="messages", turn_keys=("role", "content", "label")),
    "list.json": json.dumps([json.loads(line) for line in format_json_lines().splitlines()], indent=1),
    "topical.json": json.dumps(TOPICAL_CHAT_DOCUMENT),
    "rows.jsonl": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in build_turn_rows()),
    "a.jsonl.gz": gzip.compress(format_json_lines().encode()),
    "a.csv.bz2": bz2.compress(CSV_TEXT.encode()),
    "a.csv.xz": lzma.compress(CSV_TEXT.encode()),
    "a.zip": build_zip({"../a.csv": "hidden", "__MACOSX/._a.csv": "", "data/a.csv": CSV_TEXT, "README.txt": "About"}),
    "a.tgz": build_tar({"/a.csv": CSV_TEXT.encode()}),
    "clean.csv": CSV_TEXT,
    "excel.CSV": CSV_TEXT.encode("utf-8-sig"),
    "windows.csv": CSV_TEXT.encode("cp1252"),
    "unicode.txt": format_csv(TABLE, delimiter="\t").encode("utf-16"),
    "semicolons.csv": "sep=;\n" + format_csv(TABLE, delimiter=";", quoting=csv.QUOTE_ALL),
    "irregular.csv": format_csv(IRREGULAR_TABLE),
    "concatenated.tsv": format_csv([HEADER, *FIRST_DIALOGUE_ROWS, HEADER, *SECOND_DIALOGUE_ROWS], delimiter="\t"),
    "irregular.xlsx": build_workbook([[42.0 if cell == "42" else cell for cell in row] for row in IRREGULAR_TABLE]),
}
"""`CONVERSATIONS` in each format, encoding and dialect."""


@pytest.mark.parametrize("file_name", CONTENTS_BY_FILE_NAME)
def test_each_format_yields_same_dialogues_without_extracting_files(tmp_path, file_name):
    assert read_turns(write_file(tmp_path, file_name, CONTENTS_BY_FILE_NAME[file_name])) == CONVERSATIONS
    assert [path.name for path in tmp_path.iterdir()] == [file_name]


@pytest.mark.parametrize("seed", range(20))
def test_random_dialogues_round_trip_through_csv_json_lines_and_xlsx(tmp_path, seed):
    rng = random.Random(seed)
    conversations = [[sample_turn(rng) for _ in range(rng.randint(1, 4))] for _ in range(rng.randint(1, 5))]
    table = [HEADER, *build_turn_rows(conversations)]
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    csv_text = format_csv(table, delimiter=rng.choice(",;\t|"), lineterminator=rng.choice(["\n", "\r\n"]))
    json_text = format_json_lines(conversations)
    assert read_turns(write_file(tmp_path, "a.csv", csv_text.encode(encoding))) == conversations
    assert read_turns(write_file(tmp_path, "a.jsonl", json_text.encode(encoding))) == conversations
    assert read_turns(write_file(tmp_path, "a.xlsx", build_workbook(table))) == conversations


@pytest.mark.parametrize("file_name", CONTENTS_BY_FILE_NAME)
def test_corrupt_file_is_read_or_raises_user_error_with_file_name(tmp_path, file_name):
    rng = random.Random(file_name)
    content = write_file(tmp_path, file_name, CONTENTS_BY_FILE_NAME[file_name]).read_bytes()
    for _ in range(15):
        path = write_file(tmp_path, file_name, corrupt_bytes(content, rng))
        try:
            conversations = read_turns(path)
        except UserError as error:
            assert file_name in str(error)
        else:
            assert all(isinstance(text, str) for turns in conversations for _, text, _ in turns)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.jsonl", '{"context": ["你 好"], "response": "Yes", "emotion": " HAPPY", "id": null}'),
        ("a.jsonl", '{"turns": ["你 好", {"text": "Yes", "emotion": "happy"}], "source": "web"}'),
        ("a.csv", "Prompt,Reply,Label\n你 好,Yes,Happy\n"),
        ("a.csv", 'context,response,emotion\n"[""你 好""]",Yes,happy\n'),
    ],
    ids=["json_pair", "json_turns", "csv_aliases", "csv_context_list"],
)
def test_each_pair_schema_yields_context_and_labeled_reply(tmp_path, file_name, content):
    assert read_texts_and_emotions(write_file(tmp_path, file_name, content)) == [[("你 好", None), ("Yes", "happy")]]
