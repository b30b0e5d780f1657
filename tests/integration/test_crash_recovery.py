"""A training process that is killed, receives a signal, or finds a corrupt checkpoint."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import toy
from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import get_latest_checkpoint_step, read_metrics, start_processes, wait_for_exit, wait_until
from tests.support.runs import copy_run

pytestmark = pytest.mark.slow


@pytest.fixture
def workdir(toy_run, tmp_path):
    """A copy of the toy run, which has finished at step 300."""
    return copy_run(toy_run, tmp_path)


def test_repeatedly_killed_run_equals_an_uninterrupted_run(toy_data, toy_run):
    flags = ["--kills=3", f"--reference={toy_run.workdir}", f"--data={toy_data}", *toy.FLAGS]
    arguments = [sys.executable, "-m", "tools.check_crash_recovery", *flags]
    process = subprocess.run(arguments, capture_output=True, text=True, cwd=REPOSITORY_ROOT)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Killed") == 3
    assert "with no checkpoint saved" in process.stdout


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_train_saves_the_current_step_and_exits_on_a_signal(workdir, signal_number):
    with start_processes("train", [f"--workdir={workdir}", "--steps=100000", "--patience=9999"], 1) as (process,):
        wait_until(lambda: read_metrics(workdir)[-1]["step"] > 300, process)
        process.send_signal(signal_number)
        result = wait_for_exit(process)

    saved_step = get_latest_checkpoint_step(workdir)
    assert result.status == 128 + signal_number
    assert "Traceback" not in result.stderr
    assert f"saved step {saved_step};" in result.stderr
    assert saved_step == read_metrics(workdir)[-1]["step"]
    assert saved_step > 300


def test_train_reports_a_truncated_checkpoint_once_without_a_traceback(workdir):
    for data_path in (workdir / "checkpoints" / "300" / "params").rglob("d/*"):  # TensorStore's data files
        os.truncate(data_path, min(data_path.stat().st_size, 20_000))

    process = toy.run_command_in_subprocess("train", f"--workdir={workdir}", "--stop-after=1")
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("Falling back to the previous checkpoint") == 1
    assert "Traceback" not in process.stderr
