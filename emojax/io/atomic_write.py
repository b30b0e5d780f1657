"""Atomic creation of files and directories, and the translation of write failures into `UserError`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from emojax.errors import UserError
from emojax.io import gcs
from emojax.io.paths import is_gcs_path


@contextlib.contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path at which to create a file or directory, and renames it to `path` if the block succeeds.

    Args:
        path: A local path. Missing parent directories are created, and an existing file is replaced.

    Raises:
        OSError: Before the block runs if the parent directory is not writable, and after it if the rename fails.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".emojax-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        temporary_path.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that a concurrent reader sees either the old content or all of the new content.

    Args:
        path: A local or GCS path. Missing parent directories are created.
        content: The file's new content.

    Raises:
        UserError: If the file cannot be written.
    """
    with translate_write_errors(path):
        if is_gcs_path(path):
            # GCS replaces an object atomically.
            gcs.retry_transient_errors(path, lambda: gcs.get_file_system().pipe_file(str(path), content))
            return
        with create_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Converts a failure of the file system or of GCS in the block into a `UserError` that names `path`."""
    try:
        yield
    except Exception as error:
        if not gcs.is_storage_error(error):
            raise
        raise UserError(f"cannot write {path}: {gcs.describe_storage_error(error)}") from None
