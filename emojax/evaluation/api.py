"""Evaluation from Python, with the options and the results of `python -m emojax.evaluate`."""

import dataclasses
import difflib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from emojax.config import BaseConfig
from emojax.errors import UserError
from emojax.evaluation.evaluation_job import EvaluationJob, select_default_options
from emojax.evaluation.evaluator import Evaluator, ReplyRecord
from emojax.evaluation.held_out_data import EvaluationConfig
from emojax.evaluation.requirements import enforce_requirements, parse_requirements
from emojax.evaluation.scorer import ResourceConfig
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.io.paths import parse_run_path
from emojax.runs.run_directory import RunDirectory

PathArgument = str | os.PathLike[str]

_CONFIG_CLASSES = (EvaluationConfig, GenerationConfig, ResourceConfig)


def evaluate_run(
    run: PathArgument | Responder,
    *,
    replies_from: PathArgument | Sequence[str] | None = None,
    output: PathArgument | None = None,
    require: str | Sequence[str] | None = None,
    precision: str | None = None,
    model: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Scores a run's model, or another system's replies, on the run's held-out data, and saves the scores.

    Args:
        run: A run directory, or a `Responder` from `emojax.load` or `emojax.fit`.
        replies_from: Another system's replies to the prompts of `build_prompts`, as a list of strings or as the path of
            a file. Default: the run's model replies.
        output: The directory to save in. Default: the run directory, or NAME.scored beside a file of replies. The
            scores of a list of replies, and those that `require` checks, are saved only if `output` is given.
        require: Thresholds that the scores must meet, as in "emotion_accuracy>=0.85,disfluent<=0.1". They change the
            default `style` from "paper" to "best", and ban profanity, as the server does.
        precision: The dtype of matrix multiplications. Default: that of a `Responder`, and otherwise "float32".
        model: The `package.module:NAME` of the model in a run directory, if it is custom.
        **options: The fields of `EvaluationConfig`, `GenerationConfig` and `ResourceConfig`, such as `split`,
            `replies`, `style` and `judge`.

    Returns:
        The object that `evaluate --json` prints: each metric's value or None by name, with `intervals`, `caveats`,
        `references` and `signature`. In a multi-host job, it is empty on all hosts but the primary one.

    Raises:
        UserError: If an option is unknown or invalid, or if the replies do not match the prompts.
        UnmetRequirementError: After saving, if a score does not meet `require`.
    """
    _validate_option_names(options)
    requirements = parse_requirements(require)
    options = select_default_options(requirements) | options
    responder = run if isinstance(run, Responder) else None
    if responder and precision not in (None, responder.model.precision):
        raise UserError(f"`precision`={precision} differs from the responder's, which is {responder.model.precision}")

    job = EvaluationJob(
        workdir=_get_workdir(run),
        responder=responder,
        config=_build_config(EvaluationConfig, options),
        generation_config=_build_config(GenerationConfig, options),
        resource_config=_build_config(ResourceConfig, options),
        precision=responder.model.precision if responder else precision or "float32",
        model=model,
        external_replies=_parse_external_replies(replies_from),
        output_directory=None if output is None else parse_run_path(output),
        requirements=requirements,
    )
    result = job.evaluate()
    if result is None:
        return {}
    job.save(result)
    enforce_requirements(requirements, result.report)
    return job.build_summary(result)


def build_prompts(run: PathArgument | Responder, **options: Any) -> list[ReplyRecord]:
    """Returns the prompts that another system must reply to, in order, for `evaluate_run` to score it.

    Args:
        run: A run directory or a `Responder`, which supplies the data and the emotions.
        **options: The same options as for `evaluate_run`. Only the fields of `EvaluationConfig` affect the prompts.

    Returns:
        One dictionary per prompt, with its `context`, which is a list of turns, and its target `emotion`.
    """
    _validate_option_names(options)
    return Evaluator(RunDirectory.read(_get_workdir(run)), _build_config(EvaluationConfig, options)).build_prompts()


def _get_workdir(run: PathArgument | Responder) -> Path:
    if isinstance(run, Responder):
        return run.model.run.path
    if not isinstance(run, str | os.PathLike):
        raise UserError(f"`run` must be a run directory or a responder, not {run!r}")
    return parse_run_path(run)


def _parse_external_replies(replies_from: PathArgument | Sequence[str] | None) -> Path | Sequence[str] | None:
    if replies_from is None:
        return None
    if isinstance(replies_from, str | os.PathLike):
        return Path(replies_from).expanduser()
    if not isinstance(replies_from, Sequence) or not all(isinstance(text, str) for text in replies_from):
        raise UserError("`replies_from` must be the path of a file, or a list of strings")
    return replies_from


def _validate_option_names(options: Mapping[str, Any]) -> None:
    known_names = [field.name for config_class in _CONFIG_CLASSES for field in dataclasses.fields(config_class)]
    for name in options:
        if name not in known_names:
            close_matches = difflib.get_close_matches(name, known_names, n=1)
            suggestion = f"did you mean {close_matches[0]}?" if close_matches else f"use {', '.join(known_names)}"
            raise UserError(f"unknown option {name!r}; {suggestion}")


def _build_config[Config: BaseConfig](config_class: type[Config], options: Mapping[str, Any]) -> Config:
    """Returns a `config_class` with those of `options` that are its fields. A path object becomes a string."""
    values = {name: value for name, value in options.items() if name in config_class.__dataclass_fields__}
    paths = {name: os.fspath(value) for name, value in values.items() if isinstance(value, os.PathLike)}
    return config_class(**(values | paths))
