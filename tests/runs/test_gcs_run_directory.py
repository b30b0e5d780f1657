"""Run directories in a GCS bucket, accessed through gcsfs, Orbax and TensorStore."""

import contextlib
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emojax.errors import UserError
from emojax.io import gcs, locking
from emojax.io.atomic_write import write_atomically
from emojax.io.paths import parse_run_path
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.run_directory import lock_run_directory
from emojax.runs.training_progress import TrainingProgress
from tests.support.runs import assert_trees_equal, load_model, read_step_metrics, reuse_traced_steps

RUN_URL = "gs://bucket/run"
RUN_PATH = parse_run_path(RUN_URL)
LEASE_NAME = "run/.lease"
GCSFS_ATTEMPT_COUNT = 6
"""The number of times that gcsfs sends a request before it raises."""
TREE = {"kernel": np.random.default_rng(0).normal(size=4096).astype(np.float32)}


def save_checkpoints(*steps):
    with CheckpointStore(RUN_PATH, writable=True) as checkpoints:
        if checkpoints.list_steps():
            checkpoints.restore_latest(TREE, TREE)
        for step in steps:
            checkpoints.save(TrainingProgress(step=step), TREE, TREE)


def restore_latest_step():
    checkpoint = CheckpointStore(RUN_PATH, writable=True).restore_latest(TREE, TREE)
    assert_trees_equal(checkpoint.params, TREE)
    return checkpoint.progress.step


