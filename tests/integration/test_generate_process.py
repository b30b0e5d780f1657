"""The streams and exit statuses of `python -m emojax.generate`."""

import shutil

import pytest

from tests.support import toy

pytestmark = pytest.mark.slow


def test_generate_prints_utf8_replies_in_order_from_a_moved_run_directory(toy_run, tmp_path):
    shutil.copytree(toy_run.workdir, tmp_path / "moved")
    prompts = [
        {"context": ["Do you know Zoë?"], "emotion": "sad"},
        {"turns": [{"text": "My friend Bo has a new job.", "speaker": "A"}], "emotion": "anger"},
    ]
    toy.write_json_lines(tmp_path / "in.jsonl", prompts)
    flags = ["--workdir=moved", "--input=in.jsonl"]
    process = toy.run_command_in_subprocess("generate", *flags, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert process.stderr == ""
    assert process.returncode == 0
    assert toy.parse_json_lines(process.stdout) == [
        {"response": "Sorry, I miss Zoë too.", "emotion": "sad", "cut_off": False},
        {"response": "I really hate Bo now.", "emotion": "anger", "cut_off": False},
    ]


def test_generate_exits_with_status_2_and_one_message_for_an_invalid_line(toy_run, tmp_path):
    prompts = [{"context": ["Hi"]}, {"context": []}, {"context": ["Hi"]}]
    input_path = toy.write_json_lines(tmp_path / "in.jsonl", prompts)
    process = toy.run_command_in_subprocess("generate", f"--workdir={toy_run.workdir}", f"--input={input_path}")
    assert process.returncode == 2
    assert process.stdout == ""
    assert process.stderr == f"error: {input_path}, line 2: the context is empty\n"
