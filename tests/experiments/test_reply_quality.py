"""The steps of experiments/reply_quality.py, with grades that the tests derive from the replies' text."""

import importlib
import json
import re

import pytest
from scipy import stats

from emojax.cli.entry_point import invoke_command
from emojax.data.readers.json_files import read_prompts
from emojax.errors import UserError
from emojax.evaluation import scorer
from emojax.evaluation.judges.models import BundledJudge
from tests.support import toy
from tests.support.paths import REPOSITORY_ROOT

EMOTIONS = ["sad", "anger"] * 4
REPLIES = {
    "weak": ["so sad"] * 4 + ["sad so the"] * 4,
    "strong": ["so sad"] * 2 + ["I hate\nParis"] * 6,
}
GRADES = {"so sad": "110", "sad so the": "000", "I hate Paris": "111", "private reply": "010"}
REPLY_LINE = re.compile(r"^(\d+) (.*)$", re.MULTILINE)


@pytest.fixture
def run_step(monkeypatch, tmp_path):
    """A function that runs one step in process, in `tmp_path`."""
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "experiments")
    monkeypatch.chdir(tmp_path)
    script = importlib.import_module("reply_quality")
    return lambda step_name, *flags: invoke_command(*script.build_step(step_name), flags)


@pytest.fixture
def study(run_step, tmp_path):
    """The directory of a study of `REPLIES` in two parts, with the grades in `GRADES`."""
    items = [
        {
            "context": ["hi", f"private {index}"],
            "emotion": emotion,
            "reference": "private reply",
            "dialogue_index": index,
        }
        for index, emotion in enumerate(EMOTIONS)
    ]
    toy.write_json_lines(tmp_path / "contexts.jsonl", items)
    for name, texts in REPLIES.items():
        records = [{"response": text, "emotion": emotion} for text, emotion in zip(texts, EMOTIONS, strict=True)]
        toy.write_json_lines(tmp_path / f"{name}.jsonl", records)
    run_step("sheets", "weak=weak.jsonl", "strong=strong.jsonl", "--contexts=contexts.jsonl", "--study=a", "--parts=2")
    for path in (tmp_path / "a" / "sheets").iterdir():
        lines = [f"{reply_id} {GRADES[text]}\n" for reply_id, text in REPLY_LINE.findall(path.read_text())]
        (tmp_path / "a" / "grades" / path.name).write_text("".join(reversed(lines)) + "\n")
    return tmp_path / "a"


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def get_values(entry):
    return [summary["value"] for summary in entry["metrics"].values()]


def test_contexts_are_seeded_prompts_that_cycle_through_emotions(run_step, toy_run, tmp_path):
    for name, seed in [("first", 0), ("same", 0), ("other", 1)]:
        run_step("contexts", f"--workdir={toy_run.workdir}", "--count=6", f"--seed={seed}", f"--output={name}.jsonl")
    records = read_records(tmp_path / "first.jsonl")
    assert records == read_records(tmp_path / "same.jsonl")
    assert records != read_records(tmp_path / "other.jsonl")
    prompts = list(read_prompts(tmp_path / "first.jsonl"))
    assert [prompt.emotion for prompt in prompts] == ["anger", "happy", "sad"] * 2
    assert [[turn.text for turn in prompt.turns] for prompt in prompts] == [record["context"] for record in records]


def test_contexts_request_emotion_of_reference(run_step, toy_run, tmp_path):
    flags = [f"--workdir={toy_run.workdir}", "--ask=reference", "--emotions=sad,happy", "--output=contexts.jsonl"]
    with pytest.raises(UserError, match="--count=1000 exceeds"):
        run_step("contexts", *flags, "--count=1000")
    run_step("contexts", *flags, "--count=20")
    records = read_records(tmp_path / "contexts.jsonl")
    assert {record["emotion"] for record in records} == {"sad", "happy"}
    for record in records:
        assert re.fullmatch(toy.REPLIES[record["emotion"]].format(r"\w+"), record["reference"], re.IGNORECASE)


