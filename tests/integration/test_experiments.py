"""experiments/compare_models.py, on the toy corpus."""

import shutil
import subprocess
import sys

import pytest

import emojax
from tests.support import toy
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.slow

SCRIPT_PATH = REPOSITORY_ROOT / "experiments" / "compare_models.py"
EXPERIMENT_NAME = "toy"


def run_experiment(output_directory, data):
    """Compares me_vrpg with ecm on `data`, without any pretrained resource."""
    command = [sys.executable, SCRIPT_PATH, EXPERIMENT_NAME, "--models", "me_vrpg", "ecm"]
    command += [f"--runs={output_directory}", f"--pages={output_directory}"]
    command += ["--entities=", "--fluency=", "--replies=30", f"--data={data}", *toy.FLAGS]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_compare_models_writes_page_and_skips_finished_runs(toy_run, toy_data, tmp_path):
    runs_directory = tmp_path / EXPERIMENT_NAME
    shutil.copytree(toy_run.workdir, runs_directory / "me_vrpg.0")  # so that only ecm is trained
    run_experiment(tmp_path, toy_data)
    run_experiment(tmp_path, "missing")  # succeeds only if no model is trained again

    page = (tmp_path / f"{EXPERIMENT_NAME}.md").read_text()
    assert "| Best with emotion | OOVs | me_vrpg and ecm | 731 and 0 | 30 and 0 |" in page
    for title in ("Table 4", "Table 5", "Table 8", "Fig. 5", "Learning curves"):
        assert f"## {title}" in page

    results_directory = tmp_path / "results" / EXPERIMENT_NAME
    file_names = {path.name for path in results_directory.iterdir()}
    assert file_names == {"me_vrpg.0.json", "ecm.0.json", "curves.png", "attention.png"}
    result_text = (results_directory / "ecm.0.json").read_text()
    assert str(toy_data) not in result_text
    assert len(result_text) < 15_000

    # ECM's word lists are token ids that are stored as parameters, so training must not update them.
    word_ids = emojax.load(runs_directory / "ecm.0").model.params["readout"]["lists"]["words"]
    assert word_ids.any()
    assert (word_ids == word_ids.round()).all()
