"""Resolving the paths in a data config."""

import os

import pytest

from emojax.data.config import DataConfig, ReadingConfig
from emojax.data.data_source import resolve_config_paths, resolve_data_source
from emojax.errors import UserError
from tests.support import toy


def test_resolve_config_paths_returns_absolute_path_that_keeps_symlink_name(tmp_path, monkeypatch):
    (tmp_path / "a.csv").symlink_to(toy.write_json_lines(tmp_path / "blob", []))
    working_directory = tmp_path / "working_directory"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    assert resolve_config_paths(DataConfig(data="../a.csv")).data == str(tmp_path.resolve() / "a.csv")


@pytest.mark.parametrize("data", ["-", "/dev/stdin", "chats.fifo"])
def test_resolve_data_source_raises_for_pipe(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("chats.fifo")
    with pytest.raises(UserError, match="is a pipe"):
        resolve_data_source(resolve_config_paths(ReadingConfig(data=data)))
