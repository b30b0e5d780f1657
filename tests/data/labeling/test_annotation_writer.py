"""Writing annotated turns to files."""

import csv
import json

import openpyxl
import pytest

from emojax.data.config import ReadingConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.labeling.annotation import AnnotatedTurn, annotate_corpus
from emojax.data.labeling.annotation_writer import write_annotations
from emojax.data.readers.format_detection import CorpusShard
from emojax.errors import UserError
from tests.support import toy
from tests.support.files import read_turns

SUFFIXES = [".csv", ".xlsx", ".jsonl"]
TEXTS = ["=1+1", "I am so glad, thanks", "'-ish, I hate this", '@you I am "so" sorry, Zoë']
EXPECTED_LABELS = [None, "happy", "anger", "sad"]


@pytest.fixture(scope="module")
def annotations(tmp_path_factory):
    """The annotated turns of one dialogue, some of whose texts resemble spreadsheet formulas."""
    path = toy.write_json_lines(tmp_path_factory.mktemp("annotations") / "a.jsonl", [{"turns": TEXTS}])
    return annotate_corpus(ReadingConfig(data=str(path)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_annotations_writes_texts_and_labels_that_read_back(annotations, tmp_path, suffix):
    output_path = write_annotations(annotations, tmp_path / f"out{suffix}")
    expected_turns = [(None, text, label) for text, label in zip(TEXTS, EXPECTED_LABELS, strict=True)]
    assert read_turns(output_path) == [expected_turns]


def test_write_annotations_escapes_formulas_in_csv(annotations, tmp_path):
    output_path = write_annotations(annotations, tmp_path / "out.csv")
    rows = csv.reader(output_path.read_text("utf-8").splitlines())
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)


def test_write_annotations_writes_no_formula_cell_in_workbook(annotations, tmp_path):
    output_path = write_annotations(annotations, tmp_path / "out.xlsx")
    assert all(cell.data_type != "f" for row in openpyxl.load_workbook(output_path).active for cell in row)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_annotations_rejects_existing_file(annotations, tmp_path, suffix):
    output_path = write_annotations(annotations, tmp_path / f"out{suffix}")
    with pytest.raises(UserError, match="exists, and may hold your edits"):
        write_annotations({None: []}, output_path)


def test_write_annotations_uses_released_column_names_and_json_keys(tmp_path):
    splits = {None: [AnnotatedTurn(1, 2, "ann", "Hi", "happy", 0.5, "model")]}
    csv_lines = write_annotations(splits, tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert csv_lines == ["dialogue,turn,speaker,text,emotion,confidence,labelled_by", "1,2,ann,Hi,happy,0.5,model"]

    record = json.loads(write_annotations(splits, tmp_path / "out.jsonl").read_text())
    expected_turn = {"speaker": "ann", "text": "Hi", "emotion": "happy", "confidence": 0.5, "labelled_by": "model"}
    assert record == {"turns": [expected_turn]}


@pytest.fixture
def branch_annotations(monkeypatch):
    """The annotated turns of two branches of one conversation, whose shared reply is a target in only the first."""
    post = Turn("Post")
    reply = Turn("Reply", "joy")
    dialogues = [
        Dialogue((post, reply, Turn("First", "joy")), source_id="T-7"),
        Dialogue((post, reply._replace(is_target=False), Turn("Second", "joy")), source_id="T-7"),
    ]
    shard = CorpusShard("a", None, (), lambda _: iter(dialogues))
    monkeypatch.setattr("emojax.data.labeling.annotation.resolve_data_source", lambda _: [shard])
    return annotate_corpus(ReadingConfig())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_annotations_keeps_branches_separate_and_context_turns_unlabeled(branch_annotations, tmp_path, suffix):
    assert read_turns(write_annotations(branch_annotations, tmp_path / f"out{suffix}")) == [
        [(None, "Post", None), (None, "Reply", "joy"), (None, "First", "joy")],
        [(None, "Post", None), (None, "Reply", None), (None, "Second", "joy")],
    ]


def test_write_annotations_writes_source_ids_and_weights(branch_annotations, tmp_path):
    csv_text = write_annotations(branch_annotations, tmp_path / "out.csv").read_text("utf-8-sig")
    rows = [(row["dialogue"], row["source_id"], row["weight"]) for row in csv.DictReader(csv_text.splitlines())]
    assert rows == [("1", "T-7", "1")] * 3 + [("2", "T-7", "1"), ("2", "T-7", "0"), ("2", "T-7", "1")]

    json_lines = write_annotations(branch_annotations, tmp_path / "out.jsonl").read_text().splitlines()
    record = json.loads(json_lines[1])
    assert record["source_id"] == "T-7"
    assert record["turns"][1] == {"text": "Reply", "weight": 0}
