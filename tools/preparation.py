"""Measures the time and peak memory of preparing the synthetic workload, and of loading it from the cache."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from bench.measurements import Measurements, get_peak_host_mib
from bench.runner import run_benchmark
from pytorch_baseline.workload import generate_dialogues

from emojax.data.buckets import BucketBatchSampler
from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.runs.settings import resolve_new_settings

MED_DIALOGUE_COUNT = 803_178
"""The size of the paper's corpus."""
CHUNK_SIZE = 50_000
"""The number of dialogues that are in memory at once while the workload is written."""


def write_dialogues(output_path: Path, dialogue_count: int) -> None:
    """Writes `dialogue_count` synthetic dialogues to the JSON Lines file `output_path`."""
    with output_path.open("w") as output_file:
        for seed, start in enumerate(range(0, dialogue_count, CHUNK_SIZE)):
            for dialogue in generate_dialogues(min(CHUNK_SIZE, dialogue_count - start), seed):
                print(json.dumps(dialogue.to_json()), file=output_file)


def measure_first_batch(data_path: str) -> Measurements:
    """Returns the seconds and the peak memory from `data_path` to the first batch of the `paper` preset."""
    start_time = time.perf_counter()
    settings = resolve_new_settings({"preset": "paper", "data": data_path})
    corpus = load_corpus(settings.extract_config(DataConfig))
    sampler = BucketBatchSampler(corpus.train, settings.batch_size, settings.buckets, settings.balance, settings.seed)
    example_indices, shape = next(sampler.iterate_batches(0))
    corpus.train.build_batch(example_indices, shape, len(corpus.vocabulary))
    return {"seconds": time.perf_counter() - start_time, "peak_host_mib": get_peak_host_mib()}


def print_measurements(dialogue_count: int) -> None:
    """Loads `dialogue_count` dialogues twice, each time in a new process, and prints the measurements."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_path = Path(temporary_directory, "dialogues.jsonl")
        write_dialogues(data_path, dialogue_count)
        os.sync()
        command = [sys.executable, __file__, f"--open={data_path}"]
        for stage in ("preparing", "loading from the cache"):
            measurements = run_benchmark(command, {"EMOJAX_CACHE": temporary_directory})
            summary = "{seconds:.1f} s, peak {peak_host_mib:,} MiB".format(**measurements)
            print(f"{dialogue_count:,} dialogues, {stage}: {summary}", flush=True)


def main() -> None:
    """Prints the measurements for each corpus size on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dialogues",
        dest="dialogue_counts",
        type=int,
        nargs="+",
        default=[MED_DIALOGUE_COUNT // 10, MED_DIALOGUE_COUNT],
        help="the corpus sizes to measure",
    )
    parser.add_argument("--open", dest="data_path", help=argparse.SUPPRESS)  # runs this script as the timed process
    arguments = parser.parse_args()
    if arguments.data_path:
        print(json.dumps(measure_first_batch(arguments.data_path)))
        return
    for dialogue_count in arguments.dialogue_counts:
        print_measurements(dialogue_count)


if __name__ == "__main__":
    main()
