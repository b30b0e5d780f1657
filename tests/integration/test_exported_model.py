"""An export of the toy run, loaded by a new process."""

import subprocess
import sys

import pytest

from emojax import export
from emojax.cli.entry_point import invoke_command
from emojax.errors import UserError
from emojax.training.run_setup import train

pytestmark = pytest.mark.slow

LOADING_PROGRAM = """
import sys, emojax
forbidden_events = ("socket.connect", "socket.getaddrinfo", "pickle.find_class")
sys.addaudithook(lambda event, _: event in forbidden_events and sys.exit(event))
print(emojax.load(sys.argv[1]).respond("Do you know Ada?", "sad").text)
print({"tensorflow_datasets", "starlette", "sklearn"} & sys.modules.keys())
"""


@pytest.fixture(scope="module")
def export_directory(toy_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "model"
    invoke_command(export.build_parser(), export.main, [f"--workdir={toy_run.workdir}", f"--output={directory}"])
    return directory


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def test_export_omits_optimizer_logs_and_local_paths(export_directory):
    expected_names = {"run.json", "settings.json", "vocabulary.json", "guide.npz", "checkpoints"}
    assert {path.name for path in export_directory.iterdir()} == expected_names
    assert not any(export_directory.rglob("optimizer"))
    assert "/" not in (export_directory / "settings.json").read_text()
    parent_path = str(export_directory.parent).encode()
    assert not any(parent_path in path.read_bytes() for path in export_directory.rglob("*") if path.is_file())


def test_load_of_export_uses_no_writes_network_pickle_or_optional_imports(export_directory):
    modification_times = get_modification_times(export_directory)
    output = subprocess.check_output([sys.executable, "-c", LOADING_PROGRAM, export_directory], text=True)
    assert output == "Sorry, I miss Ada too.\nset()\n"
    assert get_modification_times(export_directory) == modification_times


def test_export_rejects_existing_output_directory(toy_run, export_directory, run_command_in_process):
    with pytest.raises(UserError, match="exists"):
        run_command_in_process("export", f"--workdir={toy_run.workdir}", f"--output={export_directory}")


def test_train_rejects_export_as_workdir(export_directory):
    with pytest.raises(UserError, match="is an export"):
        train(export_directory, {})
