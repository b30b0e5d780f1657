"""Resolves a user's overrides into the settings of a new, fine-tuned or resumed run, without writing anything."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from emojax.config import normalize_field_value, validate_setting_name
from emojax.errors import UserError
from emojax.io.input_files import add_error_location
from emojax.io.paths import is_gcs_path, parse_run_path, resolve_parent_directory, resolve_run_path
from emojax.models.config import NetworkConfig
from emojax.models.table import check_model_import_allowed, is_custom_model, validate_model_name
from emojax.runs.model_source import RESUMED_DIGEST_SEPARATOR, compute_source_digest, has_source_changed
from emojax.runs.run_directory import RunDirectory
from emojax.runs.settings import (
    Settings,
    TrainingConfig,
    format_settings,
    get_setting_fields,
    merge_overrides,
    resolve_new_settings,
    resolve_resumed_settings,
)
from emojax.runs.settings_files import read_config_file
from emojax.text.backbone.files import fetch_backbone
from emojax.training.warm_start import validate_param_shapes

log = logging.getLogger(__name__)

DEFAULT_RUNS_DIRECTORY = Path("runs")

_DEFAULT_SELECTING_SETTINGS = ("model", "preset", "init_from", "backbone")
"""The settings that select the defaults of the others, which saved settings would override."""
_TRAINING_ONLY_NETWORK_SETTINGS = ("dropout", "sampled_softmax", "init_std")
_INHERITED_SETTINGS = (
    "model",
    "tokenizer",
    "backbone",
    *(name for name in NetworkConfig.__dataclass_fields__ if name not in _TRAINING_ONLY_NETWORK_SETTINGS),
)
"""The settings that determine the shapes and the meaning of the parameters, which fine-tuning cannot change."""
_FINE_TUNING_DEFAULTS = {"pretrain_steps": 0, "anneal_share": 0.0}
"""The latent variables of the source run are already trained, so they are used at KL weight 1 from the first step."""


class ResolvedSettings(NamedTuple):
    """The result of `resolve_settings`.

    Attributes:
        settings: All settings. The user has allowed the import of `settings.model`.
        resumed_run: The saved run that is being resumed, or None for a new run.
        is_word_size_explicit: Whether the user or `init_from` set `word_size`, so that `vectors` must not change it.
        source_digest: The digest of the model's source, for the run to record.
    """

    settings: Settings
    resumed_run: RunDirectory | None
    is_word_size_explicit: bool
    source_digest: str | None


def merge_config_file(config_path: Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings in the YAML or JSON file `config_path`, if there is one, with `overrides` taking priority.

    Raises:
        UserError: If the file is invalid, or only the file names a custom model, whose import would run its code.
    """
    if config_path is None:
        return dict(overrides)
    model_name = TrainingConfig(model=overrides.get("model", Settings.model)).model
    fields = get_setting_fields(model_name)
    file_settings = read_config_file(config_path, fields)
    file_model_name = str(file_settings.get("model", model_name))
    with add_error_location(config_path):
        validate_model_name(file_model_name)
    if "model" not in overrides:
        check_model_import_allowed(file_model_name, None, config_path)
    elif is_custom_model(file_model_name) and file_model_name != model_name:
        file_settings = _drop_unknown_settings(file_settings, model_name)
    with add_error_location(config_path):
        for name, value in file_settings.items():
            validate_setting_name(name, fields)
            normalize_field_value(fields[name], value)
    return merge_overrides(file_settings, overrides)


def get_default_workdir(overrides: Mapping[str, Any]) -> Path:
    """Returns runs/MODEL, for the model that `overrides` name, or that of `init_from`, or else the default model.

    Raises:
        UserError: If that is the directory of `init_from`.
    """
    source_path = parse_run_path(overrides["init_from"]) if overrides.get("init_from") else None
    default_model = RunDirectory.read(source_path).settings.model if source_path else Settings.model
    workdir = DEFAULT_RUNS_DIRECTORY / overrides.get("model", default_model).replace(":", ".")
    if source_path and resolve_run_path(source_path) == resolve_run_path(workdir):
        raise UserError(f"`init_from`={source_path} is also the default `workdir`; set `workdir` to another directory")
    return workdir


def resolve_settings(overrides: Mapping[str, Any], resumed_run: RunDirectory | None = None) -> ResolvedSettings:
    """Resolves and validates the settings of one training invocation.

    The defaults are the saved settings of `resumed_run`, if there is one. Otherwise they are those of the preset and
    the model, and those inherited from the run that `init_from` names.

    Args:
        overrides: The settings that the user has set, by name, including those that a custom model declares.
        resumed_run: The run to resume, or None for a new run.

    Returns:
        The settings, with what the rest of the setup needs to know about their origin.

    Raises:
        UserError: If a name is unknown, a value is invalid or conflicts with the resumed or the fine-tuned run, or the
            source of the resumed run's custom model has changed.
    """
    overrides = _resolve_immutable_paths(overrides)
    if resumed_run is None:
        return _resolve_new_run(overrides)
    if resumed_run.exported:
        raise UserError(
            f"{resumed_run.path} is an export, which has no optimizer state;"
            " fine-tune it with `init_from` and another `workdir`"
        )
    check_model_import_allowed(resumed_run.settings.model, overrides.get("model"), resumed_run.path)
    source_digest = _resolve_resumed_digest(resumed_run)
    settings = resolve_resumed_settings(resumed_run.settings, overrides)
    return ResolvedSettings(settings, resumed_run, "word_size" in overrides, source_digest)


