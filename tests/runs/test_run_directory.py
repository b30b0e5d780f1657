"""Locking a run directory, and its missing and invalid files."""

import json
import shutil
import sys

import pytest

import emojax
from emojax.errors import UserError
from emojax.io.atomic_write import write_atomically
from emojax.runs import run_files
from emojax.runs.run_directory import RUN_FILE, STATISTICS_FILE, VOCABULARY_FILE, RunDirectory, lock_run_directory
from emojax.training.run_setup import train
from tests.support.paths import STORED_RUNS
from tests.support.runs import read_run_settings


def test_train_rejects_a_directory_that_another_trainer_has_locked(tmp_path):
    with lock_run_directory(tmp_path), pytest.raises(UserError, match="another process"):
        train(tmp_path, {})


def test_lock_run_directory_accepts_the_files_of_a_crash_before_the_run_file_was_written(
    toy_run, tmp_path, monkeypatch
):
    def exit_at_run_file(path, content):
        if path.name == RUN_FILE:
            sys.exit()
        write_atomically(path, content)

    monkeypatch.setattr(run_files, "write_atomically", exit_at_run_file)
    with pytest.raises(SystemExit):
        train(tmp_path, read_run_settings(toy_run))
    assert (tmp_path / VOCABULARY_FILE).exists()
    with lock_run_directory(tmp_path):
        pass


def test_load_statistics_warns_only_if_the_statistics_file_is_missing(caplog):
    RunDirectory.read(STORED_RUNS / "keywords").load_statistics()
    assert not caplog.text
    fallback_statistics = RunDirectory.read(STORED_RUNS / "format_2").load_statistics()
    assert "guide.npz is missing" in caplog.text
    assert not fallback_statistics.reply_classifier.any()


@pytest.fixture
def stored_run_copy(tmp_path):
    return shutil.copytree(STORED_RUNS / "keywords", tmp_path / "run")


@pytest.mark.parametrize("kept_fraction", [0, 0.001, 0.5, 0.99])
def test_load_statistics_reports_a_truncated_file(stored_run_copy, kept_fraction):
    statistics_path = stored_run_copy / STATISTICS_FILE
    content = statistics_path.read_bytes()
    statistics_path.write_bytes(content[: int(len(content) * kept_fraction)])
    with pytest.raises(UserError, match=r"guide.npz is corrupt .* delete it"):
        RunDirectory.read(stored_run_copy).load_statistics()


@pytest.mark.parametrize(
    ("file_name", "edit_content", "message"),
    [
        (VOCABULARY_FILE, lambda content: content["words"], "vocabulary.json is corrupt"),
        (VOCABULARY_FILE, lambda content: {"words": content["words"]}, "'emotion_words' is missing"),
        (VOCABULARY_FILE, lambda content: content | {"emotion_words": "4"}, "must be an integer"),
        (VOCABULARY_FILE, lambda content: content | {"words": [*content["words"][:-1], 7]}, "must be a string"),
        (VOCABULARY_FILE, lambda content: content | {"words": content["words"][1:]}, "must begin with <pad>"),
        (VOCABULARY_FILE, lambda content: content | {"words": content["words"][:-1]}, "vocabulary.json .* edited"),
        (VOCABULARY_FILE, lambda content: content | {"words": [*content["words"], "x"]}, "vocabulary.json .* edited"),
        (VOCABULARY_FILE, lambda content: content | {"dictionaries": {}}, "vocabulary.json is corrupt"),
        (VOCABULARY_FILE, lambda content: content | {"sentencepiece": "AAAA", "whole": []}, "json is corrupt"),
        (RUN_FILE, lambda content: content | {"data": {}}, "run.json is corrupt"),
        (RUN_FILE, lambda content: content | {"schedule": None}, "run.json is corrupt"),
    ],
)
def test_load_reports_an_edited_file(stored_run_copy, file_name, edit_content, message):
    path = stored_run_copy / file_name
    path.write_text(json.dumps(edit_content(json.loads(path.read_text()))))
    with pytest.raises(UserError, match=message):
        emojax.load(stored_run_copy)
