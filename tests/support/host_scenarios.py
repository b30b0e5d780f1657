"""A command that runs one multi-host scenario: `python -m tests.support.host_scenarios SCENARIO HOST_FLAGS`."""

import argparse
import functools
import sys
import time

import jax
from jax.experimental.compilation_cache import compilation_cache

from emojax.cli.entry_point import run_command
from emojax.cli.parser import CommandParser
from emojax.runtime.distributed import all_gather_integers, is_primary_host, run_on_primary_host_first

SHUTDOWN_TIMEOUT_SECONDS = 1
"""Replaces the 300 seconds of JAX's shutdown barrier."""


def work_on_primary_host() -> None:
    """Keeps the primary host busy for longer than the shutdown timeout, after the others have finished."""
    with run_on_primary_host_first():
        pass
    if is_primary_host():
        time.sleep(4 * SHUTDOWN_TIMEOUT_SECONDS)
        print("finished")


def count_cache_hits() -> None:
    """Compiles a program of all hosts twice, as a restart would, and prints each host's number of cache hits."""
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_compilation_cache_dir", f"{jax.config.jax_compilation_cache_dir}/{jax.process_index()}")
    compilation_cache.reset_cache()
    for _ in range(2):
        jax.clear_caches()
        all_gather_integers([1, 2])
    print(*all_gather_integers([events.count("/jax/compilation_cache/cache_hits")]).ravel())


SCENARIOS = {scenario.__name__: scenario for scenario in (work_on_primary_host, count_cache_hits)}


def main(arguments: argparse.Namespace) -> None:
    SCENARIOS[arguments.scenario]()


if __name__ == "__main__":
    jax.distributed.initialize = functools.partial(
        jax.distributed.initialize, shutdown_timeout_seconds=SHUTDOWN_TIMEOUT_SECONDS
    )
    if "--report-gpu" in sys.argv:
        jax.default_backend = lambda: "gpu"
    parser = CommandParser("host_scenarios", __doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("--report-gpu", action="store_true", help="make JAX report its CPU backend as a GPU backend")
    parser.add_distributed_flags()
    run_command(parser, main)
