"""Trains and evaluates a list of models, and writes one result file for each run."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import emojax
from emojax.cli.parser import CommandParser, parse_path
from emojax.evaluation.evaluator import Evaluator
from emojax.evaluation.held_out_data import EvaluationConfig
from emojax.evaluation.score_files import save_result
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.runs.run_directory import METRICS_FILE
from emojax.runtime.precision import PRECISIONS, resolve_compute_dtype
from paper.result_files import DECIMAL_COUNT, write_result

PATIENCE = 1000
"""The early-stopping patience, which is large enough that every model trains for all its steps."""
RESUMING_HELP = """
Each run writes a small file to results/NAME, and NAME.md is generated from all the files there. A run whose file exists
is skipped, and an unfinished run resumes. With `--models` and no model after it, only the page is generated.
"""


class ExperimentParser(CommandParser):
    """The flags that both comparisons share. Any other flag is collected in `train_flags`, for `emojax.train`."""

    def __init__(self, script_name: str, description: str | None, default_models: Sequence[str]) -> None:
        super().__init__("train", f"{(description or '').strip()}\n{RESUMING_HELP}")
        self.prog = f"python experiments/{script_name}"
        self.usage = "%(prog)s NAME [flags] [flags of emojax.train, which apply to every model]"
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        self.add_argument("name", metavar="NAME", help="the name of the page and of its results directory")
        self.add_argument(
            "--models",
            nargs="*",
            default=default_models,
            metavar="MODEL[@SEED]",
            help="the runs to train (default: the paper's models, and two more seeds of its proposed model)",
        )
        self.add_argument(
            "--runs",
            dest="runs_directory",
            type=parse_path,
            default=Path("runs"),
            metavar="DIR",
            help="the parent of the run directories (default: runs)",
        )
        self.add_argument(
            "--pages",
            dest="pages_directory",
            type=parse_path,
            default=Path(__file__).parents[1],
            metavar="DIR",
            help="the directory for the page and its results (default: this script's directory)",
        )
        self.add_argument(
            "--judge", metavar="DIR", help="an output of python -m emojax.judge (default: the bundled classifier)"
        )
        self.add_argument(
            "--score-vectors", dest="vectors", metavar="FILE", help="word vectors for the embedding metrics"
        )
        self.add_argument(
            "--fluency",
            default="distilbert/distilgpt2",
            metavar="NAME",
            help="the language model that scores fluency, or empty for none (default: %(default)s)",
        )
        self.add_argument(
            "--replies", type=int, default=1600, metavar="N", help="the replies to evaluate (default: %(default)s)"
        )
        self.add_argument(
            "--precision",
            choices=PRECISIONS,
            default="auto",
            help="the dtype of matrix multiplications, which must be the same in all runs of a page (default: auto)",
        )
        self.set_defaults(entities=None)

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parses the flags `args` into `namespace`, and returns it. `run_command` calls this method."""
        arguments, train_flags = self.parse_known_args(args, namespace)
        arguments.train_flags = train_flags
        return arguments


def run_models(
    arguments: argparse.Namespace,
    train_flags: Sequence[str],
    target_emotion: str,
    paired_metrics: Sequence[str],
    build_extra_entries: Callable[[Responder], dict[str, Any]],
) -> Path:
    """Trains and evaluates each run in `arguments.models` that has no result file yet.

    Args:
        arguments: The flags from an `ExperimentParser`.
        train_flags: The flags of `emojax.train` for every run.
        target_emotion: How each reply's target emotion is selected, as a value of `EvaluationConfig.ask`.
        paired_metrics: The metrics whose bootstrap replicates are saved, for comparisons between models.
        build_extra_entries: Returns further entries of a trained model's result file.

    Returns:
        The directory of the result files.
    """
    results_directory = arguments.pages_directory / "results" / arguments.name
    precision = str(resolve_compute_dtype(arguments.precision))
    resource_config = ResourceConfig(
        vectors=arguments.vectors,
        judge=arguments.judge or None,
        entities=arguments.entities or None,
        fluency=arguments.fluency or None,
    )
    scorer = None
    for model_and_seed in arguments.models:
        model, _, seed = model_and_seed.partition("@")
        seed = seed or "0"
        run_name = f"{model.replace(':', '.')}.{seed}"
        result_path = results_directory / f"{run_name}.json"
        if result_path.exists():
            continue
        if scorer is None:
            scorer = Scorer(resource_config, precision)  # before training, so that a missing resource fails early

        run_directory = arguments.runs_directory / arguments.name / run_name
        run_flags = [f"--model={model}", f"--seed={seed}", f"--workdir={run_directory}", f"--patience={PATIENCE}"]
        _train_or_exit([*run_flags, f"--precision={arguments.precision}", *train_flags])

        responder = emojax.load(run_directory, precision=precision, model=model)
        evaluator = Evaluator(responder.model.run, EvaluationConfig(replies=arguments.replies, ask=target_emotion))
        evaluation = evaluator.evaluate_model(responder, GenerationConfig(style="paper"), scorer)
        save_result(evaluation, run_directory)
        extra_entries = {"curve": _read_learning_curve(run_directory), **build_extra_entries(responder)}
        write_result(evaluation.report, paired_metrics, extra_entries, result_path)
    return results_directory


def _train_or_exit(flags: Sequence[str]) -> None:
    """Runs `emojax.train`. If it fails, it has printed its own message, and this process exits with its status."""
    exit_status = subprocess.call([sys.executable, "-m", "emojax.train", *flags])
    if exit_status:
        sys.exit(exit_status)


def _read_learning_curve(run_directory: Path) -> list[list[float]]:
    """Returns the step and the loss of each validation."""
    records = map(json.loads, (run_directory / METRICS_FILE).read_text().splitlines())
    validations = [record for record in records if "valid_loss" in record]
    return [[record["step"], round(record["valid_loss"], DECIMAL_COUNT)] for record in validations]
