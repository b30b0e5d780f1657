"""Dialogue models that generate replies with a target emotion.

responder = emojax.fit("runs/me_vrpg", steps=2000)  # or, once it is trained, emojax.load("runs/me_vrpg")
responder.respond(["How was your day?", "I lost my keys."], emotion="sad").text
emojax.score(responder)["emotion_accuracy"]

Each function imports its implementation when it is called, so that the text and data packages can be used without JAX.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from emojax.errors import UserError
from emojax.runtime.root_logger import preserve_root_logger

if TYPE_CHECKING:
    from emojax.inference.responder import Responder

__all__ = ["UserError", "fit", "load", "score"]


def load(
    workdir: str | os.PathLike[str], *, precision: str = "float32", model: str | None = None, all_devices: bool = False
) -> "Responder":
    """Loads the best checkpoint of a run, or the latest if the run has no best checkpoint yet.

    Args:
        workdir: The run directory or export, as a local path or a `gs://` URL.
        precision: The dtype of matrix multiplications. "bfloat16" is faster for large vocabularies, but a reply may
            then depend on the rest of its batch.
        model: The `package.module:NAME` of the run's model, if it is custom. A run cannot import a module unless this
            argument names it.
        all_devices: Whether to shard batches over the devices of all hosts, which must then all make the same calls.

    Returns:
        A `Responder`, which generates and scores replies.

    Raises:
        UserError: If `workdir` is not a run with a checkpoint, or its model is custom and `model` does not name it.
    """
    with preserve_root_logger():
        from emojax.inference.responder import Responder
        from emojax.io.paths import parse_run_path
        from emojax.runs.loaded_model import LoadedModel

        return Responder(LoadedModel.load(parse_run_path(workdir), precision, model, all_devices))


def fit(
    workdir: str | os.PathLike[str],
    *,
    callback: Callable[[dict[str, Any]], object] | None = None,
    config: str | os.PathLike[str] | None = None,
    stop_after: int | None = None,
    profile: bool = False,
    **settings: Any,
) -> "Responder":
    """Trains a new run, or resumes the one in `workdir`, to the same parameters as `python -m emojax.train`.

    In the main thread, SIGINT and SIGTERM save a checkpoint, and then reach the handler that the caller has installed.

    Args:
        workdir: The run directory, as a local path or a `gs://` URL.
        callback: Called in this thread with each record of metrics.jsonl. If it returns true, training saves that
            step and pauses. An exception from it ends training at the latest checkpoint, and propagates.
        config: A YAML or JSON file of settings, which `settings` override.
        stop_after: The number of further steps after which to save and pause. Default: train to the end.
        profile: Whether to write a profiler trace of the first steps.
        **settings: The settings of the command, with underscores for hyphens, as in `batch_size=32`.

    Returns:
        What `load(workdir)` returns afterwards.

    Raises:
        UserError: If a setting is unknown or invalid, the data is invalid, or training diverges or is out of memory.
    """
    with preserve_root_logger():
        from emojax.training.api import train_run

        run = train_run(workdir, settings, callback, config, stop_after, profile)
    return load(run.path, model=run.settings.model)


def score(run: "str | os.PathLike[str] | Responder", **options: Any) -> dict[str, Any]:
    """Evaluates a run on its held-out data, and saves the scores, as `python -m emojax.evaluate` does.

    Args:
        run: A run directory, or a `Responder` from `load` or `fit`.
        **options: The flags of the command, with underscores for hyphens, as in `split="valid"`.
            `emojax.evaluation.api.evaluate_run` documents them.

    Returns:
        The object that the command prints as JSON: each metric's value by name, with its interval under "intervals".

    Raises:
        UserError: If an option is unknown or invalid.
    """
    with preserve_root_logger():
        from emojax.evaluation.api import evaluate_run

        return evaluate_run(run, **options)
