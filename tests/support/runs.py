"""Helpers that copy, resume and inspect trained runs."""

import contextlib
import dataclasses
import functools
import shutil
from unittest import mock

import jax
import numpy as np

from emojax.inference.responder import Responder
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import METRICS_FILE, SETTINGS_FILE
from emojax.runs.settings import read_settings
from emojax.training import loop
from emojax.training.run_setup import train
from tests.support import toy

NONDETERMINISTIC_KEYS = ("tokens_per_second", "compile_seconds", "save_seconds", "phase")
"""The keys of metrics.jsonl that are not compared between runs: the timings, and the only non-numeric value."""

_MEMOIZED_STEP_BUILDERS = {
    name: functools.cache(getattr(loop, name)) for name in ("make_optimizer", "make_train_step", "make_valid_step")
}


def replace_params(responder, params):
    """Returns a responder with the model of `responder`, but with `params`."""
    return Responder(dataclasses.replace(responder.model, params=jax.device_put(params, jax.devices()[0])))


def copy_run(trained_run, parent_directory):
    """Copies the directory of a `TrainedRun` into `parent_directory`, and returns the copy's path."""
    return shutil.copytree(trained_run.workdir, parent_directory / "run")


def read_run_settings(trained_run):
    """Returns the settings of a `TrainedRun`, as overrides for `train`."""
    return read_settings(trained_run.workdir / SETTINGS_FILE)


def read_step_metrics(workdir):
    """Returns the records of metrics.jsonl in `workdir` by step, without `NONDETERMINISTIC_KEYS`."""
    records = toy.parse_json_lines((workdir / METRICS_FILE).read_text())
    return {
        record["step"]: {key: value for key, value in record.items() if key not in NONDETERMINISTIC_KEYS}
        for record in records
    }


def load_model(workdir):
    """Returns the `LoadedModel` that `emojax.load(workdir)` would wrap."""
    return LoadedModel.load(workdir, "float32", None)


def assert_trees_equal(actual, expected):
    """Asserts that the pytrees `actual` and `expected` have the same structure and exactly equal leaves."""
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@contextlib.contextmanager
def reuse_traced_steps():
    """Makes equal models share their jitted steps across calls of `train`, which saves tracing them again.

    Do not combine it with `override_tuning`, which is not part of the cache key.
    """
    with mock.patch.multiple(loop, **_MEMOIZED_STEP_BUILDERS):
        yield


def train_with_cached_steps(workdir, overrides, stop_after=None):
    """Calls `train` inside `reuse_traced_steps`."""
    with reuse_traced_steps():
        return train(workdir, overrides, stop_after)
