"""The custom model of examples/own_model.py: training it, and the consent that importing it requires."""

import sys

import pytest

import emojax
from emojax.errors import UserError
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.model_source import compute_source_digest
from tests.support import toy
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.slow

MODEL_NAME = "mine:MODEL"
LIBRARY_CONSENT_MESSAGE = "if you trust its code, pass `model`=mine:MODEL"
COMMAND_CONSENT_MESSAGE = "if you trust its code, pass --model=mine:MODEL"


def test_custom_model_trains_and_is_imported_only_when_named(toy_data, tmp_path, run_command_in_process, monkeypatch):
    source = (REPOSITORY_ROOT / "examples" / "own_model.py").read_text()
    assert len(source.splitlines()) < 80
    (tmp_path / "mine.py").write_text(source)
    flags = [f"--model={MODEL_NAME}", f"--data={toy_data}", "--history-size=8", *toy.FLAGS]
    process = toy.run_command_in_subprocess("train", *flags, cwd=tmp_path)
    assert "I really hate Q" in process.stdout, process.stderr
    workdir = tmp_path / "runs" / "mine.MODEL"
    final_metrics = toy.parse_json_lines((workdir / "metrics.jsonl").read_text())[-1]
    assert final_metrics["coverage"] > 0

    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=LIBRARY_CONSENT_MESSAGE):
        emojax.load(workdir)
    for command_line in (["train"], ["train", f"--config={workdir / 'settings.json'}"], ["evaluate"]):
        with pytest.raises(UserError, match=COMMAND_CONSENT_MESSAGE):
            run_command_in_process(*command_line, f"--workdir={workdir}")
    assert "mine" not in sys.modules

    reply = emojax.load(workdir, model=MODEL_NAME).respond("Do you know Ada?", "sad", style="paper")
    assert reply.text == "Sorry, I miss Ada too."

    export_directory = tmp_path / "export"
    run_command_in_process("export", f"--workdir={workdir}", f"--model={MODEL_NAME}", f"--output={export_directory}")
    exported_model = LoadedModel.load(export_directory, "float32", MODEL_NAME)
    assert exported_model.params["decoder"]["remember"]["context"].shape[1] == 8
    assert exported_model.identify_source() == compute_source_digest(MODEL_NAME)
