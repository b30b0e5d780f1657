"""Locks that a dead process cannot keep: `flock` where the file system has it, and otherwise a lease that expires."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from emojax.errors import UserError
from emojax.io import gcs
from emojax.io.atomic_write import translate_write_errors
from emojax.io.gcs_lease import GcsLease
from emojax.io.paths import is_gcs_path, resolve_run_path
from emojax.io.storage import read_with_retries

LEASE_SECONDS = 10.0
"""The interval at which the holder of a lease renews it."""

_EXPIRY_INTERVALS = 3
"""A lease has expired if it is not renewed for this many intervals."""
_NO_FLOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""The errors of `flock` on Lustre without the flock option, on NFS without a lock daemon, and on some FUSE mounts."""
_LOCK_FILE = ".lock"
_LEASE_FILE = ".lease"

_ownership_checks: dict[str, Callable[[], bool]] = {}
"""For each directory that this process has locked, a function that returns whether the lock is still held."""


def acquire_lock(run_directory: Path) -> contextlib.AbstractContextManager[object]:
    """Excludes other training processes from a run directory.

    Args:
        run_directory: A local or GCS directory, which is created if it is missing.

    Returns:
        A context manager that holds the lock until it exits or the process dies.

    Raises:
        UserError: On entering the context manager, if another process holds the lock.
    """
    return _hold_gcs_lock(run_directory) if is_gcs_path(run_directory) else _hold_local_lock(run_directory)


def check_lock_not_lost(run_directory: Path) -> None:
    """Raises `UserError` if this process has locked `run_directory`, but its lease has since been lost.

    That can follow a suspension of the process or a storage outage, so a trainer calls this before it writes.
    """
    is_held = _ownership_checks.get(str(resolve_run_path(run_directory)))
    if is_held and not read_with_retries(run_directory, is_held):
        raise UserError(
            f"the lock of {run_directory} has expired, and another process may be training there;"
            " if none is, the same command resumes from the latest checkpoint"
        )


def acquire_file_lock(lock_path: Path, blocking: bool = True) -> contextlib.AbstractContextManager[object]:
    """Locks a local file with `flock`. If the file system lacks that, takes a lease on a file beside it.

    filelock's own fallback is a marker file, which never expires if its holder has died on another host.

    Args:
        lock_path: The lock file, in an existing directory.
        blocking: Whether to wait for a live holder. The expiry of a dead holder's lease is always awaited.

    Returns:
        A context manager that releases the lock, which is already held.

    Raises:
        filelock.Timeout: If another process holds the lock, and `blocking` is False.
    """
    try:
        return filelock.FileLock(lock_path, fallback_to_soft=False).acquire(blocking=blocking)
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
    expiry_seconds = _EXPIRY_INTERVALS * LEASE_SECONDS
    lease = filelock.SoftFileLease(
        f"{lock_path}{_LEASE_FILE}", lease_duration=expiry_seconds, heartbeat_interval=LEASE_SECONDS, thread_local=False
    )
    return lease.acquire(timeout=-1 if blocking else expiry_seconds + LEASE_SECONDS)


@contextlib.contextmanager
def _hold_local_lock(run_directory: Path) -> Iterator[None]:
    with translate_write_errors(run_directory):
        run_directory.mkdir(parents=True, exist_ok=True)
        try:
            acquired_lock = acquire_file_lock(run_directory / _LOCK_FILE, blocking=False)
        except filelock.Timeout:
            raise _make_contention_error(run_directory) from None
    with acquired_lock as lock, _track_lock(run_directory, lambda: not _is_expired_lease(lock)):
        yield


def _is_expired_lease(lock: object) -> bool:
    return isinstance(lock, filelock.SoftFileLease) and lock.compromise is not None


@contextlib.contextmanager
def _hold_gcs_lock(run_directory: Path) -> Iterator[None]:
    lease = GcsLease(run_directory / _LEASE_FILE, LEASE_SECONDS, _EXPIRY_INTERVALS * LEASE_SECONDS)
    with translate_write_errors(run_directory):
        if not lease.acquire():
            raise _make_contention_error(run_directory)
    try:
        gcs.clear_listing_cache()  # the previous holder may have written since this process last listed the directory
        with _track_lock(run_directory, lease.is_held):
            yield
    finally:
        lease.release()


@contextlib.contextmanager
def _track_lock(run_directory: Path, is_held: Callable[[], bool]) -> Iterator[None]:
    """Registers `is_held` for `check_lock_not_lost` during the block."""
    key = str(resolve_run_path(run_directory))
    _ownership_checks[key] = is_held
    try:
        yield
    finally:
        _ownership_checks.pop(key, None)


def _make_contention_error(run_directory: Path) -> UserError:
    return UserError(f"another process is training in {run_directory}")
