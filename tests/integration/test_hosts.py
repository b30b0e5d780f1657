"""Data parallelism, with simulated CPU devices and with hosts that are processes connected over loopback."""

import functools
import json
import os
import re
import signal
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

from emojax.runs.settings import read_settings
from tests.support import toy
from tests.support.processes import (
    HOST_FAILURE_TIMEOUT_SECONDS,
    get_latest_checkpoint_step,
    read_metrics,
    start_processes,
    wait_for_exit,
    wait_until,
)
from tests.support.runs import load_model, read_run_settings, read_step_metrics, train_with_cached_steps

pytestmark = pytest.mark.slow

STEP_COUNT = 24
STARTUP_FAILURE_TIMEOUT_SECONDS = 60
COLLECTIVE_PATTERN = re.compile(r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(-start)?\(")


class MultiDeviceRun(NamedTuple):
    """A paused run, with the output of the two processes that trained it."""

    workdir: Path
    eight_device_stderr: str
    two_device_stderr: str
    two_device_programs: list[str]  # the optimized HLO of its steps


def make_cpu_environment(device_count):
    return {"JAX_NUM_CPU_DEVICES": str(device_count), "JAX_PLATFORMS": "cpu"}


def start_two_hosts(command, *flags):
    return start_processes(command, flags, 2, **make_cpu_environment(device_count=2))


def run_on_two_hosts(command, *flags):
    """Runs a command on two hosts with two devices each, and returns the primary host's `ProcessResult`."""
    with start_two_hosts(command, *flags) as processes:
        primary, secondary = map(wait_for_exit, processes)
    assert primary.status == 0, primary.stderr
    assert secondary.status == 0, secondary.stderr
    assert secondary.stdout == ""
    return primary


def assert_metrics_close(actual_workdir, expected_workdir):
    actual = read_step_metrics(actual_workdir)
    assert list(actual) == list(range(1, STEP_COUNT + 1))
    for step, expected_record in read_step_metrics(expected_workdir).items():
        assert actual[step] == pytest.approx(expected_record, rel=1e-4)


@pytest.fixture(scope="module")
def config_path(toy_run, tmp_path_factory):
    """A settings file. Each epoch ends with a batch of 10 examples of 30, which gives some devices only padding."""
    data_directory = tmp_path_factory.mktemp("data")
    for split, record_count in {"train": 310, "valid": 7, "test": 5}.items():
        toy.write_json_lines(data_directory / f"{split}.jsonl", toy.generate_records(record_count, seed=record_count))
    overrides = {
        "data": str(data_directory),
        "steps": STEP_COUNT,
        "pretrain_steps": 0,
        "batch_size": 30,
        "learning_rate": 0.002,
        "precision": "float32",
        "log_every": 1,
        "valid_every": 8,
    }
    path = data_directory.with_suffix(".json")
    path.write_text(json.dumps(read_run_settings(toy_run) | overrides))
    return path


@pytest.fixture(scope="module")
def single_device_workdir(config_path, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("single_device")
    train_with_cached_steps(workdir, read_settings(config_path))
    return workdir


@pytest.fixture(scope="module")
def multi_device_run(config_path, tmp_path_factory):
    """Trains 20 steps on eight devices, and then 2 steps on two devices with gradient accumulation."""
    workdir = tmp_path_factory.mktemp("multi_device")
    dump_directory = tmp_path_factory.mktemp("hlo")
    run_train = functools.partial(
        toy.run_command_in_subprocess, "train", f"--config={config_path}", f"--workdir={workdir}"
    )
    eight_device_process = run_train("--stop-after=20", **make_cpu_environment(device_count=8))
    assert eight_device_process.returncode == 0, eight_device_process.stderr

    two_device_process = run_train(
        "--stop-after=2",
        "--accumulate=2",
        XLA_FLAGS=f"{os.environ['XLA_FLAGS']} --xla_dump_to={dump_directory} --xla_dump_hlo_module_re=jit_step",
        JAX_ENABLE_COMPILATION_CACHE="0",  # XLA dumps nothing for a cached executable
        **make_cpu_environment(device_count=2),
    )
    assert two_device_process.returncode == 0, two_device_process.stderr
    programs = [path.read_text() for path in dump_directory.glob("*cpu_after_optimizations.txt")]
    return MultiDeviceRun(workdir, eight_device_process.stderr, two_device_process.stderr, programs)


def test_run_resumed_on_eight_two_and_one_devices_matches_a_single_device_run(multi_device_run, single_device_workdir):
    assert "8 cpu" in multi_device_run.eight_device_stderr
    assert "2 cpu" in multi_device_run.two_device_stderr

    train_with_cached_steps(multi_device_run.workdir, {"accumulate": 1})
    assert_metrics_close(multi_device_run.workdir, single_device_workdir)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-3),
        load_model(multi_device_run.workdir).params,
        load_model(single_device_workdir).params,
    )


def test_compiled_steps_have_no_collective_inside_a_loop(multi_device_run):
    assert len(multi_device_run.two_device_programs) == 2  # the training and the validation step
    for program in multi_device_run.two_device_programs:
        called_computations, entry_computation = program.split("\nENTRY ")
        assert " while(" in entry_computation
        assert COLLECTIVE_PATTERN.search(entry_computation)
        assert not COLLECTIVE_PATTERN.search(called_computations)


def test_gradient_accumulation_changes_metrics_only_by_rounding(config_path, single_device_workdir, tmp_path):
    train_with_cached_steps(tmp_path, read_settings(config_path) | {"accumulate": 4})
    assert_metrics_close(tmp_path, single_device_workdir)


def test_train_on_two_hosts_matches_one_host(config_path, single_device_workdir, tmp_path):
    result = run_on_two_hosts("train", f"--config={config_path}", f"--workdir={tmp_path}")
    assert "4 cpu, on 2 hosts" in result.stderr
    assert_metrics_close(tmp_path, single_device_workdir)


def test_evaluate_on_two_hosts_matches_one_host(single_device_workdir, run_command_in_process):
    flags = (f"--workdir={single_device_workdir}", "--json", "--samples=2")
    actual = json.loads(run_on_two_hosts("evaluate", *flags).stdout)
    expected = json.loads(run_command_in_process("evaluate", *flags))
    assert actual["signature"] == expected["signature"]
    assert actual["signature"]["examples"] == 5  # not a multiple of the four devices
    for metric in ("ppl", "kl", "dist2", "length"):
        assert actual[metric] == pytest.approx(expected[metric], rel=1e-5)


def test_generate_on_two_hosts_matches_one_host(single_device_workdir, tmp_path, run_command_in_process):
    input_path = toy.write_json_lines(tmp_path / "prompts.jsonl", toy.generate_records(3, seed=0))
    flags = (f"--workdir={single_device_workdir}", f"--input={input_path}")
    assert run_on_two_hosts("generate", *flags).stdout == run_command_in_process("generate", *flags)


def test_sigterm_to_one_host_saves_and_stops_both_and_sigkill_fails_the_other(config_path, tmp_path):
    flags = [f"--config={config_path}", f"--workdir={tmp_path}", "--steps=100000", "--valid-every=100000"]

    def signal_secondary_host(signal_number, after_step):
        with start_two_hosts("train", *flags) as (primary_process, secondary_process):
            wait_until(lambda: len(read_metrics(tmp_path)) >= after_step, primary_process)
            secondary_process.send_signal(signal_number)
            primary_result = wait_for_exit(primary_process, HOST_FAILURE_TIMEOUT_SECONDS)
            return primary_result, wait_for_exit(secondary_process, HOST_FAILURE_TIMEOUT_SECONDS)

    primary, secondary = signal_secondary_host(signal.SIGTERM, after_step=5)
    saved_step = get_latest_checkpoint_step(tmp_path)
    assert primary.status == 128 + signal.SIGTERM
    assert secondary.status == 128 + signal.SIGTERM
    assert saved_step == read_metrics(tmp_path)[-1]["step"]
    assert saved_step >= 5

    primary, _ = signal_secondary_host(signal.SIGKILL, after_step=saved_step + 5)
    assert primary.status != 0
    assert f"after step {saved_step:,} of" in primary.stderr


def test_primary_host_times_out_if_the_other_dies_before_connecting(tmp_path):
    with start_two_hosts("train", f"--workdir={tmp_path}", "--join-seconds=2") as (primary_process, secondary_process):
        secondary_process.kill()
        primary = wait_for_exit(primary_process, STARTUP_FAILURE_TIMEOUT_SECONDS)
    assert primary.status != 0
    assert "--join-seconds=2" in primary.stderr


def test_user_error_on_the_primary_host_stops_both_hosts(tmp_path):
    with start_two_hosts("train", "--data=missing.jsonl", f"--workdir={tmp_path}") as processes:
        primary, secondary = (wait_for_exit(process, STARTUP_FAILURE_TIMEOUT_SECONDS) for process in processes)
    assert primary.status == 2
    assert "missing.jsonl" in primary.stderr
    assert secondary.status == 2
    assert "the primary host has stopped" in secondary.stderr
