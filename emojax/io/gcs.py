"""The GCS operations that `epath` lacks, and the handling of gcsfs's errors, most of which are not `OSError`s."""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from etils.epath import backend

from emojax.io.paths import GCS_PREFIX

log = logging.getLogger(__name__)

RETRY_TIMEOUT_SECONDS = 900.0
"""The time for which an operation is retried. gcsfs itself stops retrying a request after about 30 seconds."""
RETRY_DELAY_SECONDS = 5.0


def get_file_system() -> Any:
    """Returns the `GCSFileSystem` that `epath`, and therefore Orbax, uses."""
    return backend.fsspec_backend.fs(GCS_PREFIX)


def clear_listing_cache() -> None:
    """Makes the changes of other processes visible. gcsfs otherwise caches each directory listing for ever."""
    get_file_system().invalidate_cache()


def is_storage_error(error: BaseException) -> bool:
    """Returns whether `error` is a failure of a local file system or of a request to GCS."""
    gcsfs_errors = sys.modules.get("gcsfs.retry")  # gcsfs is slow to import, and raises nothing until it is imported
    is_http_error = gcsfs_errors is not None and isinstance(error, gcsfs_errors.HttpError)
    return isinstance(error, OSError) or is_http_error or is_transient_error(error)


def is_transient_error(error: BaseException) -> bool:
    """Returns whether `error` is a failed request to GCS that may succeed later, such as one with status 429 or 503."""
    gcsfs_errors = sys.modules.get("gcsfs.retry")
    return gcsfs_errors is not None and (gcsfs_errors.is_retriable(error) or isinstance(error, TimeoutError))


def retry_transient_errors[Result](path: Path, operation: Callable[[], Result]) -> Result:
    """Calls `operation`, and repeats it after each transient GCS error, for up to `RETRY_TIMEOUT_SECONDS`.

    Args:
        path: The local or GCS path that `operation` accesses, for the warnings.
        operation: An idempotent function.

    Returns:
        The result of `operation`.
    """
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    while True:
        try:
            return operation()
        except Exception as error:
            if not is_transient_error(error) or time.monotonic() > deadline:
                raise
            log.warning("Warning: a request for %s failed (%s). Retrying", path, describe_storage_error(error))
        time.sleep(RETRY_DELAY_SECONDS)


def describe_storage_error(error: BaseException) -> str:
    """Returns the cause of `error` on one line."""
    description = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(description.split())
