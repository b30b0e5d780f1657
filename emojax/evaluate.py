"""Evaluates a run on held-out data, or an external system's replies to the same contexts, beside the references."""

import argparse
import json

from emojax.cli.entry_point import UNMET_REQUIREMENT_STATUS, run_command
from emojax.cli.parser import CommandParser, build_config, get_explicit_flags, parse_path
from emojax.errors import UserError
from emojax.evaluation.evaluation_job import SERVED_STYLE, EvaluationJob, select_default_options
from emojax.evaluation.held_out_data import EvaluationConfig
from emojax.evaluation.requirements import enforce_requirements, parse_requirements
from emojax.evaluation.score_files import DEFAULT_EVALUATION_STYLE
from emojax.evaluation.scorer import ResourceConfig
from emojax.inference.generation_config import STYLES, GenerationConfig
from emojax.io.paths import parse_run_path


def build_parser() -> CommandParser:
    """Returns the parser of this command's flags."""
    parser = CommandParser("evaluate", __doc__)
    parser.add_run_flags()
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    parser.add_argument(
        "--output",
        type=parse_run_path,
        metavar="DIR",
        help="the directory for the scores and replies (default: the run directory, or NAME.scored for `replies_from`)",
    )
    parser.add_argument(
        "--require",
        action="append",
        metavar="CONDITIONS",
        help="a release check, such as 'emotion_accuracy>=0.85,disfluent<=0.1'; the exit status is"
        f" {UNMET_REQUIREMENT_STATUS} if a condition is not met, or if its metric has no value",
    )
    parser.add_argument(
        "--style",
        choices=tuple(STYLES),
        default=argparse.SUPPRESS,
        help=f"the decoding preset (default: {DEFAULT_EVALUATION_STYLE}); `require` checks {SERVED_STYLE}, which chat"
        " and serve use, unless this flag is given",
    )
    external_flags = parser.add_argument_group("external systems").add_mutually_exclusive_group()
    external_flags.add_argument(
        "--write-prompts",
        dest="prompts_path",
        type=parse_run_path,
        metavar="FILE",
        help="write the contexts and target emotions to this file, and exit",
    )
    external_flags.add_argument(
        "--replies-from",
        type=parse_path,
        metavar="FILE",
        help="evaluate this file of replies to the prompts of `prompts_path`, in place of the run's model",
    )
    parser.add_config_flags("evaluation", EvaluationConfig)
    parser.add_config_flags("resources", ResourceConfig)
    parser.add_config_flags("search", GenerationConfig, GenerationConfig.__dataclass_fields__.keys() - {"style"})
    parser.add_distributed_flags()
    return parser


def main(arguments: argparse.Namespace) -> None:
    """Prints and saves the scores, or writes the prompts, as the parsed `arguments` specify."""
    requirements = parse_requirements(arguments.require)
    if requirements and arguments.prompts_path:
        raise UserError("`require` cannot be combined with `prompts_path`, which computes no scores")
    search_options = select_default_options(requirements) | get_explicit_flags(arguments, GenerationConfig)
    job = EvaluationJob(
        workdir=arguments.workdir,
        config=build_config(arguments, EvaluationConfig),
        generation_config=GenerationConfig(**search_options),
        resource_config=build_config(arguments, ResourceConfig),
        precision=arguments.precision,
        model=arguments.model,
        external_replies=arguments.replies_from,
        output_directory=arguments.output,
        requirements=requirements,
    )
    if arguments.prompts_path:
        job.write_prompts(arguments.prompts_path)
        return
    result = job.evaluate()
    if result is not None:
        # Printing comes first, so that a failure to save does not lose the scores.
        print(json.dumps(job.build_summary(result)) if arguments.json else job.format_text(result))
        job.save(result)
        enforce_requirements(requirements, result.report)


if __name__ == "__main__":
    run_command(build_parser(), main)
