"""The startup and shutdown of two hosts, through JAX's coordination service on loopback."""

import pytest

from tests.support.processes import run_module_on_hosts

pytestmark = pytest.mark.slow


def run_scenario(cache_directory, *flags, device_counts=(1, 1)):
    """Runs `tests.support.host_scenarios` on two hosts, and returns the `ProcessResult` of each."""
    shared_environment = {"JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": str(cache_directory)}
    environments = [shared_environment | {"JAX_NUM_CPU_DEVICES": str(count)} for count in device_counts]
    return run_module_on_hosts("tests.support.host_scenarios", flags, environments)


def test_primary_host_may_work_alone_for_longer_than_the_shutdown_timeout(tmp_path):
    primary, secondary = run_scenario(tmp_path, "work_on_primary_host")
    assert primary.status == 0, primary.stderr
    assert secondary.status == 0, secondary.stderr
    assert primary.stdout == "finished\n"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        pytest.param([], "1 0\n", id="CPU hosts compile independently, so the primary host may use its cache"),
        pytest.param(["--report-gpu"], "0 0\n", id="GPU hosts share their autotuning, so all must compile"),
    ],
)
def test_cache_hits_of_hosts_with_unshared_caches(tmp_path, flags, expected):
    primary, _ = run_scenario(tmp_path, "count_cache_hits", *flags)
    assert primary.stdout == expected, primary.stderr


def test_hosts_with_different_device_counts_are_rejected(tmp_path):
    results = run_scenario(tmp_path, "work_on_primary_host", device_counts=(2, 1))
    assert results[0].status == 2
    assert "the hosts have between 1 and 2 devices" in results[0].stderr
    assert results[1].status != 0
