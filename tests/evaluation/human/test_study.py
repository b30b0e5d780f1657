"""The `rate` command, on the toy run."""

import shutil

import pytest

from emojax.errors import UserError
from emojax.evaluation.api import build_prompts, evaluate_run
from emojax.evaluation.human.sheets import StudyKey
from tests.support import toy
from tests.support.files import rewrite_csv


def test_rate_command_writes_and_reads_study_without_overwriting_it(toy_run, tmp_path, run_command_in_process):
    run_directories = [toy_run.workdir, shutil.copytree(toy_run.workdir, tmp_path / "copy")]
    study_directory = tmp_path / "study"
    study_flag = f"--study={study_directory}"
    context_count = 2
    flags = [study_flag, f"--contexts={context_count}", "--raters=1", "--sheets=csv"]
    run_command_in_process("rate", *run_directories, *flags)

    rows = rewrite_csv(study_directory / "sheets" / "replies-1.csv", lambda rows: [[*row, 1, 1, 0] for row in rows])
    assert len(rows) == len(run_directories) * context_count * len(toy.REPLIES)
    for _, _, emotion, reply in rows:
        assert ("hate" in reply) == (emotion == "anger")
    assert "| 3.000 | 3.000 | 0.000 |" in run_command_in_process("rate", study_flag)

    with pytest.raises(UserError, match=r"--study=.* already exists and may contain ratings"):
        run_command_in_process("rate", *run_directories, study_flag)


def score_echo_system(workdir, output_directory, **options):
    """Scores a system that replies with the target emotion and the last turn, and returns `output_directory`."""
    texts = [f"{prompt['emotion']} echo {prompt['context'][-1]}" for prompt in build_prompts(workdir, **options)]
    evaluate_run(workdir, replies_from=texts, output=output_directory, **options)
    return output_directory


def test_rate_command_rates_run_and_scored_replies_on_same_prompts(toy_run, tmp_path, run_command_in_process):
    scored_directory = score_echo_system(toy_run.workdir, tmp_path / "echo.scored", replies=24)
    study_directory = tmp_path / "study"
    flags = [f"--study={study_directory}", "--contexts=8", "--emotions=sad,Anger", "--raters=1", "--sheets=csv"]
    run_command_in_process("rate", toy_run.workdir, scored_directory, *flags)

    sheet_directory = study_directory / "sheets"
    rows = rewrite_csv(sheet_directory / "replies-1.csv", lambda rows: [[*row, 1, 1, 0] for row in rows])
    entries = StudyKey.read(study_directory).entries
    prompts_by_system = {"me_vrpg": set(), "replies": set()}
    for item_id, conversation, emotion, reply in rows:
        (system,) = entries[item_id].systems
        prompts_by_system[system].add((conversation, emotion))
        if system == "replies":
            assert reply == f"{emotion} echo {conversation.splitlines()[-1]}"
        else:
            assert ("hate" in reply) == (emotion == "anger")
    assert prompts_by_system["me_vrpg"] == prompts_by_system["replies"]
    assert sorted(emotion for _, emotion in prompts_by_system["replies"]) == ["anger"] * 4 + ["sad"] * 4

    def prefer_echo(rows):
        return [[*row, "B" if "echo" in row[-1] else "A"] for row in rows]

    assert len(rewrite_csv(sheet_directory / "pairs-1.csv", prefer_echo)) == 8
    assert "| replies | 0.000 | 1.000 | 0.000 |" in run_command_in_process("rate", f"--study={study_directory}")


def test_rate_command_rejects_scored_replies_that_cannot_be_rated(toy_run, tmp_path, run_command_in_process):
    study_flag = f"--study={tmp_path / 'study'}"
    other_data = toy.write_json_lines(tmp_path / "test.jsonl", toy.generate_records(30, seed=9))
    other_directory = score_echo_system(toy_run.workdir, tmp_path / "other", replies=6, data=other_data)
    with pytest.raises(UserError, match="me_vrpg and replies have different test prompts"):
        run_command_in_process("rate", toy_run.workdir, other_directory, study_flag)
    with pytest.raises(UserError, match="--emotions=smug must be among anger, happy"):
        run_command_in_process("rate", other_directory, study_flag, "--emotions=smug")
    untargeted_directory = score_echo_system(toy_run.workdir, tmp_path / "untargeted", replies=6, ask="nothing")
    with pytest.raises(UserError, match="raters need each reply's target emotion"):
        run_command_in_process("rate", untargeted_directory, study_flag)
    with pytest.raises(UserError, match="is neither a run directory nor an output directory"):
        run_command_in_process("rate", tmp_path, study_flag)
