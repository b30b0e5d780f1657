"""Atomic creation of files and directories."""

import pytest

from emojax.errors import UserError
from emojax.io.atomic_write import create_atomically, write_atomically


def test_create_atomically_reveals_a_directory_only_when_it_is_complete(tmp_path):
    path = tmp_path / "parent" / "export"
    with create_atomically(path) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "weights").write_text("complete")
        assert not path.exists()
    assert (path / "weights").read_text() == "complete"
    assert list(path.parent.iterdir()) == [path]


def test_create_atomically_keeps_the_old_file_if_the_block_fails(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("old")
    with pytest.raises(RuntimeError), create_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_write_atomically_names_a_path_that_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"cannot write .*scores\.json"):
        write_atomically(tmp_path / "file" / "scores.json", b"{}")
