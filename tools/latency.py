"""Times single replies of a trained run: from the start of `emojax.generate`, and through the Python API when warm."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Sequence
from pathlib import Path

import emojax
from emojax.inference.generation_config import STYLES
from emojax.inference.responder import Responder

CONTEXTS = [
    ["I got the job!"],
    ["How was your day?", "I lost my keys."],
    ["Do you have plans for the weekend?", "Not yet, why?", "My sister is coming, and we want to go hiking."],
    ["That film was far too long, and the ending made no sense to me at all."],
]
REPEAT_COUNT = 5


def compute_95th_percentile(values: Sequence[float]) -> float:
    """Returns the 95th percentile of `values`."""
    return statistics.quantiles(values, n=20)[-1]


def time_first_reply(run_directory: Path, input_path: Path) -> float:
    """Returns the seconds from starting `emojax.generate` on `run_directory` and `input_path` to its first line."""
    command = [sys.executable, "-m", "emojax.generate", f"--workdir={run_directory}", f"--input={input_path}"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        assert json.loads(process.stdout.readline())["response"]
        return time.perf_counter() - start_time


def time_warm_replies(responder: Responder, style: str) -> list[float]:
    """Returns the seconds of repeated calls of `responder` in `style`, for each context and emotion."""
    durations = []
    for context in CONTEXTS:
        for emotion in responder.emotions:
            generate_reply = functools.partial(responder.respond, context, emotion, style=style)
            generate_reply()  # compiles any new shape
            durations += timeit.repeat(generate_reply, number=1, repeat=REPEAT_COUNT)
    return durations


def main() -> None:
    """Prints the latencies of the run that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path, help="the directory of a trained run")
    run_directory = parser.parse_args().run_directory

    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory, "input.jsonl")
        input_path.write_text("".join(json.dumps({"context": context}) + "\n" for context in CONTEXTS))
        time_first_reply(run_directory, input_path)  # fills the compilation cache
        durations = [time_first_reply(run_directory, input_path) for _ in range(REPEAT_COUNT)]
    median_seconds = statistics.median(durations)
    print(f"generate's first reply: {median_seconds:.1f} s ({min(durations):.1f} to {max(durations):.1f})")

    responder = emojax.load(run_directory)
    for style in STYLES:
        durations = time_warm_replies(responder, style)
        median_ms = 1000 * statistics.median(durations)
        percentile_ms = 1000 * compute_95th_percentile(durations)
        print(f"a warm reply, {style}: {median_ms:.1f} ms, 95th percentile {percentile_ms:.1f} ms")


if __name__ == "__main__":
    main()
