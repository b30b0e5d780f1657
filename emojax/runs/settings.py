"""The settings of a run, the presets, and the order of precedence between them."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from emojax.config import (
    INTERNAL_FIELD,
    BaseConfig,
    ConfigFields,
    define_field,
    get_config_fields,
    validate_setting_name,
)
from emojax.data.config import DataConfig
from emojax.errors import UserError
from emojax.io.input_files import add_error_location
from emojax.models.config import NetworkConfig
from emojax.models.table import MODELS, SWITCHES, find_model, is_custom_model, validate_model_name
from emojax.runs.custom_config import get_custom_fields
from emojax.runs.settings_files import read_json_settings
from emojax.runtime.precision import PRECISIONS

PRESETS: dict[str, dict[str, Any]] = {
    "small": {},  # the fields' defaults
    "base": {
        "vocab_size": 16_000,
        "max_context_length": 96,
        "max_reply_length": 40,
        "word_size": 384,
        "emotion_size": 64,
        "encoder_size": 256,
        "decoder_size": 512,
        "attention_size": 256,
        "latent_size": 64,
        "latent_hidden_size": 256,
        "dropout": 0.2,
        "sampled_softmax": 4096,
        "steps": 10_000,
        "epochs": 12,
        "batch_size": 256,
        "learning_rate": 5e-3,
        "warmup_steps": 200,
        "buckets": 4,
    },
    # Section 4.1 of the ME-VRPG paper. It does not specify `emotion_size` or `attention_size`, and the only step
    # count that it specifies is that of KL annealing.
    "paper": {
        "vocab_size": 40_000,
        "min_dialogues": 1,
        "max_context_length": 256,
        "max_reply_length": 40,
        "word_size": 300,
        "emotion_size": 100,
        "encoder_size": 300,
        "decoder_size": 300,
        "attention_size": 300,
        "latent_size": 100,
        "latent_hidden_size": 300,
        "tie_embeddings": False,
        "topics": 200,
        "topic_words": 100,
        "dropout": 0.0,
        "sampled_softmax": None,
        "init_std": 1e-4,
        "steps": 400_000,
        "epochs": None,
        "pretrain_share": 0.5,
        "batch_size": 30,
        "learning_rate": 2e-4,
        "weight_decay": 0.0,
        "final_rate_share": 1.0,
        "warmup_steps": 0,
        "clip_norm": None,
        "balance": 0.0,
        "buckets": 10,
    },
}

BACKBONE_DEFAULTS: dict[str, Any] = {
    "max_context_length": 48,
    "max_reply_length": 40,
    "dropout": 0.05,
    "sampled_softmax": None,
    "init_std": None,
    "steps": 3000,
    "epochs": 4,
    "pretrain_steps": 0,
    "anneal_share": 0.1,
    "batch_size": 16,
    "learning_rate": 7e-4,
    "weight_decay": 0.0,
    "buckets": 4,
    "valid_examples": 512,
}
"""The defaults of a run with a `backbone`, which take priority over those of its preset."""

PATH_SETTINGS = ("data", "lexicon", "vectors", "downloads", "init_from", "backbone")
"""The settings whose values can be paths."""
MUTABLE_SETTINGS = (
    "accumulate",
    "save_seconds",
    "steps",
    "epochs",
    "patience",
    "precision",
    "log_every",
    "tracker",
    "data",
    "lexicon",
    "downloads",
)
"""The settings that may change when a run resumes. The data and the lexicon may move, but their content is verified."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(BaseConfig):
    """The choice of a model, and the settings of its optimization, validation and checkpointing."""

    model: str = define_field("me_vrpg", f"the model: {', '.join(MODELS)}, or a custom one as package.module:NAME")
    preset: str = define_field("small", "the set of defaults for all other settings", choices=tuple(PRESETS))
    seed: int = define_field(0, "the random seed of the initial parameters, the data order and all sampling")
    vectors: str | None = define_field(
        None, "a text file of pretrained word vectors, whose dimension sets `word_size` (default: random embeddings)"
    )
    init_from: str | None = define_field(
        None, "a run directory to fine-tune, keeping its model, sizes and vocabulary (default: train from scratch)"
    )
    steps: int | None = define_field(2000, "the number of training steps, including pretraining", minimum=1)
    epochs: float | None = define_field(
        8, "the number of passes over the data; if `steps` is also set, the shorter limit applies", minimum=1e-6
    )
    pretrain_steps: int | None = define_field(
        None, "the number of initial steps without latent variables (default: from `pretrain_share`)"
    )
    pretrain_share: float = define_field(
        0.8, "the fraction of all steps that are pretraining, unless `pretrain_steps` is set", maximum=0.99
    )
    anneal_share: float = define_field(
        0.5, "the fraction of the variational phase over which the KL weight is annealed from 0 to 1", maximum=1
    )
    batch_size: int = define_field(64, "the global batch size: examples per step, over all devices", minimum=1)
    accumulate: int = define_field(
        1, "the number of microbatches per step and device, for gradient accumulation", minimum=1, maximum=4096
    )
    learning_rate: float = define_field(0.012, "the peak learning rate of Adam")
    weight_decay: float = define_field(0.1, "the rate of decoupled weight decay, relative to the learning rate")
    final_rate_share: float = define_field(
        0.05, "the fraction of `learning_rate` to which the learning rate decays linearly", maximum=1
    )
    warmup_steps: int = define_field(50, "the number of learning rate warmup steps at the start of each phase")
    clip_norm: float | None = define_field(20.0, "the global norm to which gradients are clipped", minimum=1e-6)
    balance: float = define_field(
        0.5, "class balancing: 0 samples labels at their frequency in the data, 1 samples them uniformly", maximum=1
    )
    buckets: int = define_field(
        2, "the maximum number of length buckets; more reduce padding but compile longer", minimum=1, maximum=64
    )
    precision: str = define_field(
        "auto", "the dtype of large matrix multiplications; auto is bfloat16 where it is native", choices=PRECISIONS
    )
    valid_every: int | None = define_field(
        None, "the validation interval, in steps (default: a twelfth of all steps)", minimum=1
    )
    valid_examples: int = define_field(2048, "the maximum number of examples in each validation", minimum=1)
    patience: int = define_field(
        3, "stop early after this many validations at KL weight 1 without improvement", minimum=1
    )
    save_seconds: float = define_field(600.0, "the maximum interval between checkpoints, in seconds")
    log_every: int = define_field(10, "the interval between records of metrics.jsonl, in steps", minimum=1)
    tracker: str | None = define_field(
        None,
        "the experiment tracker that receives the settings, metrics and scores (default: none)",
        choices=("wandb", "mlflow"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_model_name(self.model)
        if self.steps is None and self.epochs is None:
            raise UserError("`steps` and `epochs` cannot both be none")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(NetworkConfig, DataConfig, TrainingConfig):
    """All settings of a run. The record is flat, like the flags and settings.json.

    Attributes:
        custom_values: The settings that a custom model declares, in their saved form. They are plain values, so that
            a run can be read without importing its model. `build_custom_config` validates them.
    """

    custom_values: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False, metadata=INTERNAL_FIELD)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Returns the settings with `values`, in which any other name is a custom model's. It imports no model."""
        fields = get_config_fields(cls)
        custom_values = {name: value for name, value in values.items() if name not in fields}
        settings = cls(**{name: values[name] for name in values if name in fields}, custom_values=custom_values)
        if not is_custom_model(settings.model):
            for name in custom_values:
                validate_setting_name(name, fields)
        return settings

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("vectors", "sampled_softmax"):
            if self.backbone and getattr(self, name):
                raise UserError(f"a `backbone` has its own embeddings and output layer, so `{name}` cannot be used")

    def to_json(self) -> dict[str, Any]:
        """Returns the content of settings.json, from which `from_values` restores the settings."""
        return super().to_json() | dict(self.custom_values)

    def get_value(self, name: str) -> Any:
        """Returns the value of the built-in or custom setting `name`."""
        return self.custom_values[name] if name in self.custom_values else getattr(self, name)

    def build_custom_config(self) -> BaseConfig | None:
        """Imports the model, and returns its own config with `custom_values`, or None if it declares none.

        Raises:
            UserError: If the model has no field for one of `custom_values`, or a value is invalid.
        """
        setting_fields = get_setting_fields(self.model)
        for name in self.custom_values:
            validate_setting_name(name, setting_fields)
        config_class = find_model(self.model).config
        return config_class(**self.custom_values) if config_class else None

    def extract_config[Config: BaseConfig](self, config_class: type[Config]) -> Config:
        """Returns the fields of `config_class`, one of this class's bases, as an instance of it."""
        return config_class(**{field.name: getattr(self, field.name) for field in dataclasses.fields(config_class)})


def get_setting_fields(model_name: str) -> ConfigFields:
    """Returns the built-in settings and those that the model `model_name` declares. It imports a custom model."""
    return {**get_config_fields(Settings), **get_custom_fields(model_name, reserved_names=get_config_fields(Settings))}


def resolve_new_settings(overrides: Mapping[str, Any]) -> Settings:
    """Returns the settings of a new run: the preset, then the model's switches, then `overrides`, each taking priority.

    Raises:
        UserError: If a name is unknown, or a value is invalid or changes a switch of a model whose switches are fixed.
    """
    selection = TrainingConfig(**{name: overrides[name] for name in ("model", "preset") if name in overrides})
    model = find_model(selection.model)
    backbone_defaults = BACKBONE_DEFAULTS if overrides.get("backbone") else {}
    defaults = PRESETS[selection.preset] | backbone_defaults | dict(model.switches)
    if backbone_defaults and not model.backbone_family:
        supported_names = ", ".join(name for name in MODELS if MODELS[name].backbone_family)
        raise UserError(f"`model`={selection.model} cannot use a `backbone`; choose one of {supported_names}")
    settings = _build_complete_settings(merge_overrides(defaults, overrides))
    if model.fixed:
        for name in (*SWITCHES, *model.switches):
            if getattr(settings, name) != model.switches.get(name, True):
                raise UserError(f"`{name}` cannot be switched for `model`={selection.model}")
    return settings


def resolve_resumed_settings(saved_settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Returns the settings of a resumed run: `saved_settings`, with `overrides` taking priority.

    It imports the model, so `check_model_import_allowed` must pass first.

    Raises:
        UserError: If a name is unknown, or a value is invalid or changes a setting that is not in `MUTABLE_SETTINGS`.
    """
    saved_settings = _build_complete_settings(saved_settings.to_json())
    settings = _build_complete_settings(merge_overrides(saved_settings.to_json(), overrides))
    immutable_names = [name for name in overrides if name not in MUTABLE_SETTINGS]
    changed_names = [name for name in immutable_names if settings.get_value(name) != saved_settings.get_value(name)]
    if changed_names:
        raise UserError(
            f"this run was started with {format_settings(saved_settings, changed_names)}, which cannot change;"
            " resume with the saved values, or start a new run with another `workdir`"
        )
    return settings


def merge_overrides(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two partial sets of settings.

    Args:
        defaults: The values with the lower priority.
        overrides: The values with the higher priority. Setting `steps` or `epochs` discards both defaults, and
            changing `model` discards the defaults of the switches that either model sets.

    Returns:
        The merged values.
    """
    merged = dict(defaults)
    default_model = defaults.get("model")
    override_model = overrides.get("model")
    if default_model and override_model and default_model != override_model:
        for name in (*_get_switch_names(default_model), *_get_switch_names(override_model)):
            merged.pop(name, None)
    if overrides.get("steps") or overrides.get("epochs"):
        merged |= {"steps": None, "epochs": None}
    return merged | dict(overrides)


def format_settings(settings: Settings, names: Iterable[str]) -> str:
    """Returns the fields `names` of `settings` for an error message, as in "`seed`=0 `batch_size`=64"."""
    return " ".join(f"`{name}`={settings.get_value(name)}" for name in names)


def read_settings(path: Path) -> dict[str, Any]:
    """Returns the values in the settings.json at `path`, after validating them. It imports no model."""
    values = read_json_settings(path)
    with add_error_location(path):
        Settings.from_values(values)
    return values


def _build_complete_settings(values: Mapping[str, Any]) -> Settings:
    """Returns the settings with `values`, and with the default of each custom setting that `values` omit."""
    settings = Settings.from_values(values)
    custom_config = settings.build_custom_config()
    return dataclasses.replace(settings, custom_values=custom_config.to_json()) if custom_config else settings


def _get_switch_names(model_name: str) -> Iterable[str]:
    """Returns the switches that a model sets. A custom model is not imported here, so it may set any of them."""
    return MODELS[model_name].switches if model_name in MODELS else SWITCHES