def test_sheets_are_blind_and_shuffled_and_list_identical_replies_once(study):
    sheets = [path.read_text() for path in sorted((study / "sheets").iterdir())]
    assert [sheet.count("B: hi\nA: private") for sheet in sheets] == [4, 4]
    for sheet in sheets:
        assert f"each of the {len(REPLY_LINE.findall(sheet))} replies" in sheet
        assert not re.search("weak|strong|references", sheet)
    text = "".join(sheets)
    assert [int(reply_id) for reply_id, _ in REPLY_LINE.findall(text)] == list(range(1, 3 * 8 - 2 + 1))
    context_indices = re.findall(r"A: private (\d)", text)
    assert context_indices != sorted(context_indices)
    first_replies = re.findall(r"Emotion: \w+\n\d+ (.*)", text)
    assert len(set(first_replies)) >= 3


@pytest.mark.parametrize(
    ("edit_records", "system", "message"),
    [
        (lambda records: records[1:], "new=new.jsonl", "has 7 replies for 8 contexts"),
        (lambda records: records[::-1], "new=new.jsonl", "line 1: the emotion is anger, expected sad"),
        (list, "references=new.jsonl", "already in use"),
        (list, "new.jsonl", "expected NAME=FILE"),
        (list, "new=new.jsonl", "--study=a already exists"),
    ],
)
def test_sheets_reject_invalid_input(run_step, study, tmp_path, edit_records, system, message):
    toy.write_json_lines(tmp_path / "new.jsonl", edit_records(read_records(tmp_path / "weak.jsonl")))
    with pytest.raises(UserError, match=message):
        run_step("sheets", system, "--contexts=contexts.jsonl", "--study=a")


def test_report_has_shares_and_paired_differences_without_corpus_text(run_step, study, tmp_path):
    run_step("report", "--study=a", "--grader=some model", "--output=result.v1")
    json_text = (tmp_path / "result.v1.json").read_text()
    markdown = (tmp_path / "result.v1.md").read_text()
    report = json.loads(json_text)
    assert {entry["system"]: get_values(entry) for entry in report["systems"]} == {
        "weak": [0.5, 0.5, 0],
        "strong": [1, 1, 0.75],
        "references": [0, 1, 0],
    }
    difference = report["differences"][0]
    assert (difference["system"], difference["baseline"]) == ("strong", "weak")
    assert get_values(difference) == [0.5, 0.5, 0.75]
    paired_test = stats.ttest_1samp([0] * 4 + [1] * 4, 0)
    assert difference["metrics"]["sensible"]["p"] == pytest.approx(paired_test.pvalue, abs=0.005)
    lower_bound, upper_bound = difference["metrics"]["sensible"]["interval"]
    assert -1 < lower_bound < paired_test.confidence_interval().low
    assert paired_test.confidence_interval().high < upper_bound <= 1
    assert "model-labelled, blind, by some model: 22 distinct replies" in markdown
    assert re.search(r"references \| 8 \| 0.000 \(0.000 to 0.5\d+\) \| 1.000 \(0.4\d+ to 1.000\)", markdown)
    assert not re.search("private|Paris", json_text + markdown)


def test_report_adds_emotion_accuracy_by_judge(run_step, study, tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "FineTunedJudge", lambda directory, precision: BundledJudge())
    run_step("report", "--study=a", "--grader=some model", "--output=result", "--judge=judge")
    strong_entry = json.loads((tmp_path / "result.json").read_text())["systems"][1]
    assert strong_entry["metrics"]["emotion_accuracy"]["value"] == (1 / 4 + 3 / 4) / 2


@pytest.mark.parametrize(
    ("last_lines", "message"),
    [
        ("", "reply 22 has no grade"),
        ("22 110\n22 110", "line 23: duplicate grade for reply 22"),
        ("22 101", "line 22: reply 22 is specific but not sensible"),
        ("22 110\n23 110", "line 23: no sheet has reply 23"),
        ("22 yes", "line 22: expected a reply number and three binary digits"),
    ],
)
def test_report_rejects_invalid_grades(run_step, study, tmp_path, last_lines, message):
    (study / "grades" / "part_2.txt").unlink()
    valid_lines = "".join(f"{reply_id} 100\n" for reply_id in range(1, 22))
    (study / "grades" / "part_1.txt").write_text(valid_lines + last_lines)
    with pytest.raises(UserError, match=message):
        run_step("report", "--study=a", "--grader=some model", "--output=result")
    assert not (tmp_path / "result.json").exists()
