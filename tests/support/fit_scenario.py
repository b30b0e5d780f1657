"""Resumes a run with `emojax.fit` inside an event loop, and prints the process-wide settings before and after."""

import asyncio
import json
import logging
import os
import signal
import sys
from unittest import mock

import jax

import emojax
from emojax.runtime import allocator


def read_process_settings():
    loggers = map(logging.getLogger, ("", "emojax", "absl", "asyncio"))
    return {
        "jax": {name: repr(value) for name, value in jax.config.values.items()},
        "logging": [repr((logger.level, logger.handlers, logger.propagate)) for logger in loggers],
        "signals": [id(signal.getsignal(number)) for number in signal.Signals],
        "environment": dict(os.environ),
        "hooks": repr((sys.stdout, sys.stderr, sys.excepthook, sys.unraisablehook)),
        "mallopt_calls": allocator._GLIBC.mallopt.call_count,
    }


async def run_cell(workdir):
    before = read_process_settings()
    emojax.fit(workdir, steps=301)
    print(json.dumps([before, read_process_settings()]))


if __name__ == "__main__":
    allocator._GLIBC = mock.Mock()
    asyncio.run(run_cell(sys.argv[1]))
