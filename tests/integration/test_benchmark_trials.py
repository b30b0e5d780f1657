"""Tests the scheduler of the GPU benchmarks, with trials that need no GPU."""

import importlib
import sys
import time

import pytest

from tests.support.paths import REPOSITORY_ROOT

TIMEOUT_SECONDS = 6

HEARTBEAT_SCRIPT = """
import sys, time
with open(sys.argv[1], "ab", buffering=0) as heartbeat_file:
    while True:
        heartbeat_file.write(b".")
        time.sleep(0.01)
"""
TIMED_SCRIPT = """
import json, os, sys, time
while not os.path.getsize(sys.argv[1]):
    time.sleep(0.01)
print("an unrelated line\\nready", flush=True)
input()
initial_size = os.path.getsize(sys.argv[1])
time.sleep(0.2)
print(json.dumps({"heartbeat_count": os.path.getsize(sys.argv[1]) - initial_size}), flush=True)
"""
FAILING_SCRIPT = "raise SystemExit('no device')"


@pytest.fixture
def trials_module(monkeypatch):
    """Returns `bench.trials`, whose imports require tools/ on the Python path."""
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "tools")
    return importlib.import_module("bench.trials")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the scheduler requires Linux")
def test_run_trials_suspends_other_trials_and_reports_failures_and_timeouts(trials_module, tmp_path):
    heartbeat_path = tmp_path / "heartbeat"
    heartbeat_path.touch()
    scripts = {"endless": HEARTBEAT_SCRIPT, "timed": TIMED_SCRIPT, "failing": FAILING_SCRIPT}
    trials = [
        trials_module.Trial("sweep", "train", 1, name, [sys.executable, "-c", script, heartbeat_path], {}, memory_gib=1)
        for name, script in scripts.items()
    ]

    deadline = time.monotonic() + TIMEOUT_SECONDS
    completed_trials = trials_module.run_trials(trials, max_process_count=2, memory_gib=2, deadline=deadline)
    results = {trial.variant: result for trial, result in completed_trials}

    assert results["timed"] == {"heartbeat_count": 0}
    assert str(results["failing"]) == "exit status 1: no device"
    assert str(results["endless"]) == "deadline exceeded"
