"""Error handling of input files: encodings, corrupt compression, and limits on size and nesting."""

import gzip

import pytest

from emojax.errors import UserError
from emojax.io import archives, text_encoding
from emojax.io.input_files import MAX_LINE_LENGTH, add_error_location
from tests.support.files import HEADER, build_tar, build_turn_rows, build_zip, format_csv, read_turns, write_file

PAIR_LINE = '{"context": ["Hi"], "response": "Yes"}\n'
CSV_TEXT = format_csv([HEADER, *build_turn_rows()])


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.jsonl.gz", gzip.compress(PAIR_LINE.encode())[:-9], "Compressed file ended"),
        ("a.csv", CSV_TEXT.encode() + "9,0,a,café,x".encode("cp1252"), "mostly UTF-8, but contains invalid bytes"),
        ("a.xlsx", build_zip({"[Content_Types].xml": "<"}), "as a workbook"),
        ("a.xlsx", "not a workbook", "not a zip file"),
        (
            "a.zip",
            build_zip({"b.zip": build_zip({"c.zip": build_zip({"a.csv": CSV_TEXT})})}),
            "limit of 2 nested archives",
        ),
    ],
    ids=["truncated_gzip", "mixed_encodings", "invalid_xml", "not_zip", "nested_archives"],
)
def test_unreadable_file_raises_error_with_file_name(tmp_path, file_name, content, message):
    with pytest.raises(UserError, match=f"{file_name}.*{message}"):
        read_turns(write_file(tmp_path, file_name, content))


def test_non_utf8_bytes_after_sample_require_explicit_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoding, "SAMPLE_SIZE", 100)
    path = write_file(tmp_path, "a.jsonl", (PAIR_LINE * 9 + PAIR_LINE.replace("Hi", "Zoë")).encode("cp1252"))
    with pytest.raises(UserError, match="is not valid utf-8 text") as exception_info:
        read_turns(path)
    assert "`encoding`" in exception_info.value.hint

    _, last_context_text, _ = read_turns(path, encoding="cp1252")[-1][0]
    assert last_context_text == "Zoë"


@pytest.mark.parametrize(
    ("file_name", "compress", "message"),
    [
        ("a.jsonl", lambda content: content, "line 3: longer than the limit"),
        ("a.jsonl.gz", gzip.compress, "decompresses to more than the limit"),
        ("a.zip", lambda content: build_zip({"a.jsonl": content}), "decompresses to more than the limit"),
        ("a.tgz", lambda content: build_tar({"a.jsonl": content}), "decompresses to more than the limit"),
        ("a.xlsx", lambda content: build_zip({"sheet.xml": content}), "decompresses to more than the limit"),
    ],
    ids=["plain", "gzip", "zip", "tar", "xlsx"],
)
def test_file_over_size_limit_is_rejected(tmp_path, monkeypatch, file_name, compress, message):
    monkeypatch.setattr(archives, "EXEMPT_DECOMPRESSED_SIZE", 1000)
    content = 2 * PAIR_LINE.encode() + b" " * MAX_LINE_LENGTH
    with pytest.raises(UserError, match=message):
        read_turns(write_file(tmp_path, file_name, compress(content)))


def test_add_error_location_prefixes_message_and_keeps_hint():
    with pytest.raises(UserError) as exception_info, add_error_location("a.csv, line 2"):
        raise UserError("invalid row", hint="set `columns`")
    assert exception_info.value.message == "a.csv, line 2: invalid row"
    assert exception_info.value.hint == "set `columns`"
