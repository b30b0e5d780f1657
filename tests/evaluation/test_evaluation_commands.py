"""The `evaluate` and `compare` commands, on the toy run."""

import contextlib
import io
import json
import math
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from emojax import evaluate
from emojax.cli.entry_point import invoke_command
from emojax.errors import UserError
from tests.support import toy

SIX_REPLY_FLAGS = ("--replies=6", "--batch-size=8")
THIRTY_REPLY_FLAGS = ("--replies=30", "--batch-size=8", "--ask=reference")
CONSTANT_REPLY = "I hate it."


class Evaluation(NamedTuple):
    """The `directory` in which `evaluate` saved its scores, and its `stdout`."""

    directory: Path
    stdout: str


def run_evaluate(workdir, *flags):
    """Returns the standard output of `evaluate`. Unlike `run_command_in_process`, module-scoped fixtures can use it."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        invoke_command(evaluate.build_parser(), evaluate.main, [f"--workdir={workdir}", *flags])
    return stdout.getvalue()


@pytest.fixture
def workdir(toy_run, tmp_path):
    """A copy of the toy run that has no scores."""
    return shutil.copytree(toy_run.workdir, tmp_path / "run")


@pytest.fixture(scope="module")
def six_reply_evaluation(toy_run, tmp_path_factory):
    workdir = shutil.copytree(toy_run.workdir, tmp_path_factory.mktemp("six_replies") / "run")
    return Evaluation(workdir, run_evaluate(workdir, *SIX_REPLY_FLAGS, "--json"))


@pytest.fixture(scope="module")
def thirty_reply_evaluation(toy_run, tmp_path_factory):
    workdir = shutil.copytree(toy_run.workdir, tmp_path_factory.mktemp("thirty_replies") / "run")
    return Evaluation(workdir, run_evaluate(workdir, *THIRTY_REPLY_FLAGS))


@pytest.fixture(scope="module")
def prompts(toy_run, tmp_path_factory):
    prompts_path = tmp_path_factory.mktemp("prompts") / "prompts.jsonl"
    run_evaluate(toy_run.workdir, *THIRTY_REPLY_FLAGS, f"--write-prompts={prompts_path}")
    return toy.parse_json_lines(prompts_path.read_text())


@pytest.fixture(scope="module")
def external_evaluation(toy_run, prompts, tmp_path_factory):
    """The evaluation of an external system that gives `CONSTANT_REPLY` to all `prompts`."""
    directory = tmp_path_factory.mktemp("external")
    records = [prompt | {"response": CONSTANT_REPLY} for prompt in prompts]
    replies_path = toy.write_json_lines(directory / "constant.jsonl", records)
    stdout = run_evaluate(toy_run.workdir, *THIRTY_REPLY_FLAGS, "--json", f"--replies-from={replies_path}")
    return Evaluation(directory / "constant.scored", stdout)


def test_evaluate_prints_expected_scores_as_json(six_reply_evaluation):
    scores = json.loads(six_reply_evaluation.stdout)
    assert math.log(scores["ppl"]) == pytest.approx(0, abs=0.05)  # the context and the emotion determine the reply
    lower_bound, upper_bound = scores["intervals"]["ppl"]
    assert lower_bound < scores["ppl"] < upper_bound
    assert scores["emotion_accuracies"] == {"anger": 1, "happy": 1, "sad": 1}
    assert scores["confusion"]["sad"] == {"anger": 0, "happy": 0, "sad": 2}
    # Each template occurs twice, with six names: 40 tokens with 15 template words, and 34 bigrams with 11 of those.
    assert scores["dist1"] == pytest.approx((15 + 6) / 40)
    assert scores["dist2"] == pytest.approx((11 + 12) / 34)
    assert scores["oovs"] == 6
    assert scores["references"]["oovs"] == 6
    assert scores["trigger_rate"] == 1
    assert scores["signature"]["examples"] == 200


def test_evaluate_reports_what_unmeasured_metric_requires(six_reply_evaluation):
    scores = json.loads(six_reply_evaluation.stdout)
    assert scores["fluency"] is None
    assert "pip install" in scores["not_measured"]["fluency"]


def test_evaluate_signature_matches_released_digests(six_reply_evaluation):
    """If one of these values changes, new scores are no longer comparable with saved ones."""
    signature = json.loads(six_reply_evaluation.stdout)["signature"]
    assert signature["cases"] == "0d9c0f8a1883"
    assert signature["vocabulary"] == "7ecbfa521b5c"
    assert signature["judge"] == "the bundled labeller 0a9df560f725"


def test_evaluate_saves_reply_text_only_outside_run_directory(six_reply_evaluation):
    workdir = six_reply_evaluation.directory
    records = toy.parse_json_lines(workdir.with_name("run.replies.test.jsonl").read_text())
    assert len(records) == 6
    for record in records:
        name = record["triggers"][0]
        assert record["response"] == toy.REPLIES[record["emotion"]].format(name.title())
        assert list(record["reference_likelihood"]) == ["tokens", "bound", "reconstruction", "kl", "unknown"]
        assert name not in (workdir / "scores.test.json").read_text().lower()


def test_evaluate_prints_text_table_with_intervals_and_hints(thirty_reply_evaluation):
    assert re.search(r"bleu +100.00 \(8\d.\d\d to 100.00\)", thirty_reply_evaluation.stdout)
    assert "not measured: run python -m emojax.evaluate --vectors" in thirty_reply_evaluation.stdout


def test_evaluate_rejects_data_that_changed_since_training(workdir, tmp_path):
    changed_path = toy.write_json_lines(tmp_path / "changed.jsonl", toy.generate_records(50, seed=0))
    settings_path = workdir / "settings.json"
    settings_path.write_text(json.dumps(json.loads(settings_path.read_text()) | {"data": str(changed_path)}))
    with pytest.raises(UserError, match=r"changed since training.*pass it as --data"):
        run_evaluate(workdir)


def test_evaluate_rejects_outputs_that_would_overwrite_files(toy_run, workdir, tmp_path):
    replies_path = toy.write_json_lines(tmp_path / "replies.test.jsonl", [])
    with pytest.raises(UserError, match=r"--write-prompts=.* already exists"):
        run_evaluate(workdir, f"--write-prompts={replies_path}")
    with pytest.raises(UserError, match=r"--output=.* would overwrite"):
        run_evaluate(workdir, f"--replies-from={replies_path}", f"--output={tmp_path}")
    with pytest.raises(UserError, match=r"--output=.* is a run directory"):
        run_evaluate(workdir, f"--replies-from={replies_path}", f"--output={workdir}")
    with pytest.raises(UserError, match=r"--output=.* is a run directory"):
        run_evaluate(toy_run.workdir, f"--output={workdir}")


def test_evaluate_balances_prompts_over_reference_emotions(prompts):
    assert sorted(prompt["emotion"] for prompt in prompts) == sorted(list(toy.REPLIES) * 10)


def test_evaluate_scores_external_replies(external_evaluation):
    scores = json.loads(external_evaluation.stdout)
    assert scores["ppl"] is None
    assert scores["dist2"] == 1 / 30
    assert scores["emotion_accuracy"] == 1 / 3


def test_evaluate_scores_text_file_like_json_lines(toy_run, external_evaluation, tmp_path):
    replies_path = tmp_path / "constant.txt"
    replies_path.write_text(f"{CONSTANT_REPLY}\r\n" * 30 + "\r\n", encoding="utf-8-sig")
    stdout = run_evaluate(toy_run.workdir, *THIRTY_REPLY_FLAGS, "--json", f"--replies-from={replies_path}")
    assert stdout == external_evaluation.stdout


@pytest.mark.parametrize(
    ("prompt_slice", "message"),
    [
        (slice(1, None), "has 29 replies for 30"),
        (slice(None, None, -1), "line 1: .*; reply to the prompts of --write-prompts in order"),
    ],
    ids=["missing", "reversed"],
)
def test_evaluate_rejects_external_replies_that_mismatch_prompts(toy_run, prompts, tmp_path, prompt_slice, message):
    records = [prompt | {"response": ""} for prompt in prompts[prompt_slice]]
    replies_path = toy.write_json_lines(tmp_path / "mismatched.jsonl", records)
    with pytest.raises(UserError, match=message):
        run_evaluate(toy_run.workdir, *THIRTY_REPLY_FLAGS, f"--replies-from={replies_path}")


def test_compare_tests_external_system_against_run(
    thirty_reply_evaluation, external_evaluation, run_command_in_process
):
    directories = [thirty_reply_evaluation.directory, external_evaluation.directory]
    run_scores, external_scores = json.loads(run_command_in_process("compare", *directories, "--format=json"))
    assert external_scores["emotion_accuracy"]["difference"] == pytest.approx(-2 / 3)
    assert external_scores["emotion_accuracy"]["p"] < 0.01
    assert "ppl" not in external_scores
    assert run_scores["dist2"]["p"] == 1


def test_compare_prints_markdown_and_latex_tables(thirty_reply_evaluation, external_evaluation, run_command_in_process):
    directories = [thirty_reply_evaluation.directory, external_evaluation.directory]
    assert "| me_vrpg | 1 | 1.0 |" in run_command_in_process("compare", *directories)
    latex = run_command_in_process("compare", *directories, "--format=latex", "--scores=emotion_accuracy")
    assert r"me\_vrpg & 1 & \textbf{1.000}" in latex


def test_compare_rejects_scores_with_different_signatures(
    six_reply_evaluation, external_evaluation, run_command_in_process
):
    with pytest.raises(UserError, match="signatures differ: replies is 6 and 30; ask is each and reference"):
        run_command_in_process("compare", six_reply_evaluation.directory, external_evaluation.directory)


def test_compare_evaluates_unscored_run_and_rejects_stale_scores(workdir, run_command_in_process):
    assert "| references |" in run_command_in_process("compare", workdir)

    scores_path = workdir / "scores.test.json"
    saved_report = json.loads(scores_path.read_text())
    saved_report["signature"]["step"] = 1
    scores_path.write_text(json.dumps(saved_report))
    with pytest.raises(UserError, match="is for step 1, but the run's current checkpoint is step"):
        run_command_in_process("compare", workdir)


def test_evaluate_replaces_saved_scores_of_same_split(toy_run, external_evaluation, tmp_path):
    output_directory = shutil.copytree(external_evaluation.directory, tmp_path / "scored")
    replies_path = toy.write_json_lines(tmp_path / "six.jsonl", [{"response": CONSTANT_REPLY}] * 6)
    run_evaluate(toy_run.workdir, *SIX_REPLY_FLAGS, f"--replies-from={replies_path}", f"--output={output_directory}")
    assert json.loads((output_directory / "scores.test.json").read_text())["signature"]["replies"] == 6
