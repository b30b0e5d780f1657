"""Resolving the settings of new and fine-tuned runs, before anything is written."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from emojax.errors import UserError
from emojax.training import run_setup
from emojax.training.run_setup import train
from emojax.training.settings_resolution import get_default_workdir, merge_config_file
from tests.support.custom_models import EXAMPLE_SOURCE, write_module
from tests.support.paths import STORED_RUNS
from tests.support.runs import read_run_settings


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"batch_size": 0}, "`batch_size` must be at least 1"),
        ({"model": "ecm", "copy": True}, "`copy` cannot be switched for `model`=ecm"),
        (
            {"init_from": str(STORED_RUNS / "keywords"), "word_size": 8},
            "has `word_size`=12, which fine-tuning must keep",
        ),
    ],
)
def test_train_rejects_invalid_settings_without_creating_the_workdir(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", overrides)
    assert not (tmp_path / "run").exists()


def test_get_default_workdir_is_named_after_the_model():
    assert get_default_workdir({}) == Path("runs/me_vrpg")
    assert get_default_workdir({"model": "package.module:MODEL"}) == Path("runs/package.module.MODEL")


def test_get_default_workdir_is_named_after_the_model_of_init_from_but_is_never_its_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source_path = STORED_RUNS / "keywords"
    expected = Path("runs", json.loads((source_path / "settings.json").read_text())["model"])
    assert expected != get_default_workdir({})
    assert get_default_workdir({"init_from": str(source_path)}) == expected

    shutil.copytree(source_path, expected)
    with pytest.raises(UserError, match="is also the default `workdir`"):
        get_default_workdir({"init_from": str(expected)})


@pytest.fixture
def train_until(tmp_path, monkeypatch):
    """Trains in `tmp_path`, exits on reaching a function of `run_setup`, and returns the content of settings.json."""

    def train_and_exit(function_name, overrides):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(run_setup, function_name, lambda *_: sys.exit())
            train(tmp_path, overrides)
        return json.loads((tmp_path / "settings.json").read_text())

    return train_and_exit


@pytest.mark.parametrize("function_name", ["load_corpus", "_build_trainer"])
def test_run_without_a_checkpoint_restarts_with_its_saved_settings(toy_run, train_until, function_name):
    expected = read_run_settings(toy_run)
    assert train_until(function_name, expected) == expected
    assert train_until("_build_trainer", {}) == expected


def test_run_without_a_checkpoint_changes_only_the_overridden_settings(toy_run, train_until, tmp_path):
    saved_settings = train_until("_build_trainer", read_run_settings(toy_run))
    assert train_until("_build_trainer", {"batch_size": 8}) == saved_settings | {"batch_size": 8}
    with pytest.raises(UserError, match="`preset`=small, which cannot change"):
        train(tmp_path, {"preset": "paper"})


def test_train_does_not_keep_settings_that_its_setup_rejects(tmp_path):
    with pytest.raises(UserError, match=r"missing\.jsonl"):
        train(tmp_path, {"data": str(tmp_path / "missing.jsonl")})
    assert not (tmp_path / "settings.json").exists()


def test_merge_config_file_rejects_a_custom_model_unless_the_overrides_also_name_it(tmp_path, module_directory):
    write_module(module_directory / "custom.py", EXAMPLE_SOURCE)
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps({"model": "custom:MODEL", "seed": 1, "batch-size": 2}))
    with pytest.raises(UserError, match="custom:MODEL"):
        merge_config_file(config_path, {})
    assert "custom" not in sys.modules
    actual = merge_config_file(config_path, {"model": "custom:MODEL", "seed": 3})
    assert actual == {"model": "custom:MODEL", "seed": 3, "batch_size": 2}
