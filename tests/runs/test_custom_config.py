"""The settings that a custom model declares: their validation, flags, files, resumption and fine-tuning."""

import dataclasses
import json
import shutil

import pytest

from emojax import conformance, train
from emojax.cli.entry_point import invoke_command
from emojax.cli.training_parser import get_setting_flags
from emojax.errors import UserError
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.model_source import compute_source_digest
from emojax.runs.run_directory import RunDirectory
from emojax.runs.settings import resolve_new_settings
from emojax.training.settings_resolution import merge_config_file, resolve_restarted_settings, resolve_settings
from tests.support.custom_models import EXAMPLE_SOURCE, MODEL_NAME, write_module
from tests.support.paths import STORED_RUNS

MODEL = {"model": MODEL_NAME}
CONFIG_TEMPLATE = """
from __future__ import annotations
import dataclasses
from emojax.config import BaseConfig, define_field
from emojax.models.table import MODELS

@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    {}

MODEL = MODELS["me_vrpg"]._replace(config=Config)
"""


@pytest.fixture(autouse=True)
def write_model(module_directory):
    """Replaces the source of `MODEL_NAME`, which is initially that of the example."""
    write_module(module_directory / "variant.py", EXAMPLE_SOURCE)
    return lambda source: write_module(module_directory / "variant.py", source)


@pytest.fixture
def saved_run(tmp_path):
    """The JSON files of a run with a `history_size` of 8."""
    resolved = resolve_settings(MODEL | {"history_size": 8})
    run = RunDirectory.read(STORED_RUNS / "format_2")
    (tmp_path / "run").mkdir()
    dataclasses.replace(
        run, path=tmp_path / "run", settings=resolved.settings, source_digest=resolved.source_digest
    ).write()
    return RunDirectory.read(tmp_path / "run")


def parse_train_flags(*flags):
    parsed_arguments = []
    invoke_command(train.build_parser(), parsed_arguments.append, [*flags, "--model", MODEL_NAME])
    return get_setting_flags(parsed_arguments[0])


def test_every_supported_type_is_a_flag_and_survives_saving(write_model, tmp_path):
    fields = ["shift: float = 0.0", "gated: bool = True", "depth: int | None = 2", "tags: tuple[str, ...] = ()"]
    write_model(CONFIG_TEMPLATE.format("; ".join(fields)))
    settings = resolve_new_settings(parse_train_flags("--shift", "-1.5", "--no-gated", "--depth=none", "--tags=a,b"))
    assert dataclasses.astuple(settings.build_custom_config()) == (-1.5, False, None, ("a", "b"))
    (tmp_path / "settings.json").write_text(json.dumps(settings.to_json()))
    assert resolve_new_settings(merge_config_file(tmp_path / "settings.json", MODEL)) == settings


def test_help_lists_the_flags_of_the_named_model(write_model, capsys):
    write_model(CONFIG_TEMPLATE.format('rate: int = define_field(5, "the rate in %")'))
    with pytest.raises(SystemExit):
        parse_train_flags("--help")
    assert f"{MODEL_NAME}: --rate N the rate in % (default: 5)" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--history-size=0", "--history-size must be at least 1"), ("--history-sise=3", "unrecognized arguments")],
)
def test_train_names_an_invalid_custom_flag(run_command_in_process, tmp_path, flag, message):
    with pytest.raises(UserError, match=message):
        run_command_in_process("train", f"--model={MODEL_NAME}", f"--workdir={tmp_path / 'run'}", flag)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (CONFIG_TEMPLATE.format("dropout: float = 0.5"), "dropout has the name of a built-in setting"),
        (CONFIG_TEMPLATE.format("workdir: str = ''"), "conflicting option string: --workdir"),
        (CONFIG_TEMPLATE.format("K: int = 1"), "K must have a lowercase name"),
        (CONFIG_TEMPLATE.format("depth: int"), "depth requires a default"),
        (CONFIG_TEMPLATE.format("sizes: tuple[int, ...] = ()"), r"sizes has the type tuple\[int"),
        (CONFIG_TEMPLATE.format("depth: int = 1").replace("\n@", "\n#"), "decorate Config with @dataclasses"),
        (CONFIG_TEMPLATE.format("depth: int = 1").replace("(BaseConfig)", ""), "expected a subclass of"),
    ],
)
def test_invalid_config_class_is_rejected(write_model, source, message):
    write_model(source)
    with pytest.raises(UserError, match=f"the config of --model={MODEL_NAME}: .*{message}"):
        parse_train_flags()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (MODEL | {"history_sise": 8}, 'unknown setting "history_sise"; did you mean history_size'),
        (MODEL | {"history_size": "8"}, "`history_size` must be of type int"),
        ({"model": "ecm", "history_size": 8}, 'unknown setting "history_size"'),
    ],
)
def test_resolve_settings_rejects_an_invalid_custom_override(overrides, message):
    with pytest.raises(UserError, match=message):
        resolve_settings(overrides)


