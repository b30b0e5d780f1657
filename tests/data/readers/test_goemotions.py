"""The download of GoEmotions, from a server on loopback."""

import functools
import hashlib
import http.server
import json
import threading

import pytest

from emojax import judge
from emojax.data.readers import goemotions
from emojax.errors import UserError

CONTENT = b"I hate it\t2\ta\nI miss her\t25\tb\nIt is noon\t27\tc\n"
"""In the official emotions.txt, these ids are anger, sadness and neutral."""
EXPECTED_TEXTS = [["I hate it", "anger"], ["I miss her", "sad"], ["It is noon", "other"]]


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """The directory from which GoEmotions is downloaded, into an empty cache."""
    directory = tmp_path / "served"
    directory.mkdir()
    for file_name in goemotions.CHECKSUMS_BY_FILE_NAME:
        (directory / file_name).write_bytes(CONTENT)
        monkeypatch.setitem(goemotions.CHECKSUMS_BY_FILE_NAME, file_name, hashlib.sha256(CONTENT).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        monkeypatch.setattr(goemotions, "DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("EMOJAX_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


def test_judge_command_downloads_goemotions_once(served_directory, tmp_path, monkeypatch, run_command_in_process):
    monkeypatch.setattr(judge, "train_judge", lambda texts_by_split, config, output_directory: texts_by_split)
    expected = {"train": EXPECTED_TEXTS, "test": EXPECTED_TEXTS}
    assert json.loads(run_command_in_process("judge", f"--output={tmp_path / 'judge'}")) == expected
    (served_directory / "train.tsv").unlink()
    assert json.loads(run_command_in_process("judge", f"--output={tmp_path / 'judge'}")) == expected


def test_download_goemotions_caches_no_file_that_is_altered_or_missing(served_directory):
    (served_directory / "test.tsv").write_bytes(CONTENT[1:])
    with pytest.raises(UserError, match=r"test\.tsv is not the official file"):
        goemotions.download_goemotions()
    (served_directory / "test.tsv").unlink()
    with pytest.raises(UserError, match=r"cannot download .*test\.tsv: HTTP Error 404"):
        goemotions.download_goemotions()
