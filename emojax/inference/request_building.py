"""Builds validated requests from a user's arguments, or from the lines of an input file."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from emojax.data.cleaning import merge_speaker_turns
from emojax.data.dialogue import Dialogue
from emojax.data.readers.json_files import Prompt
from emojax.errors import UserError, quote_value
from emojax.inference.banned_phrases import BannedPhrases
from emojax.inference.keyword_requests import encode_keywords, resolve_keyword_emotion
from emojax.inference.request_encoding import Request, build_context_tokens, encode_reply_tokens, resolve_emotion
from emojax.io.input_files import add_error_location
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.run_directory import RunDirectory
from emojax.text.tokenizer import tokenize
from emojax.text.vocabulary import SPECIAL_TOKENS

Context = str | Sequence[str]
"""The text of one turn, or the texts of several turns, oldest first."""


class ReplyControls(NamedTuple):
    """What a reply must express or contain. None leaves the choice to the model. See `Responder.request`.

    Attributes:
        emotion: The target emotion.
        emotion_keyword: The emotion keyword of a keyword model.
        topic_keyword: The topic keyword of a keyword model.
        trigger: A word that the reply must contain.
    """

    emotion: str | None = None
    emotion_keyword: str | None = None
    topic_keyword: str | None = None
    trigger: str | None = None


def build_request(model: LoadedModel, context: Context, controls: ReplyControls) -> Request:
    """Returns the request for a reply of `model` to `context` under `controls`.

    Raises:
        UserError: If the context has no tokens, or the model cannot satisfy one of the controls.
    """
    run = model.run
    texts = [context] if isinstance(context, str) else context
    validate_turn_texts(texts)
    turns = [tokenize(text, run.settings.tokenizer) for text in texts]
    if not any(turns):
        raise UserError("the context is empty")

    keyword_ids = encode_keywords(model, controls.emotion_keyword, controls.topic_keyword)
    target_emotion = None if controls.emotion is None else resolve_emotion(run, controls.emotion)
    emotion = resolve_keyword_emotion(model, keyword_ids, target_emotion)
    trigger = None if controls.trigger is None else _tokenize_trigger(run, str(controls.trigger), turns)
    return Request(turns, emotion, keyword_ids, trigger)


def build_prompt_requests(
    model: LoadedModel, prompts: Iterable[Prompt], overrides: ReplyControls, banned: Collection[str] = ()
) -> list[Request]:
    """Builds the requests for the lines of an input file.

    Consecutive turns of one speaker are merged, if they were in the model's training data.

    Args:
        model: The model that will generate the replies.
        prompts: The lines, as `read_prompts` yields them.
        overrides: Controls that take precedence over those of every line.
        banned: The `banned` option, which must not contain a trigger or a keyword.

    Returns:
        One request for each prompt, in order.

    Raises:
        UserError: If an override or a line is invalid. The message for a line begins with its location.
    """
    # An invalid override is not an error of any line. The trigger is excluded, as its validity depends on the context.
    override_request = build_request(model, ".", overrides._replace(trigger=None))
    banned_phrases = BannedPhrases(model.run, banned)
    banned_phrases.validate_required_tokens(overrides.trigger, override_request.keywords)
    requests = []
    for prompt in prompts:
        with add_error_location(prompt.location):
            dialogue = merge_speaker_turns(Dialogue(prompt.turns), model.run.settings, Counter())
            texts = [turn.text for turn in dialogue.turns]
            request = build_request(model, texts, _apply_overrides(prompt, overrides))
            banned_phrases.validate_required_tokens(request.trigger, request.keywords)
            requests.append(request)
    return requests


def validate_turn_texts(texts: object) -> None:
    """Raises `UserError` unless `texts` is a sequence of strings."""
    if isinstance(texts, str) or not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise UserError("the context must be a list of strings, one for each turn")


def _apply_overrides(prompt: Prompt, overrides: ReplyControls) -> ReplyControls:
    # An emotion keyword implies an emotion, so overriding only one of the two could make them conflict.
    emotion_source = overrides if overrides.emotion or overrides.emotion_keyword else prompt
    return ReplyControls(
        emotion=emotion_source.emotion,
        emotion_keyword=emotion_source.emotion_keyword,
        topic_keyword=overrides.topic_keyword or prompt.topic_keyword,
        trigger=overrides.trigger or prompt.trigger,
    )


def _tokenize_trigger(run: RunDirectory, trigger: str, turns: Sequence[Sequence[str]]) -> str:
    """Returns the only token of `trigger`. The model must be able to generate it, or to copy it from `turns`."""
    quoted_trigger = quote_value(trigger)
    tokens = run.vocabulary.split_into_subwords(tokenize(trigger, run.settings.tokenizer))
    if len(tokens) != 1:
        raise UserError(
            f"a trigger must be one token, but this model splits {quoted_trigger} into {len(tokens)}; choose another"
        )
    (token_id,) = encode_reply_tokens(run, tokens, build_context_tokens(run, turns))
    if token_id < len(SPECIAL_TOKENS):
        message = f"the trigger {quoted_trigger} is not in the model's vocabulary"
        if run.settings.copy:
            message += f", nor in the context's last {run.settings.max_context_length} tokens"
        raise UserError(f"{message}; choose another")
    return tokens[0]
