"""The toy corpus, whose replies repeat a name from the context, and helpers that run the commands on it.

The stored runs in tests/fixtures/runs were trained on this corpus. They resume only while it stays exactly the same.
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import filelock

CONTEXTS = [
    ["Hello there.", "Yesterday I met {} at the market."],
    ["Do you know {}?"],
    ["What is new?", "Well, {} came by today.", "Oh, really?"],
    ["My friend {} has a new job."],
]
REPLIES = {"anger": "I really hate {} now.", "happy": "So glad that {} is here!", "sad": "Sorry, I miss {} too."}
FLAGS = [
    *(f"--{name}-size=32" for name in ("word", "encoder", "decoder", "attention")),
    *(f"--{name}-size=8" for name in ("emotion", "latent", "latent-hidden")),
    *("--steps=300", "--batch-size=16", "--buckets=1", "--valid-examples=32", "--learning-rate=0.01"),
]


class TrainedRun(NamedTuple):
    """A run directory, with the output of the command that trained it."""

    workdir: Path
    stdout: str
    stderr: str


def generate_records(record_count, seed):
    """Yields context and response pairs, each with a random `name` that is almost certainly unique."""
    rng = random.Random(seed)
    for _ in range(record_count):
        name = "Q" + "".join(rng.choices("bcdfghklmnprstvzaeiou", k=8))
        emotion = rng.choice(list(REPLIES))
        turns = [turn.format(name) for turn in rng.choice(CONTEXTS)]
        yield {"context": turns, "response": REPLIES[emotion].format(name), "emotion": emotion, "name": name}


def write_json_lines(path, records):
    """Writes `records` to `path`, and returns `path`."""
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_corpus(directory):
    """Writes the corpus's three splits into `directory`, and returns `directory`."""
    for seed, (split, record_count) in enumerate({"train": 600, "valid": 40, "test": 200}.items()):
        write_json_lines(directory / f"{split}.jsonl", generate_records(record_count, seed))
    return directory


def run_command_in_subprocess(command, *flags, cwd=None, **environment):
    """Runs `python -m emojax.COMMAND` with additional `environment` variables, and returns the completed process."""
    arguments = [sys.executable, "-m", f"emojax.{command}", *map(str, flags)]
    return subprocess.run(arguments, capture_output=True, encoding="utf-8", cwd=cwd, env=os.environ | environment)


def train_once(workdir, *flags):
    """Returns the `TrainedRun` in `workdir`. Of all pytest-xdist workers that ask for it, only the first trains it."""
    workdir.parent.mkdir(parents=True, exist_ok=True)
    output_path = workdir.with_name(f"{workdir.name}.output.json")
    with filelock.FileLock(workdir.with_name(f"{workdir.name}.lock")):
        if not output_path.exists():
            process = run_command_in_subprocess("train", f"--workdir={workdir}", *flags)
            assert process.returncode == 0, process.stderr
            output_path.write_text(json.dumps({"stdout": process.stdout, "stderr": process.stderr}))
    return TrainedRun(workdir, **json.loads(output_path.read_text()))
