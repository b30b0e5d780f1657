"""Header detection, quoting and row validation of tables."""

import pytest

from emojax.errors import UserError
from emojax.io.input_files import InputFile
from emojax.io.table_reader import read_tables
from tests.support.files import read_texts_and_emotions, read_turns, write_file


def test_read_tables_skips_title_and_locates_rows_by_first_line(tmp_path):
    path = write_file(tmp_path, "a.csv", 'Title\nItem ID;Text\n1;"two\nlines"\n\n2\n')
    [table] = read_tables(InputFile.from_path(path), lambda column_names: "itemid" in column_names)
    assert table.header == ["itemid", "text"]
    assert list(table.rows) == [(f"{path}, line 3", ["1", "two\nlines"]), (f"{path}, line 6", ["2", ""])]


def test_quotation_marks_are_text_in_unquoted_tsv(tmp_path):
    path = write_file(tmp_path, "a.tsv", 'context\tresponse\n"Hi" she said\t"So\nwhat\tnow"\n')
    assert read_texts_and_emotions(path) == [
        [('"Hi" she said', None), ('"So', None)],
        [("what", None), ('now"', None)],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("context,response\nHi,Yes, please\n", "line 2: 3 cells, but the header has 2"),
        ('context,response\nHi,"Yes\nBye,No\n', "line 2: misplaced quotation mark"),
        ("context,response,Response\na,b,c\n", "two columns named response"),
    ],
    ids=["extra_cell", "unclosed_quote", "duplicate_column"],
)
def test_malformed_csv_raises_error_with_location(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"a\.csv.*{message}"):
        read_turns(write_file(tmp_path, "a.csv", content))
