"""The output, the files and the flag errors of `python -m emojax.train`."""

import re
import shutil

import jax
import jax.numpy as jnp
import pytest

from emojax.errors import UserError
from emojax.training.loop import Trainer
from tests.support import toy
from tests.support.runs import load_model

FIRST_VARIATIONAL_STEP = 241
FIRST_FULL_KL_STEP = 270


@pytest.fixture
def run_copy(toy_run, tmp_path):
    return shutil.copytree(toy_run.workdir, tmp_path / "run")


@pytest.fixture
def metric_records(toy_run):
    return toy.parse_json_lines((toy_run.workdir / "metrics.jsonl").read_text())


def test_train_prints_one_context_with_a_reply_in_every_emotion(toy_run):
    lines = [line.strip() for line in toy_run.stdout.splitlines()]
    context_lines = lines[: -len(toy.REPLIES)]
    reply_lines = lines[-len(toy.REPLIES) :]
    (name,) = re.findall(r"Q\w+", " ".join(context_lines))
    assert reply_lines == [f"{emotion}: {reply.format(name)}" for emotion, reply in toy.REPLIES.items()]
    assert all(line.startswith("> ") for line in context_lines)
    assert "of the training text is unknown words" in toy_run.stderr


def test_train_writes_metrics_to_json_lines_and_tensorboard(toy_run, metric_records):
    assert metric_records[-1]["step"] == 300
    assert metric_records[-1]["loss"] < metric_records[0]["loss"] / 5
    assert all(record["tokens_per_second"] > 0 for record in metric_records)
    assert all((record["kl"] > 0) == (record["step"] >= FIRST_VARIATIONAL_STEP) for record in metric_records)
    (event_file,) = toy_run.workdir.glob("tensorboard/events.*")
    assert b"valid_loss" in event_file.read_bytes()


def test_train_keeps_only_the_latest_two_checkpoints_and_the_best(toy_run, metric_records):
    candidates = [
        record for record in metric_records if "valid_loss" in record and record["step"] >= FIRST_FULL_KL_STEP
    ]
    best_step = min(candidates, key=lambda record: record["valid_loss"])["step"]
    saved_steps = {int(path.name) for path in (toy_run.workdir / "checkpoints").iterdir()}
    assert saved_steps - {best_step} == {275, 300} - {best_step}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=gpt"], "--model must be one of seq2seq"),
        (["--model=ecm", "--copy"], "--copy cannot be switched for --model=ecm"),
        (["--model=nowhere.net:MODEL"], "No module named .nowhere."),
        (["--model=json:loads"], "json has no emojax.models.table.Model called loads"),
        (["--batch-size=0"], "--batch-size must be at least 1"),
        (["--dropout=nan"], "--dropout must be from 0"),
        (["--steps=many"], "--steps: invalid int"),
        (["--stepz=3"], "--stepz"),
        (["--stop-after=0"], "--stop-after must be at least 1"),
        (["--steps=10", "--pretrain-steps=10"], "--pretrain-steps=10 must be less than the run's 10 steps"),
        (["--data=missing.jsonl"], "--data=missing.jsonl is not a file"),
        (["--lexicon=missing.txt"], "cannot read missing.txt"),
        (["--encoding=rot13"], "--encoding=rot13 is not an encoding"),
        (["--label-map=joy"], "--label-map requires comma-separated pairs"),
        (["--config=missing.json"], "cannot read missing.json"),
    ],
)
def test_train_names_the_invalid_flag(toy_data, tmp_path, run_command_in_process, flags, message):
    with pytest.raises(UserError, match=message):
        run_command_in_process("train", f"--data={toy_data}", f"--workdir={tmp_path}", *flags)


def test_train_leaves_a_finished_run_unchanged_and_rejects_other_settings(
    toy_run, run_copy, tmp_path, run_command_in_process
):
    original_metrics = (run_copy / "metrics.jsonl").read_text()
    output = run_command_in_process("train", f"--workdir={run_copy}", f"--config={run_copy / 'settings.json'}")
    assert output == toy_run.stdout

    other_data = toy.write_json_lines(tmp_path / "other.jsonl", toy.generate_records(50, seed=7))
    expected_messages = {
        "--batch-size=8": "with --batch-size=16",
        "--steps=200": "planned for 300",
        f"--data={other_data}": "the fingerprint of --data is [0-9a-f]{8}, expected",
    }
    for flag, message in expected_messages.items():
        with pytest.raises(UserError, match=message):
            run_command_in_process("train", f"--workdir={run_copy}", flag)
    assert (run_copy / "metrics.jsonl").read_text() == original_metrics


def test_train_rejects_a_directory_whose_file_it_would_overwrite(toy_data, tmp_path, run_command_in_process):
    (tmp_path / "settings.json").write_text("user content")
    with pytest.raises(UserError, match=r"contains settings\.json"):
        run_command_in_process("train", f"--data={toy_data}", f"--workdir={tmp_path}")
    assert (tmp_path / "settings.json").read_text() == "user content"


def test_dry_run_predicts_the_trained_run_and_creates_no_directory(
    toy_run, toy_data, metric_records, tmp_path, run_command_in_process
):
    flags = [f"--data={toy_data}", f"--workdir={tmp_path / 'run'}", *toy.FLAGS]
    summary_text, table_text = run_command_in_process("train", "--dry-run", *flags).split("\n\n")
    assert not list(tmp_path.iterdir())

    summary = dict(re.findall(r"(.+): +(.+)", summary_text))
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(load_model(toy_run.workdir).params))
    assert summary["Parameters"] == f"{parameter_count:,}"
    assert f"Parameters: {parameter_count:,}\n" in toy_run.stderr
    assert summary["Steps"] == "300 (240 pretraining, 60 variational)"
    assert summary["Reply tokens"] == f"{metric_records[-1]['tokens']:,}"

    rows = [line.split() for line in table_text.splitlines()[1:]]
    # The longest context has 15 tokens and 2 turn separators, and the longest reply has 7 tokens and EOS.
    assert [row[:5] for row in rows] == [
        [phase, step_type, "16", "17", "8"]
        for phase in ("pretraining", "variational")
        for step_type in ("training", "validation")
    ]
    mebibytes = max(float(row[5]) for row in rows)
    assert summary["Device memory"].startswith(f"{mebibytes} MiB")
    assert mebibytes * 2**20 > 3 * 4 * parameter_count  # float32 parameters, and the two moments of Adam


def test_train_names_accumulate_when_the_device_is_out_of_memory(run_copy, run_command_in_process, monkeypatch):
    monkeypatch.setattr(Trainer, "_prepare_phase", lambda *_: jnp.zeros(2**48).block_until_ready())
    with pytest.raises(UserError, match=r"out of memory.*--accumulate=2"):
        run_command_in_process("train", f"--workdir={run_copy}", "--steps=400")


def test_train_profile_writes_a_trace_of_the_training_step(run_copy, run_command_in_process):
    run_command_in_process("train", f"--workdir={run_copy}", "--steps=400", "--stop-after=3", "--profile")
    (trace_file,) = (run_copy / "tensorboard" / "plugins" / "profile").glob("*/*.xplane.pb")
    assert b"jit_step" in trace_file.read_bytes()
