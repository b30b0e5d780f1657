"""Saves evaluation results, and loads the saved reports."""

import json
import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from emojax.errors import UserError
from emojax.evaluation.evaluator import EvaluationResult, Evaluator, ReplyRecord
from emojax.evaluation.held_out_data import EvaluationConfig
from emojax.evaluation.report import EvaluationReport
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.io.atomic_write import write_atomically
from emojax.io.paths import resolve_run_path
from emojax.io.storage import path_exists, read_with_retries
from emojax.models.table import check_model_import_allowed
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import RUN_FILE, RunDirectory
from emojax.tracking.scores import log_scores

log = logging.getLogger(__name__)

DEFAULT_EVALUATION_STYLE = "paper"


def is_run_directory(directory: Path) -> bool:
    """Returns whether `directory` holds a training run."""
    return path_exists(directory / RUN_FILE)


def get_scores_path(directory: Path, split: str) -> Path:
    """Returns the path of the report on `split` in `directory`."""
    return directory / f"scores.{split}.json"


def get_replies_path(directory: Path, split: str) -> Path:
    """Returns the path of the per-reply records on `split` that belong to `directory`.

    The records contain text from the data, and run directories get shared. So a run's records are saved beside its
    directory, not inside it.
    """
    file_name = f"replies.{split}.jsonl"
    if is_run_directory(directory):
        return directory.parent / f"{directory.name}.{file_name}"
    return directory / file_name


def save_result(result: EvaluationResult, directory: Path) -> None:
    """Writes the report and the records of `result` to their paths for `directory`, replacing any earlier ones."""
    directory = resolve_run_path(directory)
    split = result.report.signature["split"]
    scores_path = get_scores_path(directory, split)
    replies_path = get_replies_path(directory, split)
    write_json_lines(result.records, replies_path)
    write_json_lines([result.report.to_json()], scores_path)
    log.info("Saved %s and %s", scores_path, replies_path)
    if is_run_directory(directory):
        _log_report(result.report, directory)


def save_result_if_writable(result: EvaluationResult, workdir: Path) -> None:
    """Saves `result` for the run in `workdir`. A failure only logs a warning, so a read-only run can be evaluated."""
    try:
        save_result(result, workdir)
    except UserError as error:
        log.warning("The scores are not saved: %s. python -m emojax.evaluate --output=DIR saves them elsewhere", error)


def collect_reports(
    paths: Iterable[Path], split: str, model_names: Collection[str] = ()
) -> dict[str, EvaluationReport]:
    """Returns the reports at `paths`, in order, by their locations. A report that is named twice is returned once.

    Args:
        paths: Run directories, output directories of evaluations, report files, and directories of report files, such
            as those in experiments/results.
        split: The split that the reports are for.
        model_names: The custom models that may be imported, to evaluate a run that has no report.

    Raises:
        UserError: If a path has no valid report on `split`, and is not a run that can be evaluated.
    """
    reports = {}
    for path in paths:
        report_paths = _list_report_files(path, split)
        for report_path in report_paths:
            reports[str(report_path)] = _read_report_file(report_path, split)
        if not report_paths:
            reports[str(path)] = load_or_compute_report(path, split, model_names)
    return reports


def load_or_compute_report(directory: Path, split: str, model_names: Collection[str] = ()) -> EvaluationReport:
    """Loads a saved report. A run that has none is evaluated with the default options, and the result is saved.

    Args:
        directory: A run directory, or the output directory of an evaluation.
        split: The split that the report is for.
        model_names: The custom models that may be imported.

    Returns:
        The report.

    Raises:
        UserError: If the report is for another checkpoint than the run's current one, or if there is no report and
            `directory` is not a run of a built-in model or of one of `model_names`.
    """
    scores_path = get_scores_path(directory, split)
    if path_exists(scores_path):
        report = EvaluationReport.read(scores_path)
        if is_run_directory(directory):
            _validate_checkpoint_step(report, directory, scores_path)
        return report
    if not is_run_directory(directory):
        raise UserError(f"{directory} has no {scores_path.name}; write one with python -m emojax.evaluate")
    model_name = RunDirectory.read(directory).settings.model
    check_model_import_allowed(model_name, model_name if model_name in model_names else None, directory)
    result = _evaluate_with_defaults(directory, split, model_name)
    save_result_if_writable(result, directory)
    return result.report


def write_json_lines(records: Iterable[ReplyRecord], path: Path) -> None:
    """Writes `records` to `path` atomically, as one JSON object per line."""
    text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    write_atomically(path, text.encode(errors="backslashreplace"))


def _list_report_files(path: Path, split: str) -> list[Path]:
    """Returns the JSON files that `path` is or contains, or none if it is a run or the output of an evaluation."""
    if read_with_retries(path, path.is_file):
        return [path]
    if is_run_directory(path) or path_exists(get_scores_path(path, split)):
        return []
    return sorted(read_with_retries(path, lambda: list(path.glob("*.json"))))


def _read_report_file(path: Path, split: str) -> EvaluationReport:
    report = EvaluationReport.read(path)
    if report.signature["split"] != split:
        raise UserError(f"{path} has scores on the {report.signature['split']} split, but `split` is {split}")
    return report


def _log_report(report: EvaluationReport, workdir: Path) -> None:
    """Sends the scores of the run in `workdir` to TensorBoard and its tracker, named SPLIT/STYLE/METRIC."""
    prefix = f"{report.signature['split']}/{report.signature['style']}"
    scores = {f"{prefix}/{name}": estimate.value for name, estimate in report.scores.items() if estimate is not None}
    log_scores(RunDirectory.read(workdir), scores, report.signature["step"])


def _validate_checkpoint_step(report: EvaluationReport, workdir: Path, scores_path: Path) -> None:
    report_step = report.signature.get("step")
    current_step = CheckpointStore(workdir).read_progress().inference_step
    if report_step != current_step:
        raise UserError(
            f"{scores_path} is for step {report_step}, but the run's current checkpoint is step {current_step};"
            " rerun python -m emojax.evaluate"
        )


def _evaluate_with_defaults(workdir: Path, split: str, model_name: str) -> EvaluationResult:
    log.info("Evaluating %s", workdir)
    responder = Responder(LoadedModel.load(workdir, "float32", model_name))
    evaluator = Evaluator(responder.model.run, EvaluationConfig(split=split))
    generation_config = GenerationConfig(style=DEFAULT_EVALUATION_STYLE)
    return evaluator.evaluate_model(responder, generation_config, Scorer(ResourceConfig()))
