"""Builds a study from replies that `evaluate` has saved. Every system is then rated on the prompts of those replies."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from emojax.errors import UserError
from emojax.evaluation.evaluator import Evaluator, ReplyRecord
from emojax.evaluation.held_out_data import EvaluationConfig, select_balanced_indices
from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.items import assemble_items, select_emotions
from emojax.evaluation.human.rubrics import RUBRICS
from emojax.evaluation.human.sheets import RatingItem
from emojax.evaluation.report import EvaluationReport
from emojax.evaluation.score_files import get_replies_path, get_scores_path
from emojax.inference.responder import Responder
from emojax.io.storage import path_exists, read_with_retries

RATED_SPLIT = "test"


class ScoredReplies(NamedTuple):
    """The replies in an output directory of `evaluate`.

    Attributes:
        system: The system's name in its report.
        config: The options that selected the prompts.
        prompts: The context and the target emotion of each reply.
        texts: The replies.
    """

    system: str
    config: EvaluationConfig
    prompts: list[ReplyRecord]
    texts: list[str]

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Reads the replies on `RATED_SPLIT` in `directory`.

        Raises:
            UserError: If `directory` has no such replies, or if their prompts have no target emotions.
        """
        scores_path = get_scores_path(directory, RATED_SPLIT)
        replies_path = get_replies_path(directory, RATED_SPLIT)
        if not (path_exists(scores_path) and path_exists(replies_path)):
            raise UserError(
                f"{directory} is neither a run directory nor an output directory of python -m emojax.evaluate, with"
                f" {scores_path.name} and {replies_path.name}"
            )
        report = EvaluationReport.read(scores_path)
        config = EvaluationConfig(split=RATED_SPLIT, replies=report.signature["replies"], ask=report.signature["ask"])
        if config.ask == "nothing":
            raise UserError(f"{directory} was scored with ask=nothing, but raters need each reply's target emotion")
        records = [json.loads(line) for line in read_with_retries(replies_path, replies_path.read_bytes).splitlines()]
        prompts = [{"context": record["context"], "emotion": record["emotion"]} for record in records]
        return cls(report.system, config, prompts, [record["response"] for record in records])


def build_scored_study_items(systems: Mapping[str, Responder | ScoredReplies], config: StudyConfig) -> list[RatingItem]:
    """Selects saved replies, balanced across the target emotions, and generates the models' replies to their prompts.

    Args:
        systems: The systems by name, starting with the primary system. At least one is a `ScoredReplies`.
        config: The protocol, the number of prompts, the emotions and the decoding options.

    Returns:
        One item per prompt and system. If the protocol has pairs, they are followed by one item per prompt and other
        system, which compares the primary system's reply with that system's.

    Raises:
        UserError: If the systems do not have the same test prompts.
    """
    scored_name, scored_replies = next(
        (name, system) for name, system in systems.items() if isinstance(system, ScoredReplies)
    )
    for name, system in systems.items():
        if _get_prompts(system, scored_replies.config) != scored_replies.prompts:
            raise UserError(
                f"{name} and {scored_name} have different test prompts; score every external system on the runs' own"
                " data, with the same flags"
            )

    prompt_indices = _select_prompt_indices(scored_replies.prompts, config)
    prompts = [scored_replies.prompts[index] for index in prompt_indices]
    texts_by_system = {}
    for name, system in systems.items():
        if isinstance(system, ScoredReplies):
            texts_by_system[name] = [system.texts[index] for index in prompt_indices]
        else:
            requests = [system.request(prompt["context"], prompt["emotion"]) for prompt in prompts]
            replies = system.respond_all(requests, seed=config.seed, style=config.style)
            texts_by_system[name] = [reply.text for reply in replies]
    single_indices = range(len(prompts))
    pair_indices = single_indices if RUBRICS[config.paper].has_pairs else range(0)
    return assemble_items(prompts, texts_by_system, single_indices, pair_indices)


def _get_prompts(system: Responder | ScoredReplies, config: EvaluationConfig) -> list[ReplyRecord]:
    """Returns the prompts of saved replies, or those that `config` selects from a model's held-out data."""
    return system.prompts if isinstance(system, ScoredReplies) else Evaluator(system.model.run, config).build_prompts()


def _select_prompt_indices(prompts: Sequence[ReplyRecord], config: StudyConfig) -> list[int]:
    """Returns the indices of up to `config.contexts` of the `prompts` that have one of the study's emotions."""
    prompt_emotions = np.array([prompt["emotion"] for prompt in prompts])
    emotions = select_emotions(np.unique(prompt_emotions).tolist(), config)
    candidate_indices = np.flatnonzero(np.isin(prompt_emotions, emotions))
    _, emotion_ids = np.unique(prompt_emotions[candidate_indices], return_inverse=True)
    max_count = config.contexts or RUBRICS[config.paper].context_count
    return candidate_indices[select_balanced_indices(emotion_ids, max_count)].tolist()
