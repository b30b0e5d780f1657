"""The environment of every test, and the fixtures that several packages share."""

import gc
import importlib
import os
import sys

import filelock
import jax
import pytest

from emojax.cli.entry_point import invoke_command
from emojax.ops.backend_tuning import TUNINGS, override_tuning
from tests.support import toy

os.environ["HF_HUB_OFFLINE"] = "1"
# Orbax imports Google's storage client, which would otherwise probe the cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
# The tests' models are tiny, so LLVM's optimization passes would take longer than the computation that they speed up.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


def reject_network_access(event, arguments):
    """An audit hook that fails any test that contacts a host other than loopback."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            raise AssertionError(f"a test tried to use the network: {event} {arguments}")


sys.addaudithook(reject_network_access)


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that all pytest-xdist workers of one test run share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


@pytest.fixture(scope="session", autouse=True)
def shared_cache(shared_directory):
    """Gives the tests and their subprocesses one initially empty cache of corpora and compiled executables."""
    cache_directory = shared_directory / "cache"
    os.environ["EMOJAX_CACHE"] = str(cache_directory)
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_directory / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(params=["cpu", "gpu"])
def tuning(request):
    """Runs a test once with the CPU's backend tuning and once with the GPU's, both on the CPU."""
    with override_tuning(TUNINGS[request.param]):
        yield TUNINGS[request.param]


@pytest.fixture(scope="session")
def toy_data(shared_directory):
    """The directory of the toy corpus."""
    directory = shared_directory / "toy_data"
    with filelock.FileLock(shared_directory / "toy_data.lock"):
        if not directory.exists():
            directory.mkdir()
            toy.write_corpus(directory)
    return directory


@pytest.fixture(scope="session")
def toy_run(toy_data, shared_directory):
    """The `TrainedRun` of `python -m emojax.train` on the toy corpus. Copy its `workdir` before modifying it."""
    return toy.train_once(shared_directory / "runs" / "toy", f"--data={toy_data}", *toy.FLAGS)


@pytest.fixture
def run_command_in_process(capsys):
    """Runs a command without the startup time of a subprocess, and returns its standard output."""

    def run_command(command, *flags):
        module = importlib.import_module(f"emojax.{command}")
        invoke_command(module.build_parser(), module.main, [str(flag) for flag in flags])
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def module_directory(tmp_path, monkeypatch):
    """An importable directory, whose modules are discarded after the test."""
    directory = tmp_path / "modules"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a cached file would hide an edit within the same second
    yield directory
    top_level_names = {path.stem for path in directory.iterdir()}
    for name in [name for name in sys.modules if name.split(".")[0] in top_level_names]:
        del sys.modules[name]


def pytest_collection_finish():
    """Exempts the imported libraries from garbage collection, which JAX's tracing would otherwise rescan constantly."""
    gc.freeze()
