"""Evaluation from Python, and the caveat about a judge that made the training labels, on the toy run."""

import json
import shutil

import pytest

import emojax
from emojax.errors import UnmetRequirementError, UserError
from emojax.evaluation.api import build_prompts, evaluate_run
from emojax.evaluation.report import JUDGE_CAVEAT
from tests.support import toy

OPTIONS = {"replies": 6, "batch_size": 8}
FLAGS = ("--replies=6", "--batch-size=8")
ANGRY_REPLIES = ["I hate it."] * 6


@pytest.fixture
def workdir(toy_run, tmp_path):
    """A copy of the toy run that has no scores."""
    return shutil.copytree(toy_run.workdir, tmp_path / "run")


def test_evaluate_run_matches_command_for_directory_and_responder(workdir, run_command_in_process):
    scores = evaluate_run(str(workdir), **OPTIONS)
    saved_text = (workdir / "scores.test.json").read_text()
    assert scores == json.loads(run_command_in_process("evaluate", f"--workdir={workdir}", *FLAGS, "--json"))
    assert saved_text == (workdir / "scores.test.json").read_text()
    assert scores == evaluate_run(emojax.load(workdir), **OPTIONS)
    assert scores["signature"]["style"] == "paper"
    assert scores["caveats"] == {}  # the toy corpus has its own labels


def test_evaluate_run_scores_list_like_file_and_keeps_run_unchanged(workdir, tmp_path):
    texts = [toy.REPLIES[prompt["emotion"]].format("Al") for prompt in build_prompts(workdir, **OPTIONS)]
    scores = evaluate_run(workdir, replies_from=texts, **OPTIONS)
    assert scores["emotion_accuracy"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert not (workdir / "scores.test.json").exists()

    replies_path = tmp_path / "replies.txt"
    replies_path.write_text("\n".join(texts))
    assert scores == evaluate_run(workdir, replies_from=replies_path, **OPTIONS)
    assert (tmp_path / "replies.scored" / "scores.test.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_sise": 3}, "unknown option 'beam_sise'; did you mean beam_size"),
        ({"split": "train"}, "`split` must be one of"),
        ({"replies_from": [], "replies": 6}, "0 replies for 6 prompts"),
        ({"replies_from": [{"response": "Hi."}]}, "`replies_from` must be the path of a file, or a list of strings"),
        ({"require": "accuracy>=0.5"}, "unknown metric 'accuracy'"),
    ],
)
def test_evaluate_run_rejects_invalid_option(toy_run, options, message):
    with pytest.raises(UserError, match=message):
        evaluate_run(toy_run.workdir, **options)


def test_evaluate_run_saves_scores_and_raises_when_requirement_is_not_met(toy_run, tmp_path):
    require = "emotion_accuracy>=0.5,empty<=0"
    with pytest.raises(UnmetRequirementError, match=r"^emotion_accuracy>=0.5 is not met; the value is 0.333333$"):
        evaluate_run(toy_run.workdir, replies_from=ANGRY_REPLIES, output=tmp_path, require=require, **OPTIONS)
    assert (tmp_path / "scores.test.json").exists()


def test_every_output_has_caveat_when_judge_made_training_labels(workdir, tmp_path, run_command_in_process):
    run_json = json.loads((workdir / "run.json").read_text())
    run_json["data"]["labelled_by"] = "model"
    (workdir / "run.json").write_text(json.dumps(run_json))
    replies_path = tmp_path / "angry.txt"
    replies_path.write_text("\n".join(ANGRY_REPLIES))

    scores = evaluate_run(workdir, replies_from=replies_path, **OPTIONS)
    assert scores["caveats"] == {"emotion_accuracy": JUDGE_CAVEAT}
    flags = [f"--workdir={workdir}", *FLAGS, f"--replies-from={replies_path}", "--require=emotion_accuracy>0"]
    lines = run_command_in_process("evaluate", *flags).splitlines()
    table_line, requirement_line = [line for line in lines if line.startswith("emotion_accuracy")]
    assert JUDGE_CAVEAT in table_line
    assert JUDGE_CAVEAT in requirement_line

    directories = [tmp_path / "angry.scored", shutil.copytree(tmp_path / "angry.scored", tmp_path / "copy.scored")]
    for output_format in ("markdown", "latex"):
        tables = run_command_in_process("compare", *directories, f"--format={output_format}")
        assert tables.count("Acc (judge made the training labels)") == 2
    for system in json.loads(run_command_in_process("compare", *directories, "--format=json")):
        assert system["emotion_accuracy"]["caveat"] == JUDGE_CAVEAT
