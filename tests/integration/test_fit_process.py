"""`emojax.fit` in a new process, whose settings no other test has changed."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import read_metrics
from tests.support.runs import copy_run

pytestmark = pytest.mark.slow


def test_fit_in_a_running_event_loop_changes_no_process_wide_setting(toy_run, tmp_path):
    workdir = copy_run(toy_run, tmp_path)
    arguments = [sys.executable, "-m", "tests.support.fit_scenario", workdir]
    process = subprocess.run(arguments, capture_output=True, text=True, cwd=REPOSITORY_ROOT)
    assert process.returncode == 0, process.stderr
    before, after = json.loads(process.stdout)
    assert after == before
    assert read_metrics(workdir)[-1]["step"] == 301
