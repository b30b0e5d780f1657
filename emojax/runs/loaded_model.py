"""Builds the model that a run's settings describe, and loads its trained parameters."""

import dataclasses
import logging
from pathlib import Path
from typing import Self

import jax
from jax.sharding import Mesh

from emojax.errors import UserError
from emojax.models.config import NetworkConfig, Sizes
from emojax.models.family import Family, Phase
from emojax.models.layers import Blueprint
from emojax.models.table import check_model_import_allowed, find_model, is_custom_model
from emojax.ops.array_types import PyTree
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.model_source import compute_source_digest, has_source_changed
from emojax.runs.run_directory import RunDirectory
from emojax.runs.settings import Settings
from emojax.runtime.precision import resolve_compute_dtype
from emojax.runtime.sharding import make_mesh, replicate_tree
from emojax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LoadedModel:
    """A trained model, ready for inference.

    Attributes:
        run: The settings, vocabulary and metadata of its run.
        family: The model's functions.
        params: Its parameters, replicated over `mesh`.
        step: The training step at which `params` were saved.
        precision: The compute dtype, "float32" or "bfloat16".
        mesh: The devices over which each batch is sharded.
    """

    run: RunDirectory
    family: Family
    params: PyTree
    step: int
    precision: str
    mesh: Mesh

    @classmethod
    def load(cls, path: Path, precision: str, model: str | None, all_devices: bool = False) -> Self:
        """Loads a run's best checkpoint, or its latest if it has no best yet.

        Args:
            path: The run directory.
            precision: One of `PRECISIONS`.
            model: The run's model name, or None. A custom model is imported only if the caller names it here.
            all_devices: Whether to use all devices of all hosts, or only this host's default device.

        Returns:
            The model.

        Raises:
            UserError: If `path` is not a run directory, has no intact checkpoint, or does not match `model`.
        """
        run = RunDirectory.read(path)
        check_model_import_allowed(run.settings.model, model, path)
        _warn_if_source_changed(run)
        family = build_family(run.settings, run.vocabulary, len(run.data.emotions), precision)
        checkpoint = CheckpointStore(path).restore_best_params(compute_abstract_params(family))
        if checkpoint is None:
            raise UserError(f"{path} has no checkpoint yet; continue training it with python -m emojax.train")
        if checkpoint.latest_progress.best_step is None:
            log.warning("%s is unfinished: using its checkpoint of step %d", path, checkpoint.step)
        mesh = make_mesh(all_devices)
        return cls(
            run=run,
            family=family,
            params=replicate_tree(checkpoint.params, mesh),
            step=checkpoint.step,
            precision=str(resolve_compute_dtype(precision)),
            mesh=mesh,
        )

    @property
    def phase(self) -> Phase:
        """The training phase in which `params` were saved."""
        return self.family.phases[self.run.schedule.get_phase_index(self.step)]

    def identify_source(self) -> str | None:
        """Returns the run's source digest, followed by the current source's if that differs, as in "3f9c/81ab"."""
        trained_digest = self.run.source_digest
        current_digest = compute_source_digest(self.run.settings.model)
        if has_source_changed(trained_digest, current_digest):
            return f"{trained_digest}/{current_digest}"
        return trained_digest


def build_family(settings: Settings, vocabulary: Vocabulary, emotion_count: int, precision: str) -> Family:
    """Builds the model that `settings.model` names, importing it if it is custom.

    Args:
        settings: The model's name, switches and layer sizes.
        vocabulary: The vocabulary that sizes its embeddings and output layers.
        emotion_count: The number of emotion labels.
        precision: One of `PRECISIONS`.

    Returns:
        The model's functions, without parameters.
    """
    architecture = vocabulary.backbone.architecture if vocabulary.backbone else None
    sizes = Sizes(len(vocabulary), vocabulary.emotion_word_count, emotion_count, vocabulary.dictionaries, architecture)
    model = find_model(settings.model)
    create_family = model.backbone_family if architecture else model.family
    assert create_family is not None, "`resolve_new_settings` rejects a backbone that the model does not support"
    config = settings.extract_config(NetworkConfig)
    compute_dtype = resolve_compute_dtype(precision)
    return create_family(Blueprint(config, sizes, compute_dtype, custom_config=settings.build_custom_config()))


def compute_abstract_params(family: Family) -> PyTree:
    """Returns the shapes and dtypes of the parameters of `family`, without compiling or allocating anything."""
    abstract_key = jax.eval_shape(jax.random.key, 0)
    return jax.eval_shape(family.init, abstract_key)


def _warn_if_source_changed(run: RunDirectory) -> None:
    """Warns about a custom model only, because a new release keeps the runs of the built-in models working."""
    model_name = run.settings.model
    if is_custom_model(model_name) and has_source_changed(run.source_digest, compute_source_digest(model_name)):
        log.warning(
            "Warning: the source of %s has changed since %s was trained, so the model may behave differently",
            model_name,
            run.path,
        )
