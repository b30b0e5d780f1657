"""Repeatedly kills and resumes a training run, and checks that it ends bit for bit as an uninterrupted run does.

    python -m tools.check_crash_recovery [--kills=20] [--hosts=1] [flags of emojax.train]

Without flags of emojax.train, it trains a tiny model. With --hosts=2, two processes connect over loopback. One is
killed, and the other must then exit with an error. The first kills precede the first checkpoint. Once the run has saved
its settings, it is resumed with --workdir alone.
"""

import argparse
import enum
import itertools
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import orbax.checkpoint as ocp

from tests.support.processes import (
    HOST_FAILURE_TIMEOUT_SECONDS,
    POLL_INTERVAL_SECONDS,
    get_latest_checkpoint_step,
    read_metrics,
    start_processes,
    train_to_completion,
    wait_for_exit,
)

TINY_MODEL_FLAGS = [
    *(f"--{name}-size=32" for name in ("word", "encoder", "decoder", "attention", "latent-hidden")),
    *("--vocab-size=500", "--steps=1200", "--batch-size=16", "--buckets=2", "--valid-examples=64"),
    *("--valid-every=40", "--patience=1000"),
]
MAX_KILL_STEP_FRACTION = 0.8
"""Kills target only this first fraction of the steps, so that the run cannot finish before one."""


class Stage(enum.StrEnum):
    """What the process is doing when it is killed."""

    SETUP = "the setup"  # the settings are saved, but the corpus may not be prepared yet
    FIRST_STEPS = "the first steps"  # the run's files are written, but no checkpoint is
    STARTUP = "startup"
    TRAINING = "training"
    SAVE = "a save"
    PHASE_CHANGE = "the phase change"


INITIAL_KILL_FRACTION = 0.2
"""The fraction of the kills that precede the first checkpoint."""
STAGE_CYCLE = (Stage.SAVE, Stage.TRAINING, Stage.PHASE_CHANGE, Stage.TRAINING, Stage.STARTUP)
MAX_DELAY_SECONDS = {
    Stage.SETUP: 0,
    Stage.FIRST_STEPS: 0.03,
    Stage.STARTUP: 8,
    Stage.TRAINING: 0.03,
    Stage.SAVE: 0.03,
    Stage.PHASE_CHANGE: 1,
}
"""The upper bound of the random delay between reaching a stage and the kill."""


class KillPoint(NamedTuple):
    """When to kill: during `stage`, once the run has logged `step`. A kill before training ignores `step`."""

    step: int
    stage: Stage


class FinalState(NamedTuple):
    """Everything that must be identical in the killed and the uninterrupted run."""

    settings_json: str
    array_bytes: list[bytes]  # of the latest checkpoint's parameters and optimizer state
    progress_json: str  # includes the choice of the best step
    validation_losses: list[tuple[int, float]]  # each with its step


def plan_kill_points(reference_workdir: Path, kill_count: int, rng: random.Random) -> list[KillPoint]:
    """Returns `kill_count` kill points, drawn with `rng` from the schedule in `reference_workdir`, ordered by step."""
    schedule = json.loads((reference_workdir / "run.json").read_text())["schedule"]
    initial_kill_count = math.ceil(kill_count * INITIAL_KILL_FRACTION)
    initial_stages = [Stage.SETUP, *[Stage.FIRST_STEPS] * kill_count][:initial_kill_count]
    kill_points = []
    for stage in itertools.islice(itertools.cycle(STAGE_CYCLE), kill_count - initial_kill_count):
        if stage is Stage.PHASE_CHANGE:
            step = schedule["starts"][-1]
        else:
            step = rng.randrange(int(schedule["steps"] * MAX_KILL_STEP_FRACTION))
        kill_points.append(KillPoint(step, stage))
    return [KillPoint(0, stage) for stage in initial_stages] + sorted(kill_points)


def select_train_flags(workdir: Path, train_flags: Sequence[str]) -> list[str]:
    """Returns the flags that start a run with `train_flags` in `workdir`, or that resume it if it has saved them."""
    settings_path = workdir / "settings.json"
    if not settings_path.exists():
        return [*train_flags, f"--workdir={workdir}"]
    model_name = json.loads(settings_path.read_text())["model"]
    if ":" in model_name:  # a custom model is imported only if the command names it
        return [f"--model={model_name}", f"--workdir={workdir}"]
    return [f"--workdir={workdir}"]


def list_temporary_checkpoints(workdir: Path) -> set[Path]:
    """Returns the directories of the unfinished saves in `workdir`."""
    return set(workdir.glob("checkpoints/*tmp*"))


