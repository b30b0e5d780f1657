"""Interpreting cells as texts, labels and lists."""

import numpy as np
import pytest

from emojax.data.readers.cell_values import parse_label, parse_list

TEXTS = ["It's [not] 1, 2", 'She said "no"', "Both ' and \"", "Two\nlines \\", "Zoë " * 30]


@pytest.mark.parametrize("cell", [str(TEXTS), str(np.array(TEXTS, dtype=object)), str(list(np.array(TEXTS)))])
def test_parse_list_inverts_python_and_numpy_printing(cell):
    assert parse_list(cell) == TEXTS


def test_parse_list_reads_nested_arrays():
    cell = str(np.array([{"ids": np.array([1, -2], dtype=np.int32), "name": None}, {}]))
    assert parse_list(cell) == [{"ids": [1, -2], "name": None}, {}]


@pytest.mark.parametrize("cell", ["[laughs]", "[sighs] Fine [leaves]", "['a'] or ['b']", "[dtype=x]", "Hi"])
def test_parse_list_returns_none_for_text(cell):
    assert parse_list(cell) is None


@pytest.mark.parametrize(
    ("value", "expected_label"),
    [("['Pell']", "Pell"), (["a", "b"], "a, b"), ("[deleted]", "[deleted]"), ("#REF!", None), (2.0, "2"), (0, "0")],
)
def test_parse_label_returns_name(value, expected_label):
    assert parse_label(value) == expected_label