def test_yaml_file_sets_custom_settings_and_flags_override_it(tmp_path):
    config_path = tmp_path / "study.yml"
    config_path.write_text(f"model: {MODEL_NAME}\ncoverage-weight: 1e-3\nhistory_size: 4\nseed: 2")
    expected = MODEL | {"coverage_weight": 0.001, "history_size": 6, "seed": 2}
    assert merge_config_file(config_path, MODEL | {"history_size": 6}) == expected
    assert merge_config_file(config_path, {"model": "ecm"}) == {"model": "ecm", "seed": 2}
    with pytest.raises(UserError, match="if you trust its code"):
        merge_config_file(config_path, {})


def test_conformance_builds_the_model_with_custom_settings():
    _, params = conformance.build_tiny_model(MODEL_NAME, history_size=11)
    assert params["decoder"]["remember"]["context"].shape == (2 * conformance.SIZES["encoder"], 11)


def test_run_saves_given_and_default_values_and_is_read_without_the_model(saved_run, write_model):
    write_model("raise AssertionError('imported')")
    saved_values = json.loads((saved_run.path / "settings.json").read_text())
    assert (saved_values["history_size"], saved_values["coverage_weight"]) == (8, 0.1)
    assert RunDirectory.read(saved_run.path) == saved_run
    with pytest.raises(UserError, match="if you trust its code"):
        resolve_settings({}, saved_run)


def test_resuming_keeps_the_saved_values_and_rejects_others(saved_run):
    assert resolve_settings(MODEL, saved_run).settings == saved_run.settings
    assert resolve_settings(MODEL | {"history_size": 8}, saved_run).source_digest == saved_run.source_digest
    with pytest.raises(UserError, match=r"started with `coverage_weight`=0\.1, which cannot change"):
        resolve_settings(MODEL | {"coverage_weight": 0.2}, saved_run)


def test_changed_source_prevents_resuming_but_not_restarting(saved_run, write_model):
    write_model(EXAMPLE_SOURCE.replace("coverage_weight", "penalty_weight"))
    with pytest.raises(UserError, match=f"the source digest of .* expected {saved_run.source_digest}"):
        resolve_settings(MODEL, saved_run)
    restarted = resolve_restarted_settings(MODEL, saved_run.settings, saved_run.path)
    assert restarted.settings.custom_values == {"history_size": 8, "penalty_weight": 0.1}
    assert restarted.source_digest not in (None, saved_run.source_digest)


def test_run_of_an_earlier_release_resumes_with_the_defaults_and_no_digest(saved_run):
    settings = dataclasses.replace(saved_run.settings, custom_values={})
    resolved = resolve_settings(MODEL, dataclasses.replace(saved_run, settings=settings, source_digest=None))
    assert resolved.settings.custom_values == {"history_size": 32, "coverage_weight": 0.1}
    assert resolved.source_digest is None


def test_built_in_model_resumes_after_its_source_changed_and_records_both_digests():
    run = RunDirectory.read(STORED_RUNS / "format_2")
    expected = f"old+{compute_source_digest(run.settings.model)}"
    for saved_digest in ("old", expected):
        assert resolve_settings({}, dataclasses.replace(run, source_digest=saved_digest)).source_digest == expected


def test_loading_warns_of_a_changed_source_and_identifies_both_versions(write_model, tmp_path, caplog):
    source = CONFIG_TEMPLATE.format("depth: int = 1")
    write_model(source)
    workdir = shutil.copytree(STORED_RUNS / "format_2", tmp_path / "run")
    run = RunDirectory.read(workdir)
    trained_digest = compute_source_digest(MODEL_NAME)
    settings = dataclasses.replace(run.settings, model=MODEL_NAME, custom_values={"depth": 3})
    dataclasses.replace(run, settings=settings, source_digest=trained_digest).write()

    write_model(source.replace("= 1", "= 2"))
    model = LoadedModel.load(workdir, "float32", MODEL_NAME)
    assert f"the source of {MODEL_NAME} has changed" in caplog.text
    assert model.family.blueprint.custom_config.depth == 3
    assert model.identify_source() == f"{trained_digest}/{compute_source_digest(MODEL_NAME)}"


def test_fine_tuning_inherits_custom_settings_and_changes_only_those_that_keep_the_shapes(saved_run):
    overrides = MODEL | {"init_from": str(saved_run.path)}
    settings = resolve_settings(overrides | {"coverage_weight": 0.5}).settings
    assert settings.custom_values == {"history_size": 8, "coverage_weight": 0.5}
    with pytest.raises(UserError, match="`history_size`=9 changes the parameter shapes"):
        resolve_settings(overrides | {"history_size": 9})