def wait_for_kill_point(kill_point: KillPoint, workdir: Path, process: subprocess.Popen) -> None:
    """Returns when `process`, which is training in `workdir`, has reached `kill_point` or has exited."""
    if kill_point.stage is Stage.STARTUP:
        return
    stale_checkpoints = list_temporary_checkpoints(workdir)
    start_time = time.time()

    def has_opened_metrics() -> bool:
        # Until this process rewrites the file, it holds the records of the previous one.
        metrics_path = workdir / "metrics.jsonl"
        return metrics_path.exists() and metrics_path.stat().st_mtime > start_time

    def has_logged_step() -> bool:
        return has_opened_metrics() and any(record["step"] >= kill_point.step for record in read_metrics(workdir))

    def is_saving() -> bool:
        return bool(list_temporary_checkpoints(workdir) - stale_checkpoints)

    def has_reached_kill_point() -> bool:
        if kill_point.stage is Stage.SETUP:
            return (workdir / "settings.json").exists()
        if kill_point.stage is Stage.FIRST_STEPS:
            return has_opened_metrics()
        return has_logged_step() and (kill_point.stage is not Stage.SAVE or is_saving())

    while process.poll() is None and not has_reached_kill_point():
        time.sleep(POLL_INTERVAL_SECONDS)


def train_until_killed(
    kill_point: KillPoint, workdir: Path, train_flags: Sequence[str], host_count: int, rng: random.Random
) -> None:
    """Starts or resumes training, kills a random host, and checks that all hosts exit with an error.

    Args:
        kill_point: When to kill.
        workdir: The run directory.
        train_flags: The flags of emojax.train, without --workdir.
        host_count: The number of processes.
        rng: Chooses the host and the delay.
    """
    with start_processes("train", select_train_flags(workdir, train_flags), host_count) as processes:
        target_process = rng.choice(processes)
        wait_for_kill_point(kill_point, workdir, target_process)
        time.sleep(rng.uniform(0, MAX_DELAY_SECONDS[kill_point.stage]))
        if target_process.poll() is not None:
            sys.exit(f"training exited before it could be killed:\n{wait_for_exit(target_process).stderr}")
        target_process.kill()
        kill_time = time.monotonic()
        if any(wait_for_exit(process, HOST_FAILURE_TIMEOUT_SECONDS).status == 0 for process in processes):
            sys.exit("a host exited with status 0 after the kill")
        exit_seconds = time.monotonic() - kill_time

    saved_step = get_latest_checkpoint_step(workdir)
    saved_state = f"step {saved_step}" if saved_step else "no checkpoint"
    message = f"Killed during {kill_point.stage}, with {saved_state} saved"
    if list_temporary_checkpoints(workdir):
        message += " and one save unfinished"
    if host_count > 1:
        message += f"; all hosts had exited after {exit_seconds:.0f} s"
    print(message, flush=True)


def read_final_state(workdir: Path) -> FinalState:
    """Returns the state of the finished run in `workdir`."""
    checkpoint_directory = workdir.resolve() / "checkpoints" / str(get_latest_checkpoint_step(workdir))
    trees = [ocp.StandardCheckpointer().restore(checkpoint_directory / item) for item in ("params", "optimizer")]
    validation_records = [record for record in read_metrics(workdir) if "valid_loss" in record]
    return FinalState(
        settings_json=(workdir / "settings.json").read_text(),
        array_bytes=[leaf.tobytes() for leaf in jax.tree.leaves(trees)],
        progress_json=(checkpoint_directory / "progress" / "metadata").read_text(),
        validation_losses=[(record["step"], record["valid_loss"]) for record in validation_records],
    )


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of this tool's own flags."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--kills", type=int, default=20, metavar="N", help="the number of kills (default: 20)")
    parser.add_argument("--hosts", type=int, default=1, metavar="N", help="the number of processes (default: 1)")
    parser.add_argument(
        "--reference",
        type=Path,
        metavar="DIR",
        help="a finished, uninterrupted run with the same flags and hosts (default: train one first)",
    )
    return parser


def main() -> None:
    """Runs the check, and exits with a message if it fails."""
    arguments, train_flags = build_parser().parse_known_args()
    train_flags = train_flags or TINY_MODEL_FLAGS
    rng = random.Random()
    with tempfile.TemporaryDirectory() as temporary_directory:
        reference_workdir = arguments.reference
        if reference_workdir is None:
            reference_workdir = Path(temporary_directory, "reference")
            train_to_completion([*train_flags, f"--workdir={reference_workdir}"], arguments.hosts)

        workdir = Path(temporary_directory, "killed")
        for kill_point in plan_kill_points(reference_workdir, arguments.kills, rng):
            train_until_killed(kill_point, workdir, train_flags, arguments.hosts, rng)
        train_to_completion(select_train_flags(workdir, train_flags), arguments.hosts)

        if read_final_state(workdir) != read_final_state(reference_workdir):
            sys.exit("the final state of the killed run differs from that of the uninterrupted run")
        print(f"After {arguments.kills} kills, the final state equals that of the uninterrupted run")


if __name__ == "__main__":
    main()
