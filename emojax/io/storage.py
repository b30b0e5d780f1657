"""Operations that behave the same on a local file system and in GCS, which has no directories."""

import shutil
from collections.abc import Callable
from pathlib import Path

from emojax.errors import UserError
from emojax.io import gcs
from emojax.io.atomic_write import translate_write_errors
from emojax.io.paths import is_gcs_path


def read_with_retries[Result](path: Path, read: Callable[[], Result]) -> Result:
    """Returns the result of `read`, a function that reads from `path`, retrying transient GCS errors.

    Raises:
        UserError: If the file system or GCS fails.
    """
    try:
        return gcs.retry_transient_errors(path, read)
    except Exception as error:
        if not gcs.is_storage_error(error):
            raise
        raise UserError(f"cannot read {path}: {gcs.describe_storage_error(error)}") from None


def path_exists(path: Path) -> bool:
    """Returns whether `path` exists. A failed request to GCS is handled as in `read_with_retries`."""
    return read_with_retries(path, path.exists)


def remove_file(path: Path) -> None:
    """Removes the file `path` if it exists, and raises `UserError` if that fails."""
    with translate_write_errors(path):
        gcs.retry_transient_errors(path, lambda: path.unlink(missing_ok=True))


def copy_to_local_directory(source: Path, destination: Path) -> None:
    """Copies the local or GCS directory `source` into the local directory `destination`. No file is skipped."""
    destination.mkdir(exist_ok=True)
    if is_gcs_path(source):
        gcs.clear_listing_cache()
        gcs.get_file_system().get(f"{source}/", str(destination), recursive=True)
        return
    for path in source.iterdir():
        if path.is_dir():
            copy_to_local_directory(path, destination / path.name)
        else:
            shutil.copyfile(path, destination / path.name)


def move_directory(source: Path, destination: Path) -> None:
    """Moves the directory `source` to `destination` in the same file system or bucket, replacing any directory there.

    Raises:
        UserError: If the directory cannot be moved.
    """
    with translate_write_errors(destination):
        if is_gcs_path(source):
            _move_gcs_directory(source, destination)
            return
        destination.parent.mkdir(exist_ok=True)
        if destination.exists():
            shutil.rmtree(destination)
        source.rename(destination)


def _move_gcs_directory(source: Path, destination: Path) -> None:
    """Copies every object before it deletes any, so that a failure at any point loses nothing."""
    file_system = gcs.get_file_system()

    def remove_directory(directory: Path) -> None:
        gcs.clear_listing_cache()
        if file_system.exists(str(directory)):
            file_system.rm(str(directory), recursive=True)

    def copy_objects() -> None:
        remove_directory(destination)
        file_system.copy(f"{source}/", str(destination), recursive=True)

    gcs.retry_transient_errors(destination, copy_objects)
    gcs.retry_transient_errors(source, lambda: remove_directory(source))
