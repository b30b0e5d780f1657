"""Directs gcsfs, Orbax and TensorStore to a GCS emulator on loopback."""

import asyncio
import threading
import types

import fsspec.config
import pytest

from emojax.io import gcs, locking
from tests.support.gcs_emulator import GcsEmulator


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    """The emulator. There is one for each process, because the clients cache its address."""
    with GcsEmulator() as emulator, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        patch.setenv("TENSORSTORE_GCS_HTTP_URL", emulator.url)
        patch.setenv("TENSORSTORE_GCS_BACKEND", "gcs")
        patch.setenv("no_proxy", "127.0.0.1")
        # No client may search for credentials or probe a metadata server. Orbax would query the real service with any
        # credentials that it found.
        patch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        patch.setenv("GCSFS_NO_TELEMETRY", "true")
        patch.setenv("GOOGLE_AUTH_TOKEN_FOR_TESTING", "anonymous")
        patch.setenv("CLOUDSDK_CONFIG", str(tmp_path_factory.mktemp("gcloud")))
        patch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        threading.Thread(target=emulator.serve_forever, daemon=True).start()
        yield emulator
        emulator.shutdown()


@pytest.fixture
def bucket(gcs_emulator, tmp_path, monkeypatch):
    """The emulator with an empty bucket, and with short leases and retry delays.

    The working directory is `tmp_path`, so that a URL that is mistaken for a local path shows up there.
    """
    gcs_emulator.objects.clear()
    gcs_emulator.faults.clear()
    gcs.clear_listing_cache()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(gcs, "RETRY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0)))
    return gcs_emulator
