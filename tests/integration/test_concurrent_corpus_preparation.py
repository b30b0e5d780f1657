"""Several jobs that share one corpus cache."""

import pytest

from tests.support.processes import start_processes, wait_for_exit


@pytest.mark.slow
def test_concurrent_jobs_prepare_the_same_corpus_only_once(toy_data, tmp_path):
    flags = [f"--data={toy_data}"]
    with (
        start_processes("describe", flags, 1, EMOJAX_CACHE=str(tmp_path)) as (first_process,),
        start_processes("describe", flags, 1, EMOJAX_CACHE=str(tmp_path)) as (second_process,),
    ):
        first_result = wait_for_exit(first_process)
        second_result = wait_for_exit(second_process)

    assert first_result.status == 0, first_result.stderr
    assert second_result.status == 0, second_result.stderr
    assert first_result.stdout == second_result.stdout
    assert (first_result.stderr + second_result.stderr).count("Preparing") == 1
