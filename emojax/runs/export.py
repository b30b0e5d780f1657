"""Exports a run for inference: without its optimizer state, its logs, or the training machine's paths."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

from emojax.errors import UserError
from emojax.io.atomic_write import create_atomically, translate_write_errors, write_atomically
from emojax.io.paths import is_gcs_path
from emojax.io.storage import path_exists
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import RUN_FILE
from emojax.runs.settings import PATH_SETTINGS, Settings
from emojax.runs.training_progress import TrainingProgress

_ORBAX_COMMIT_FILE = "commit_success.txt"


def export_model(model: LoadedModel, output_directory: Path) -> None:
    """Writes a run directory with only what `model` needs for inference, atomically.

    Args:
        model: The model to export.
        output_directory: The local or GCS directory to create.

    Raises:
        UserError: If `output_directory` exists or cannot be written.
    """
    if path_exists(output_directory):
        raise UserError(f"{output_directory} already exists; remove it, or choose another `output_directory`")
    if is_gcs_path(output_directory):
        _upload_exported_run(model, output_directory)
        return
    with translate_write_errors(output_directory), create_atomically(output_directory) as temporary_directory:
        _write_exported_run(model, temporary_directory)


def _upload_exported_run(model: LoadedModel, output_directory: Path) -> None:
    """Uploads run.json last. GCS cannot rename a directory atomically, but a directory without that file is no run."""
    with tempfile.TemporaryDirectory(prefix="emojax-") as directory_name:
        staging_directory = Path(directory_name)
        _write_exported_run(model, staging_directory)
        staged_paths = filter(Path.is_file, staging_directory.rglob("*"))
        for staged_path in sorted(staged_paths, key=lambda path: path.name == RUN_FILE):
            relative_path = staged_path.relative_to(staging_directory).as_posix()
            write_atomically(output_directory / relative_path, staged_path.read_bytes())


def _write_exported_run(model: LoadedModel, directory: Path) -> None:
    settings = _strip_parent_directories(model.run.settings)
    run = dataclasses.replace(model.run, path=directory, settings=settings, exported=True)
    run.write()
    run.write_statistics(model.run.load_statistics())
    with CheckpointStore(directory, writable=True) as checkpoints:
        checkpoints.save(TrainingProgress(step=model.step, best_step=model.step), model.params)
    # Orbax writes the checkpoint's absolute path into these files, but only ever checks that they exist.
    for commit_path in directory.rglob(_ORBAX_COMMIT_FILE):
        commit_path.write_bytes(b"")


def _strip_parent_directories(settings: Settings) -> Settings:
    """Returns `settings` with each path reduced to its last component."""
    paths = {name: getattr(settings, name) for name in PATH_SETTINGS}
    file_names: dict[str, Any] = {name: Path(path).name for name, path in paths.items() if path and name != "data"}
    file_names["data"] = [Path(path).name for path in settings.corpus_names]
    return dataclasses.replace(settings, **file_names)
