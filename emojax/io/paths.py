"""Local paths, and paths in Google Cloud Storage (GCS), which supports neither file locks nor appending."""

import importlib.util
import os
from pathlib import Path
from typing import cast

from etils import epath

from emojax.errors import UserError

GCS_PREFIX = "gs://"


def is_gcs_path(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` is in a GCS bucket."""
    return os.fspath(path).startswith(GCS_PREFIX)


def parse_run_path(path: str | os.PathLike[str]) -> Path:
    """Parses the path of a run directory.

    Args:
        path: A local path, which may begin with `~`, or a `gs://` URL.

    Returns:
        A `Path`. For GCS it is an `epath.Path`, which has all the `Path` methods that a run directory needs.

    Raises:
        UserError: If `path` is in GCS and gcsfs is not installed.
    """
    if not is_gcs_path(path):
        return Path(path).expanduser()
    if not importlib.util.find_spec("gcsfs"):
        raise UserError(f"the GCS path {path} requires gcsfs; install it with pip install -e '.[gcs]'")
    return cast(Path, epath.Path(path))


def resolve_run_path(path: Path) -> Path:
    """Returns a local `path` as an absolute path without symbolic links, and a GCS `path` unchanged."""
    return path if is_gcs_path(path) else path.resolve()


def resolve_parent_directory(path: str) -> str:
    """Returns the local `path` as an absolute path, with symbolic links resolved in all but the last component.

    A link keeps its own name, because the name's suffix selects the reader.
    """
    return str(Path(path).parent.resolve() / Path(path).name)
