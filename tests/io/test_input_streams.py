"""Reading pipes and standard input."""

import gc
import io
import json
import os
import threading
from pathlib import Path

import pytest

from emojax.data.readers.json_files import read_external_replies, read_prompts
from emojax.errors import UserError
from emojax.io.input_files import InputFile, read_json
from emojax.io.text_encoding import SAMPLE_SIZE
from emojax.text.lexicon import read_lexicon


def set_standard_input(monkeypatch, text):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


@pytest.fixture
def fifo_path(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def test_read_prompts_yields_every_line_of_pipe_longer_than_encoding_sample(fifo_path):
    texts = [f"{index} {'word ' * 1000}end" for index in range(1000)]
    content = "".join(json.dumps({"context": [text]}) + "\n" for text in texts).encode()
    assert len(content) > SAMPLE_SIZE
    threading.Thread(target=fifo_path.write_bytes, args=(content,), daemon=True).start()
    assert [prompt.turns[0].text for prompt in read_prompts(fifo_path)] == texts


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_read_external_replies_reads_standard_input(monkeypatch, path):
    set_standard_input(monkeypatch, '{"response": "Zoë"}\n{"response": "Yes"}\n')
    replies = [(reply.location, reply.text) for reply in read_external_replies(Path(path))]
    assert replies == [("standard input, line 1", "Zoë"), ("standard input, line 2", "Yes")]


def test_read_json_reads_standard_input(monkeypatch):
    set_standard_input(monkeypatch, '{"steps": 3}')
    assert read_json(Path("-")) == {"steps": 3}


def test_from_path_deletes_copy_of_stream_with_input_file(monkeypatch):
    set_standard_input(monkeypatch, "text")
    input_file = InputFile.from_path(Path("-"))
    copy_path = input_file.path
    assert copy_path.read_text() == "text"
    del input_file
    gc.collect()
    assert not copy_path.exists()


def test_read_lexicon_rejects_pipe(fifo_path):
    with pytest.raises(UserError, match=r"fifo is a pipe.*save it as a file"):
        read_lexicon(str(fifo_path))
