"""A lock in GCS: an object that its holder rewrites periodically, and that only conditional writes change."""

import contextlib
import logging
import threading
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from emojax.io import gcs

log = logging.getLogger(__name__)

_ABSENT_GENERATION = 0
"""As the precondition of a write, this generation requires that the object does not exist."""


class _LeaseState(NamedTuple):
    generation: int
    holder_id: bytes | None


class GcsLease:
    """One process's claim on a lease object. Expiry does not depend on the clocks of other hosts."""

    def __init__(self, path: Path, renewal_seconds: float, expiry_seconds: float) -> None:
        """Describes the lease at `path`, which is renewed every `renewal_seconds` and lasts for `expiry_seconds`."""
        self._path = path
        self._renewal_seconds = renewal_seconds
        self._expiry_seconds = expiry_seconds
        self._holder_id = uuid.uuid4().hex.encode()
        self._stop_event = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_stopped, daemon=True)

    def acquire(self) -> bool:
        """Takes the lease if it is absent or expires, and starts renewing it. Returns whether it was taken."""
        is_acquired = gcs.retry_transient_errors(self._path, self._try_acquire)
        if is_acquired:
            self._renewal_thread.start()
        return is_acquired

    def is_held(self) -> bool:
        """Returns whether no other process has taken the lease since `acquire`."""
        return self._read_state().holder_id == self._holder_id

    def release(self) -> None:
        """Stops renewing the lease, and deletes it unless another process has taken it."""
        self._stop_event.set()
        self._renewal_thread.join()
        try:
            if self.is_held():
                gcs.get_file_system().rm_file(str(self._path))
        except Exception as error:
            if not gcs.is_storage_error(error):
                raise
            log.warning("Warning: cannot delete %s (%s). It will expire", self._path, gcs.describe_storage_error(error))

    def _try_acquire(self) -> bool:
        state = self._read_state()
        if state.holder_id not in (None, self._holder_id):
            time.sleep(self._expiry_seconds)
            if self._read_state().holder_id is None:  # released in the meantime
                state = _LeaseState(_ABSENT_GENERATION, None)
        self._write_if_unchanged(state.generation)
        # The holder is read back, because a write whose response was lost fails its precondition when it is retried.
        return self.is_held()

    def _renew_until_stopped(self) -> None:
        while not self._stop_event.wait(self._renewal_seconds):
            try:
                state = self._read_state()
                if state.holder_id != self._holder_id:
                    return
                self._write_if_unchanged(state.generation)
            except Exception as error:  # no error may end the renewals, or the lease would expire while it is in use
                log.warning("Warning: cannot renew %s (%s). Retrying", self._path, gcs.describe_storage_error(error))

    def _read_state(self) -> _LeaseState:
        """Returns the lease's state. The holder is read last, so it is never older than the generation."""
        file_system = gcs.get_file_system()
        file_system.invalidate_cache(str(self._path.parent))
        try:
            generation = int(file_system.info(str(self._path))["generation"])
            holder_id, _, _ = file_system.cat_file(str(self._path)).partition(b" ")
        except FileNotFoundError:
            return _LeaseState(_ABSENT_GENERATION, None)
        return _LeaseState(generation, holder_id)

    def _write_if_unchanged(self, generation: int) -> None:
        """Names this process as the holder, if the lease object still has `generation`."""
        from gcsfs.retry import GenerationMismatchError  # type: ignore[import-untyped]

        # The content differs on each renewal, because earlier releases detect a live holder by that.
        content = b"%b %d" % (self._holder_id, generation)
        with contextlib.suppress(FileExistsError, GenerationMismatchError):
            gcs.get_file_system().pipe_file(str(self._path), content, if_generation_match=generation)
