"""A complete evaluation, from paths to saved files: where results may be written, and what each host does."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from emojax.errors import UserError
from emojax.evaluation.evaluator import EvaluationResult, Evaluator
from emojax.evaluation.held_out_data import EvaluationConfig
from emojax.evaluation.requirements import Requirement
from emojax.evaluation.score_files import (
    DEFAULT_EVALUATION_STYLE,
    get_replies_path,
    is_run_directory,
    save_result,
    save_result_if_writable,
    write_json_lines,
)
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.inference.banned_phrases import PROFANITY
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.io.input_files import is_stream
from emojax.io.paths import resolve_run_path
from emojax.io.storage import path_exists
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import RunDirectory
from emojax.runtime.distributed import is_primary_host
from emojax.runtime.precision import resolve_compute_dtype

SERVED_STYLE = GenerationConfig().style


def select_default_options(requirements: Sequence[Requirement]) -> dict[str, Any]:
    """Returns the default generation options of an evaluation. A check of `requirements` uses those that are served."""
    if requirements:
        return {"style": SERVED_STYLE, "banned": (PROFANITY,)}
    return {"style": DEFAULT_EVALUATION_STYLE}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    """The inputs and the output location of one evaluation. In a multi-host job, every host makes the same calls.

    Attributes:
        workdir: The run directory, which supplies the data, the labels and the vocabulary.
        config: The data and the examples to evaluate on.
        generation_config: The search options of the run's model.
        resource_config: The pretrained resources of the metrics.
        precision: The compute precision of the model and the judges.
        model: The `package.module:NAME` of the run's model, if it is custom.
        responder: The run's model, if it is already loaded.
        external_replies: A file or a list of replies to evaluate in place of the run's model.
        output_directory: Where to save the result. Default: `workdir`, NAME.scored beside a file of replies, or
            nowhere for a list of replies, and for a check of `requirements`, which must not replace the run's scores.
        requirements: The thresholds whose outcomes the summary and the text include.
    """

    workdir: Path
    config: EvaluationConfig
    generation_config: GenerationConfig
    resource_config: ResourceConfig
    precision: str = "float32"
    model: str | None = None
    responder: Responder | None = None
    external_replies: Path | Sequence[str] | None = None
    output_directory: Path | None = None
    requirements: Sequence[Requirement] = ()

    def write_prompts(self, prompts_path: Path) -> None:
        """Writes the prompts for an external system to `prompts_path`, which must not exist."""
        run = RunDirectory.read(self.workdir)
        if not is_primary_host():
            return
        if path_exists(prompts_path):
            raise UserError(f"`prompts_path`={prompts_path} already exists; remove it, or choose another path")
        write_json_lines(Evaluator(run, self.config).build_prompts(), prompts_path)

    def evaluate(self) -> EvaluationResult | None:
        """Evaluates the run's model on the devices of all hosts, or the external replies on the primary host.

        Returns:
            The result on the primary host, and None on the other hosts.

        Raises:
            UserError: Before any evaluation, if `save` would overwrite a run's scores or the external replies.
        """
        run = RunDirectory.read(self.workdir)
        if self.external_replies is not None and not is_primary_host():
            return None
        self._validate_output_directory()
        scorer = Scorer(self.resource_config, str(resolve_compute_dtype(self.precision)))
        if isinstance(self.external_replies, Path):
            return Evaluator(run, self.config).evaluate_file(self.external_replies, scorer)
        if self.external_replies is not None:
            return Evaluator(run, self.config).evaluate_texts(self.external_replies, scorer)
        responder = self.responder or self._load_responder()
        result = Evaluator(run, self.config).evaluate_model(responder, self.generation_config, scorer)
        return result if is_primary_host() else None

    def build_summary(self, result: EvaluationResult) -> dict[str, Any]:
        """Returns the JSON output for the `result` of `evaluate`, with the outcome of each requirement."""
        outcomes = [requirement.to_json(result.report) for requirement in self.requirements]
        return {**result.report.build_summary(), "requirements": outcomes}

    def format_text(self, result: EvaluationResult) -> str:
        """Returns the text output for the `result` of `evaluate`, which ends with the outcome of each requirement."""
        outcomes = "\n".join(requirement.format_outcome(result.report) for requirement in self.requirements)
        return f"{result.report.format_text()}\n\n{outcomes}".rstrip()

    def save(self, result: EvaluationResult) -> None:
        """Saves the `result` of `evaluate`. If the default location in `workdir` is read-only, only logs a warning."""
        output_directory = self._resolve_output_directory()
        if output_directory:
            save_result(result, output_directory)
        elif self.external_replies is None and not self.requirements:
            save_result_if_writable(result, self.workdir)

    def _load_responder(self) -> Responder:
        return Responder(LoadedModel.load(self.workdir, self.precision, self.model, all_devices=True))

    def _resolve_output_directory(self) -> Path | None:
        """Returns the directory to save in, or None for the default location in `workdir` and for a list."""
        if isinstance(self.external_replies, Path) and not self.output_directory and not self.requirements:
            if is_stream(self.external_replies):
                raise UserError("`replies_from` is a pipe, so `output` must name the directory for the scores")
            return self.external_replies.with_name(f"{self.external_replies.stem}.scored")
        return self.output_directory

    def _validate_output_directory(self) -> None:
        directory = self._resolve_output_directory()
        if directory is None:
            return
        is_workdir = resolve_run_path(directory) == resolve_run_path(self.workdir)
        is_evaluated_run = is_workdir and self.external_replies is None
        if is_run_directory(directory) and not is_evaluated_run:
            raise UserError(
                f"`output`={directory} is a run directory, whose scores would be overwritten; choose another directory"
            )
        saved_replies_path = resolve_run_path(get_replies_path(directory, self.config.split))
        if isinstance(self.external_replies, Path) and saved_replies_path == self.external_replies.resolve():
            raise UserError(f"`output`={directory} would overwrite {self.external_replies}; choose another directory")
