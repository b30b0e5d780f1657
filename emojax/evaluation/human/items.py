"""Generates the replies that a study's raters rate."""

from collections.abc import Mapping, Sequence

from emojax.errors import UserError
from emojax.evaluation.evaluator import ReplyRecord
from emojax.evaluation.held_out_data import EvaluationConfig, load_held_out_data
from emojax.evaluation.human.config import StudyConfig
from emojax.evaluation.human.rubrics import RUBRICS
from emojax.evaluation.human.sheets import RatingItem
from emojax.inference.request_encoding import Request
from emojax.inference.responder import Responder
from emojax.text.tokenizer import detokenize, normalize_label

PAPER_EMOTIONS = ("happy", "disgust", "anger", "like")
"""The emotions of the ME-VRPG paper's human evaluation."""
MAX_SHOWN_TURNS = 6
"""Raters see this many final turns of a context, which is the length of the paper's longest contexts."""
MAX_SHOWN_CHARACTERS = 2000
"""Raters see this many final characters of a turn."""


def build_study_items(systems: Mapping[str, Responder], config: StudyConfig) -> list[RatingItem]:
    """Generates every system's replies to the same test contexts.

    Args:
        systems: The models by name, starting with the primary system.
        config: The protocol, the contexts, the emotions and the decoding options.

    Returns:
        One item per single reply of each system. If the protocol has pairs, they are followed by one item per context
        and other system, which compares the primary system's reply with that system's, in the reference's emotion.

    Raises:
        UserError: If the systems were trained on different data or labels.
    """
    _validate_shared_data(systems)
    single_requests, pair_requests = _build_requests(next(iter(systems.values())), config)
    requests = single_requests + pair_requests
    texts_by_system = {
        name: [reply.text for reply in responder.respond_all(requests, seed=config.seed, style=config.style)]
        for name, responder in systems.items()
    }
    prompts = [{"context": list(map(detokenize, request.turns)), "emotion": request.emotion} for request in requests]
    single_count = len(single_requests)
    return assemble_items(prompts, texts_by_system, range(single_count), range(single_count, len(requests)))


def assemble_items(
    prompts: Sequence[ReplyRecord],
    texts_by_system: Mapping[str, Sequence[str]],
    single_indices: Sequence[int],
    pair_indices: Sequence[int],
) -> list[RatingItem]:
    """Arranges replies into the items of a study.

    Args:
        prompts: The `context` and the `emotion` of each prompt.
        texts_by_system: Each system's reply to each prompt, starting with the primary system.
        single_indices: The prompts on which each system's reply is rated alone.
        pair_indices: The prompts on which the primary system's reply is compared with each other system's.

    Returns:
        The single items, followed by the pairs.
    """

    def build_item(prompt_index: int, system_names: Sequence[str]) -> RatingItem:
        prompt = prompts[prompt_index]
        context = [turn[-MAX_SHOWN_CHARACTERS:] for turn in prompt["context"][-MAX_SHOWN_TURNS:]]
        reply_texts = [texts_by_system[name][prompt_index] for name in system_names]
        return RatingItem(context, prompt["emotion"], system_names, reply_texts)

    primary_name, *other_names = texts_by_system
    single_items = [build_item(index, [name]) for name in texts_by_system for index in single_indices]
    pair_items = [build_item(index, [primary_name, name]) for name in other_names for index in pair_indices]
    return single_items + pair_items


def select_emotions(available_emotions: Sequence[str], config: StudyConfig) -> list[str]:
    """Returns the distinct target emotions of the study that `config` describes, among `available_emotions`."""
    if config.emotions:
        emotions = list(dict.fromkeys(map(normalize_label, config.emotions.split(","))))
        if not set(emotions) <= set(available_emotions):
            raise UserError(f"`emotions`={config.emotions} must be among {', '.join(available_emotions)}")
        return emotions
    has_paper_emotions = config.paper == "me_vrpg" and set(PAPER_EMOTIONS) <= set(available_emotions)
    return list(PAPER_EMOTIONS if has_paper_emotions else available_emotions)


def _validate_shared_data(systems: Mapping[str, Responder]) -> None:
    primary_name, primary_responder = next(iter(systems.items()))
    for name, responder in systems.items():
        has_same_data = responder.model.run.data.data_digest == primary_responder.model.run.data.data_digest
        if not has_same_data or responder.emotions != primary_responder.emotions:
            raise UserError(
                f"{primary_name} and {name} were trained on different data or labels, so they share no test split"
            )


def _build_requests(responder: Responder, config: StudyConfig) -> tuple[list[Request], list[Request]]:
    """Returns the requests whose replies are rated singly, and those whose replies are compared in pairs."""
    rubric = RUBRICS[config.paper]
    emotions = select_emotions(responder.emotions, config)
    context_count = config.contexts or rubric.context_count
    held_out_data = load_held_out_data(responder.model.run, EvaluationConfig())
    examples = held_out_data.select_examples(context_count, ask="each" if rubric.has_pairs else "reference")
    reference_requests = [Request(example.context, example.reference_emotion) for example in examples]

    if rubric.has_pairs:
        single_requests = [Request(example.context, emotion) for example in examples for emotion in emotions]
        return single_requests, reference_requests
    single_requests = [request for emotion in emotions for request in reference_requests if request.emotion == emotion]
    if not single_requests:
        raise UserError(f"no test reference is labeled with one of `emotions`={config.emotions}")
    return single_requests, []
