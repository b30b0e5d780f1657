"""Runs that earlier releases wrote."""

import json
import shutil

import pytest

import emojax
from emojax.evaluation.held_out_data import EvaluationConfig, load_held_out_data
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.run_directory import SETTINGS_FILE, RunDirectory
from tests.support.paths import STORED_RUNS
from tests.support.runs import train_with_cached_steps


@pytest.mark.slow
@pytest.mark.parametrize("stored_run", ["format_1", "format_2"])
def test_stored_run_loads_its_test_data_resumes_and_replies(toy_data, tmp_path, stored_run):
    workdir = shutil.copytree(STORED_RUNS / stored_run, tmp_path / "run")
    settings_path = workdir / SETTINGS_FILE
    settings_path.write_text(json.dumps(json.loads(settings_path.read_text()) | {"data": str(toy_data)}))
    test_examples = load_held_out_data(RunDirectory.read(workdir), EvaluationConfig()).examples
    assert len(test_examples) == 200

    for step_count in (401, 402):  # the second call reads the files that the first wrote in the current format
        assert train_with_cached_steps(workdir, {"steps": step_count}).is_finished
    assert CheckpointStore(workdir).read_progress().step == 402
    assert emojax.load(workdir).respond("Do you know Ada?", "sad", style="paper").text == "Sorry, I miss Ada too."


@pytest.mark.parametrize("stored_run", ["format_1", "format_2", "keywords"])
def test_stored_run_keeps_reader_version_1_when_it_is_rewritten(tmp_path, stored_run):
    workdir = shutil.copytree(STORED_RUNS / stored_run, tmp_path / "run")
    run = RunDirectory.read(workdir)
    assert run.settings.reader_version == 1
    run.write()
    assert json.loads((workdir / "run.json").read_text())["emojax_format"] == 4
    assert RunDirectory.read(workdir).settings == run.settings


@pytest.mark.parametrize(("stored_run", "run_format"), [("format_1", 1), ("format_2", 2), ("format_2", 3)])
def test_earlier_format_keeps_separate_output_layers_and_plain_adam(tmp_path, stored_run, run_format):
    workdir = shutil.copytree(STORED_RUNS / stored_run, tmp_path / "run")
    run_path = workdir / "run.json"
    run_path.write_text(json.dumps(json.loads(run_path.read_text()) | {"emojax_format": run_format}))
    settings = RunDirectory.read(workdir).settings
    assert (settings.tie_embeddings, settings.weight_decay, settings.sampled_softmax) == (False, 0, None)