def flip_params_bit(bucket, step):
    names = bucket.list_names(f"run/checkpoints/{step}/params/")
    largest_name = max(names, key=lambda name: len(bucket.objects[name].content))
    content = bytearray(bucket.objects[largest_name].content)
    content[len(content) // 2] ^= 1
    bucket.write_object(largest_name, bytes(content))


def upload_directory(bucket, directory):
    for path in directory.rglob("*"):
        if path.is_file():
            bucket.write_object(f"run/{path.relative_to(directory).as_posix()}", path.read_bytes())


@pytest.mark.slow
def test_train_loses_nothing_to_error_responses_a_corrupt_checkpoint_or_a_second_trainer(
    toy_run, bucket, run_command_in_process, tmp_path
):
    outage_length = GCSFS_ATTEMPT_COUNT + 1
    faults = [
        bucket.add_fault(503, "GET run/run.json", outage_length),
        bucket.add_fault(429, "POST run/settings.json", outage_length),
        bucket.add_fault(429, "POST run/metrics.jsonl", outage_length),
        bucket.add_fault(503, "POST run/tensorboard/", outage_length),
        bucket.add_fault(503, "POST run/checkpoints/50/progress/metadata", outage_length),
        bucket.add_fault(503, "POST run/checkpoints/75/params/.*d/", 1),  # a request of TensorStore
        bucket.add_fault(429, "DELETE run/checkpoints/100/_CHECKPOINT_METADATA", outage_length),
        bucket.add_fault(503, "POST run/damaged/", 100),
    ]
    with reuse_traced_steps(), ThreadPoolExecutor() as executor:
        config_flag = f"--config={toy_run.workdir / 'settings.json'}"
        training = executor.submit(
            run_command_in_process, "train", f"--workdir={RUN_URL}", config_flag, "--stop-after=170"
        )
        while not (training.done() or bucket.list_names("run/metrics.jsonl")):
            time.sleep(0.01)
        faults.append(bucket.add_fault(429, f"POST {LEASE_NAME}", outage_length))
        while not training.done() and faults[-1].remaining_count:
            time.sleep(0.01)
        with pytest.raises(UserError, match="another process is training"):
            run_command_in_process("train", f"--workdir={RUN_URL}")
        training.result()

        flip_params_bit(bucket, step=170)
        assert run_command_in_process("train", f"--workdir={RUN_URL}") == toy_run.stdout

    assert [fault for fault in faults if fault.remaining_count] == []
    assert bucket.list_names("run/damaged/170/params/")
    assert CheckpointStore(RUN_PATH).list_steps() == CheckpointStore(toy_run.workdir).list_steps()
    assert read_step_metrics(RUN_PATH) == read_step_metrics(toy_run.workdir)
    assert_trees_equal(load_model(RUN_PATH).params, load_model(toy_run.workdir).params)
    assert len(bucket.list_names("run/tensorboard/")) == 2
    assert LEASE_NAME not in bucket.objects
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_evaluate_and_compare_save_scores_in_a_bucket(toy_run, bucket, run_command_in_process, tmp_path):
    upload_directory(bucket, toy_run.workdir)
    flags = (f"--workdir={RUN_URL}", "--json", "--replies=4")
    assert json.loads(run_command_in_process("evaluate", *flags))["ppl"] < 1.1
    assert "me_vrpg" in run_command_in_process("compare", RUN_URL)

    run_command_in_process("evaluate", *flags, "--write-prompts=gs://bucket/prompts.jsonl")
    run_command_in_process("evaluate", *flags, "--output=gs://bucket/scored")
    assert [name for name in bucket.list_names() if not name.startswith("run/")] == [
        "prompts.jsonl",
        "run.replies.test.jsonl",
        "scored/replies.test.jsonl",
        "scored/scores.test.json",
    ]
    assert not any(tmp_path.iterdir())


def test_export_writes_a_loadable_run_to_a_bucket(toy_run, bucket, run_command_in_process, tmp_path):
    flags = (f"--workdir={toy_run.workdir}", f"--output={RUN_URL}")
    assert run_command_in_process("export", *flags) == f"{RUN_URL}\n"
    assert not any(tmp_path.iterdir())
    assert max(bucket.objects, key=lambda name: bucket.objects[name].generation) == "run/run.json"
    assert_trees_equal(load_model(RUN_PATH).params, load_model(toy_run.workdir).params)
    with pytest.raises(UserError, match="already exists"):
        run_command_in_process("export", *flags)


def test_restore_latest_quarantines_a_corrupt_checkpoint_each_time(bucket):
    save_checkpoints(1)
    for _ in range(2):
        save_checkpoints(2)
        names = bucket.list_names("run/checkpoints/2/")
        flip_params_bit(bucket, step=2)
        assert restore_latest_step() == 1
        assert not bucket.list_names("run/checkpoints/2/")
        assert bucket.list_names("run/damaged/") == [name.replace("checkpoints", "damaged") for name in names]


@pytest.mark.parametrize(
    ("status", "name_pattern"), [(403, "params/.*d/"), (403, "progress/meta"), (503, "progress/meta")]
)
def test_restore_latest_changes_nothing_if_requests_keep_failing(bucket, monkeypatch, status, name_pattern):
    monkeypatch.setattr(gcs, "RETRY_TIMEOUT_SECONDS", 0.1)
    save_checkpoints(1, 2)
    objects = dict(bucket.objects)
    bucket.add_fault(status, f"GET run/checkpoints/2/{name_pattern}", math.inf)
    with pytest.raises(UserError, match=r"cannot read the checkpoint .* may be intact"):
        restore_latest_step()
    assert bucket.objects == objects


def test_restore_latest_retries_until_an_outage_ends(bucket):
    save_checkpoints(1, 2)
    fault = bucket.add_fault(503, "GET run/checkpoints/2/progress/meta", 5 * GCSFS_ATTEMPT_COUNT)
    assert restore_latest_step() == 2
    assert not fault.remaining_count


def test_checkpoint_store_lists_the_checkpoints_that_another_process_has_saved(bucket):
    save_checkpoints(1, 2)
    removed_objects = {name: bucket.objects.pop(name) for name in bucket.list_names("run/checkpoints/2/")}
    gcs.clear_listing_cache()
    assert CheckpointStore(RUN_PATH).list_steps() == [1]
    bucket.objects.update(removed_objects)
    assert CheckpointStore(RUN_PATH).list_steps() == [2, 1]


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_write_atomically_reports_a_lasting_error_response(bucket, monkeypatch, status):
    monkeypatch.setattr(gcs, "RETRY_TIMEOUT_SECONDS", 0.1)
    bucket.add_fault(status, "POST", math.inf)
    with pytest.raises(UserError, match=f"cannot write {RUN_URL}/file"):
        write_atomically(RUN_PATH / "file", b"content")


@pytest.mark.parametrize("has_expired_lease", [False, True])
def test_exactly_one_of_several_simultaneous_trainers_acquires_the_lock(bucket, has_expired_lease):
    if has_expired_lease:
        bucket.write_object(LEASE_NAME, b"expired")
    with contextlib.ExitStack() as locks, ThreadPoolExecutor(max_workers=4) as executor:
        attempts = [executor.submit(locks.enter_context, locking.acquire_lock(RUN_PATH)) for _ in range(4)]
        errors = [str(attempt.exception()) for attempt in attempts if attempt.exception()]
    assert errors == [f"another process is training in {RUN_URL}"] * 3
    assert not bucket.objects


def test_lock_is_acquired_if_the_response_to_its_write_is_lost(bucket):
    bucket.add_fault(503, f"POST {LEASE_NAME}", 1, is_applied=True)
    with lock_run_directory(RUN_PATH):
        locking.check_lock_not_lost(RUN_PATH)


def test_trainer_whose_lease_was_taken_saves_nothing_and_leaves_the_new_lease(bucket):
    with lock_run_directory(RUN_PATH):
        bucket.write_object(LEASE_NAME, b"successor")
        time.sleep(2 * locking.LEASE_SECONDS)
        with pytest.raises(UserError, match="has expired"):
            save_checkpoints(1)
    assert {name: stored.content for name, stored in bucket.objects.items()} == {LEASE_NAME: b"successor"}
