"""Creates a rating study from trained runs, and from other systems' scored replies."""

import collections
from collections.abc import Collection, Sequence
from pathlib import Path

from emojax.errors import UserError
from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.items import build_study_items
from emojax.evaluation.human.scored_replies import ScoredReplies, build_scored_study_items
from emojax.evaluation.human.sheets import RatingItem, write_study
from emojax.evaluation.score_files import is_run_directory
from emojax.inference.responder import Responder
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import RunDirectory


def create_study(
    directories: Sequence[Path], config: StudyConfig, study_directory: Path, custom_models: Collection[str] = ()
) -> None:
    """Generates the runs' replies, and writes the study's sheets and key.

    Args:
        directories: The runs, or output directories of `evaluate`, to rate, starting with the primary system.
        config: The study's options.
        study_directory: The directory to create.
        custom_models: The `package.module:NAME` of each custom model that may be imported.

    Raises:
        UserError: If `study_directory` exists or cannot be written.
    """
    if study_directory.exists():
        raise UserError(
            f"`study_directory`={study_directory} already exists and may contain ratings;"
            " choose another path, or pass no other directory to read its ratings"
        )
    items = _build_items(directories, config, custom_models)
    try:
        write_study(items, config, study_directory)
    except OSError as error:
        raise UserError(f"cannot write `study_directory`={study_directory}: {error.strerror}") from None


def _load_system(directory: Path, custom_models: Collection[str]) -> tuple[str, Responder | ScoredReplies]:
    """Returns the name of the system in `directory`, with its model or its saved replies."""
    if not is_run_directory(directory):
        scored_replies = ScoredReplies.read(directory)
        return scored_replies.system, scored_replies
    model_name = RunDirectory.read(directory).settings.model
    custom_model = model_name if model_name in custom_models else None
    return model_name, Responder(LoadedModel.load(directory, "float32", custom_model))


def _build_items(directories: Sequence[Path], config: StudyConfig, custom_models: Collection[str]) -> list[RatingItem]:
    """Returns the study's items. A system whose name is not unique is named by its directory."""
    named_systems = {directory: _load_system(directory, custom_models) for directory in directories}
    name_counts = collections.Counter(name for name, _ in named_systems.values())
    systems = {
        name if name_counts[name] == 1 else str(directory): system
        for directory, (name, system) in named_systems.items()
    }
    responders = {name: system for name, system in systems.items() if isinstance(system, Responder)}
    if len(responders) < len(systems):
        return build_scored_study_items(systems, config)
    return build_study_items(responders, config)
