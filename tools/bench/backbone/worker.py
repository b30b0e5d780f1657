"""Times one round of one library in a separate process.

`python -m bench.backbone.worker CASE` takes a `BackboneCase` as JSON, and prints its measurements as JSON.
"""

import dataclasses
import importlib
import json
import statistics
import sys
import timeit

import numpy as np

from bench.backbone.workload import generate_batch
from bench.measurements import Measurements, get_peak_host_mib
from bench.trials import wait_for_exclusive_access

LIBRARIES = ("transformers", "emojax")


@dataclasses.dataclass(frozen=True)
class BackboneCase:
    """One job to time.

    Attributes:
        library: One of LIBRARIES.
        job: train or search.
        batch_size: The number of examples in a batch.
        batch_count: The number of batches to time, after one that warms up.
        precision: float32 or bfloat16.
        device: cpu or cuda.
        is_trial: Whether to wait for `bench.trials` before timing.
    """

    library: str
    job: str
    batch_size: int
    batch_count: int
    precision: str
    device: str
    is_trial: bool = False

    def build_command(self, python_path: str = sys.executable) -> list[str]:
        """Returns the command that times this case with the interpreter `python_path`."""
        return [python_path, "-m", "bench.backbone.worker", json.dumps(vars(self))]


def measure_case(case: BackboneCase) -> Measurements:
    """Returns the measurements of `case`, from the median duration of its batches. It imports only its own library."""
    jobs = importlib.import_module(f"bench.backbone.{case.library}_jobs")
    tokens = generate_batch(case.batch_size)
    prepare_job = jobs.prepare_training if case.job == "train" else jobs.prepare_search
    run_batch = prepare_job(tokens, case.precision, case.device)
    first_seconds = timeit.timeit(run_batch, number=1)
    if case.is_trial:
        wait_for_exclusive_access()
    seconds = statistics.median(timeit.repeat(run_batch, number=1, repeat=case.batch_count))
    item_count = int(np.count_nonzero(tokens.reply)) if case.job == "train" else case.batch_size
    return {
        "rate": item_count / seconds,
        "latency": seconds,
        "compile": max(0, first_seconds - seconds),
        "peak_host_mib": get_peak_host_mib(),
    }


if __name__ == "__main__":
    print(json.dumps(measure_case(BackboneCase(**json.loads(sys.argv[1])))), flush=True)
