"""Locks on a shared file system that does not support `flock`."""

import errno
import fcntl
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from emojax.errors import UserError
from emojax.io import locking
from emojax.io.locking import acquire_file_lock, acquire_lock, check_lock_not_lost


@pytest.fixture(autouse=True)
def disable_flock(monkeypatch, request):
    """Makes `flock` fail with the errno `request.param`, by default that of Lustre, and shortens the leases."""
    error_number = getattr(request, "param", errno.ENOSYS)

    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.2)


def leave_lock_of_another_host(directory, hold_lock):
    """Leaves the files in `directory` that a process on another host would, if it died in the context `hold_lock`."""
    with hold_lock:
        contents = {path: path.read_text() for path in directory.iterdir()}
    for path, content in contents.items():
        path.write_text(re.sub(r"(?m)^host=.*$", "host=other-node", content))


@pytest.mark.parametrize("disable_flock", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], indirect=True)
def test_acquire_lock_takes_over_from_a_trainer_that_died_on_another_host(tmp_path):
    leave_lock_of_another_host(tmp_path, acquire_lock(tmp_path))
    start_time = time.monotonic()
    with acquire_lock(tmp_path):
        assert time.monotonic() - start_time >= 3 * locking.LEASE_SECONDS


def test_acquire_lock_rejects_a_second_trainer_while_the_first_is_alive(tmp_path):
    with acquire_lock(tmp_path), ThreadPoolExecutor() as executor:
        with pytest.raises(UserError, match="another process"):
            executor.submit(acquire_lock(tmp_path).__enter__).result()
        check_lock_not_lost(tmp_path)


def test_check_lock_not_lost_raises_after_a_takeover(tmp_path):
    with acquire_lock(tmp_path):
        (tmp_path / "successor").write_text("")
        (tmp_path / "successor").replace(tmp_path / ".lock.lease")
        time.sleep(5 * locking.LEASE_SECONDS)
        with pytest.raises(UserError, match="has expired"):
            check_lock_not_lost(tmp_path)


def test_acquire_file_lock_waits_for_a_live_holder(tmp_path):
    lock_path = tmp_path / "corpus.lock"
    with ThreadPoolExecutor() as executor:
        with acquire_file_lock(lock_path):
            waiter = executor.submit(acquire_file_lock, lock_path)
            time.sleep(5 * locking.LEASE_SECONDS)
            assert not waiter.done()
        with waiter.result() as lock:
            assert lock.is_locked
