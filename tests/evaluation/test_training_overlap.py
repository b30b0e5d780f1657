"""Evaluation on data other than the run's own split."""

import dataclasses
import shutil

import pytest

from emojax.errors import UserError
from emojax.evaluation.held_out_data import EvaluationConfig, load_held_out_data
from emojax.runs.run_directory import RunDirectory
from tests.support import toy


@pytest.fixture
def run(toy_run):
    return RunDirectory.read(toy_run.workdir)


def count_examples(run, **options):
    return len(load_held_out_data(run, EvaluationConfig(**options)).examples)


@pytest.mark.parametrize("split", ["test", "all"])
def test_load_held_out_data_rejects_the_training_file(run, toy_data, split):
    with pytest.raises(UserError, match=r"no usable .* \d+ replies that the run was trained on"):
        count_examples(run, data=str(toy_data / "train.jsonl"), split=split)


def test_load_held_out_data_uses_every_new_example_for_split_all(run, tmp_path):
    trained_records = list(toy.generate_records(30, seed=0))
    shortened_records = [record | {"context": record["context"][-1:]} for record in trained_records]
    records = [*toy.generate_records(100, seed=77), *trained_records, *shortened_records]
    path = toy.write_json_lines(tmp_path / "held_out.jsonl", records)
    held_out_data = load_held_out_data(run, EvaluationConfig(data=str(path), split="all"))
    assert len(held_out_data.examples) == 100
    assert len(held_out_data.training_dialogues) == 600


def test_load_held_out_data_uses_valid_and_test_of_the_runs_data_for_split_all(run):
    assert count_examples(run, split="all") == 40 + 200


def test_load_held_out_data_recognizes_the_runs_data_after_it_has_moved(run, toy_data, tmp_path):
    moved_data = shutil.copytree(toy_data, tmp_path / "moved")
    assert count_examples(run, data=str(moved_data), split="all") == 40 + 200


def test_load_held_out_data_warns_if_the_training_data_is_missing(run, tmp_path, caplog):
    run = dataclasses.replace(run, settings=dataclasses.replace(run.settings, data=str(tmp_path / "missing")))
    path = toy.write_json_lines(tmp_path / "held_out.jsonl", toy.generate_records(10, seed=77))
    assert count_examples(run, data=str(path), split="all") == 10
    assert "cannot check whether the run was trained on these dialogues" in caplog.text
