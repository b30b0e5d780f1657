"""Release checks: their syntax, their outcomes, and `evaluate --require`."""

import json
import math
import shutil

import numpy as np
import pytest

from emojax import evaluate
from emojax.cli import entry_point
from emojax.errors import UserError
from emojax.evaluation.report import EvaluationReport
from emojax.evaluation.requirements import parse_requirements
from emojax.metrics.bootstrap import Estimate

REPORT = EvaluationReport(
    system="model",
    settings={},
    signature={},
    judge={},
    scores={"dist1": Estimate(0.5, np.zeros(0)), "dist2": None, "ppl": Estimate(math.inf, np.zeros(0))},
    confusion=None,
    references={},
    references_confusion=None,
)


def check_requirements(require):
    return [requirement.is_met(REPORT) for requirement in parse_requirements(require)]


def test_is_met_applies_each_operator():
    assert check_requirements("dist1>=0.5, dist1 <= .5,dist1>4e-1,dist1<1") == [True] * 4
    assert check_requirements(["dist1>0.5,dist1<0.5", "dist1>=0.51", "dist1<=0.49"]) == [False] * 4


@pytest.mark.parametrize("metric_name", ["dist2", "disfluent", "ppl"], ids=["undefined", "not measured", "infinite"])
def test_is_met_is_false_in_both_directions_without_finite_value(metric_name):
    assert check_requirements(f"{metric_name}>=1,{metric_name}<=1") == [False, False]


@pytest.mark.parametrize("require", ["", [], "dist1", "dist1=0.5", "dist1>=nan", "dist1>=85%", "dist1>=0,5", "dist3>0"])
def test_parse_requirements_rejects_invalid_item(require):
    with pytest.raises(UserError, match="`require`"):
        parse_requirements(require)


def test_evaluate_checks_served_style_unless_style_is_given(toy_run, tmp_path, run_command_in_process):
    flags = [f"--workdir={toy_run.workdir}", f"--output={tmp_path}", "--replies=6", "--batch-size=8", "--json"]
    scores = json.loads(run_command_in_process("evaluate", *flags, "--require=empty<=0"))
    assert scores["signature"]["style"] == "best"
    assert "<profanity>" in scores["signature"]["banned"]
    assert scores["requirements"] == [{"requirement": "empty<=0", "value": 0, "met": True}]
    scores = json.loads(run_command_in_process("evaluate", *flags, "--require=empty<=0", "--style=paper"))
    assert scores["signature"]["style"] == "paper"


def test_evaluate_with_requirement_keeps_saved_scores(toy_run, tmp_path, run_command_in_process):
    workdir = shutil.copytree(toy_run.workdir, tmp_path / "run")
    scores_path = workdir / "scores.test.json"
    scores_path.write_text("the scores of the paper style")
    run_command_in_process("evaluate", f"--workdir={workdir}", "--replies=6", "--batch-size=8", "--require=empty<=0")
    assert scores_path.read_text() == "the scores of the paper style"


def test_evaluate_exits_with_status_3_when_metric_is_not_measured(toy_run, tmp_path, monkeypatch, capsys):
    replies_path = tmp_path / "replies.txt"
    replies_path.write_text("Hello.\nHi.\n")
    flags = [f"--workdir={toy_run.workdir}", "--replies=2", f"--replies-from={replies_path}", "--json"]
    monkeypatch.setattr("sys.argv", ["evaluate", *flags, "--require=disfluent<=0.1", "--require=empty<=0"])
    # These two change the state of the whole process.
    monkeypatch.setattr(entry_point, "_configure_output", lambda parser: None)
    monkeypatch.setattr(entry_point, "tune_process", lambda: None)
    with pytest.raises(SystemExit) as exit_info:
        entry_point.run_command(evaluate.build_parser(), evaluate.main)

    assert exit_info.value.code == 3
    stdout, stderr = capsys.readouterr()
    assert [outcome["met"] for outcome in json.loads(stdout)["requirements"]] == [False, True]
    assert "disfluent<=0.1 is not met; not measured: pip install" in stderr


def test_evaluate_rejects_requirement_when_it_only_writes_prompts(toy_run, tmp_path, run_command_in_process):
    flags = [f"--workdir={toy_run.workdir}", f"--write-prompts={tmp_path / 'prompts.jsonl'}", "--require=empty<=0"]
    with pytest.raises(UserError, match="--require cannot be combined with --write-prompts"):
        run_command_in_process("evaluate", *flags)
