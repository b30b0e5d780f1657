"""`python -m emojax.compare` on the recorded results in experiments/."""

import json
import statistics

import pytest

from emojax.errors import UserError
from tests.support.paths import REPOSITORY_ROOT

RESULTS_DIRECTORY = REPOSITORY_ROOT / "experiments" / "results"
TOPICAL_CHAT = RESULTS_DIRECTORY / "topical_chat"
RECORDED_DIRECTORIES = sorted({path.parent for path in RESULTS_DIRECTORY.glob("*/*.0.json")})


@pytest.mark.parametrize("directory", RECORDED_DIRECTORIES, ids=lambda path: path.name)
def test_compare_averages_the_seeds_in_a_directory_of_recorded_results(directory, run_command_in_process):
    expected = {}
    for path in sorted(directory.glob("*.json")):
        result = json.loads(path.read_text())
        expected.setdefault(result["system"], []).append(result["scores"]["dist2"][0])
    systems = json.loads(run_command_in_process("compare", directory, "--format=json"))
    actual = {system["system"]: system["dist2"]["mean"] for system in systems}
    assert actual == {name: statistics.fmean(values) for name, values in expected.items()}


def test_compare_tests_against_the_first_file_and_counts_it_once(run_command_in_process):
    tables = run_command_in_process("compare", TOPICAL_CHAT / "vrpg.0.json", TOPICAL_CHAT)
    assert tables.splitlines()[2].startswith("| vrpg | 1 |")
    assert "| Difference from vrpg |" in tables


def test_compare_rejects_recorded_results_of_another_split(run_command_in_process):
    with pytest.raises(UserError, match="has scores on the test split, but --split is valid"):
        run_command_in_process("compare", TOPICAL_CHAT, "--split=valid")