def resolve_restarted_settings(
    overrides: Mapping[str, Any], saved_settings: Settings, workdir: Path
) -> ResolvedSettings:
    """Resolves the settings of a run that was stopped before its first checkpoint.

    No training is lost by a change, so `overrides` may change more settings than when a run resumes.

    Args:
        overrides: The settings that the user has set, by name.
        saved_settings: The values of all other fields.
        workdir: The run directory, for messages.

    Returns:
        The settings, as those of a new run.

    Raises:
        UserError: If a value is invalid, or changes the model, the preset, `init_from` or `backbone`.
    """
    overrides = _resolve_immutable_paths(overrides)
    saved_values = saved_settings.to_json()
    changed_names = [
        name for name in _DEFAULT_SELECTING_SETTINGS if overrides.get(name, saved_values[name]) != saved_values[name]
    ]
    if changed_names:
        raise UserError(
            f"{workdir} was started with {format_settings(saved_settings, changed_names)}, which cannot change;"
            " delete that directory, which has no checkpoint, or choose another `workdir`"
        )
    check_model_import_allowed(saved_settings.model, overrides.get("model"), workdir)
    log.info("%s has no checkpoint yet, so it restarts with its saved settings as the defaults", workdir)
    resolved = resolve_settings(merge_overrides(_drop_unknown_settings(saved_values, saved_settings.model), overrides))
    return resolved._replace(is_word_size_explicit="word_size" in overrides or bool(saved_settings.init_from))


def _resolve_new_run(overrides: Mapping[str, Any]) -> ResolvedSettings:
    source_run = RunDirectory.read(parse_run_path(overrides["init_from"])) if overrides.get("init_from") else None
    if source_run:
        overrides = _inherit_settings(source_run, overrides)
    settings = resolve_new_settings(overrides)
    if source_run:
        validate_param_shapes(source_run, settings)
    elif settings.backbone:
        fetch_backbone(settings.backbone)
    source_digest = compute_source_digest(settings.model)
    if source_digest is None and is_custom_model(settings.model):
        raise UserError(
            f"`model`={settings.model} has no source file, so its runs could not be identified or loaded later;"
            " define it in a .py file, which a notebook cell can write with %%writefile"
        )
    return ResolvedSettings(settings, None, "word_size" in overrides, source_digest)


def _resolve_resumed_digest(run: RunDirectory) -> str | None:
    """Returns the source digest that `run` records from now on. A run that has none keeps none."""
    model_name = run.settings.model
    current_digest = compute_source_digest(model_name)
    if not has_source_changed(run.source_digest, current_digest):
        return run.source_digest
    if is_custom_model(model_name):
        raise UserError(
            f"cannot resume {run.path}: the source digest of `model`={model_name} is {current_digest}, expected"
            f" {run.source_digest}. Restore the model's code and constants, or start a new run with another `workdir`,"
            f" where `init_from`={run.path} keeps the parameters"
        )
    # An upgrade of emojax must not prevent resuming.
    return f"{run.source_digest}{RESUMED_DIGEST_SEPARATOR}{current_digest}"


def _resolve_immutable_paths(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Makes `vectors` and `init_from` absolute, as they are saved, so that they compare equal when a run resumes."""
    resolved_overrides = dict(overrides)
    for name in ("vectors", "init_from"):
        path = overrides.get(name)
        if path and not is_gcs_path(path):
            resolved_overrides[name] = resolve_parent_directory(path)
    return resolved_overrides


def _inherit_settings(source_run: RunDirectory, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `overrides` with the preset, the `_INHERITED_SETTINGS` and the custom settings of `source_run`."""
    check_model_import_allowed(source_run.settings.model, overrides.get("model"), source_run.path)
    inherited = {name: getattr(source_run.settings, name) for name in _INHERITED_SETTINGS}
    changed_names = [name for name, value in inherited.items() if overrides.get(name, value) != value]
    if changed_names:
        raise UserError(
            f"`init_from`={source_run.path} has {format_settings(source_run.settings, changed_names)},"
            " which fine-tuning must keep"
        )
    defaults = {"preset": source_run.settings.preset, **source_run.settings.custom_values, **_FINE_TUNING_DEFAULTS}
    return merge_overrides(defaults | inherited, overrides)


def _drop_unknown_settings(values: Mapping[str, Any], model_name: str) -> dict[str, Any]:
    """Returns `values` without the custom settings of other models, or of earlier versions of `model_name`."""
    fields = get_setting_fields(model_name)
    return {name: value for name, value in values.items() if name in fields}
