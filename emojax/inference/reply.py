"""The reply that users receive, and its construction from the token ids of a hypothesis."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from emojax.inference.keyword_requests import build_keyword_fields
from emojax.inference.request_encoding import EncodedRequest
from emojax.models.family import Replies
from emojax.runs.loaded_model import LoadedModel
from emojax.text.backbone.tokenizer import join_subwords
from emojax.text.tokenizer import detokenize
from emojax.text.truecasing import DecodedToken, merge_subwords, restore_case
from emojax.text.vocabulary import Vocabulary

MODES = ("copied", "generic", "emotional")
"""The sources of a token: the context, the generic words of the vocabulary, or the words of the emotion lexicon."""

COPY_THRESHOLD = 0.5
"""A token counts as copied if more than this fraction of its probability came from copying."""

_KEYWORD_FIELD_NAMES = ("emotion_keyword", "topic_keyword", "direction")
_TRACE_DECIMAL_COUNT = 4


class Trace(NamedTuple):
    """The model's outputs at each step of a reply. Its tokens are those of the model, which may be subwords.

    Attributes:
        context: The M input tokens, with turn separators.
        reply: The T generated tokens, without the EOS token.
        attention: The attention weights over `context` at each step.
        modes: The fraction of each token's probability that came from each of `MODES`.
        log_probabilities: The log-probability of each token, or NaN if the model's family does not report it.
    """

    context: Sequence[str]
    reply: Sequence[str]
    attention: Float[np.ndarray, "T M"]
    modes: Float[np.ndarray, "T 3"]
    log_probabilities: Float[np.ndarray, " T"]

    @property
    def copied(self) -> Float[np.ndarray, " T"]:
        """The fraction of each token's probability that came from copying."""
        return self.modes[:, MODES.index("copied")]

    def to_json(self) -> dict[str, Any]:
        """Returns the fields by name, with arrays as rounded lists."""
        return {
            name: value.astype(float).round(_TRACE_DECIMAL_COUNT).tolist() if isinstance(value, np.ndarray) else value
            for name, value in self._asdict().items()
        }


@dataclasses.dataclass(frozen=True)
class Reply:
    """A generated or scored reply. Equality ignores `trace`, `kinds` and `log_probability`.

    Attributes:
        text: The detokenized reply.
        emotion: The target emotion, whether requested or selected automatically.
        tokens: The words and punctuation of `text`.
        cut_off: Whether the reply was truncated at `max_length`, before its EOS token.
        trace: The model's outputs at each step.
        kinds: The dominant one of `MODES` for each of `tokens`.
        log_probability: The log-probability of the reply with its EOS token, given the sampled latent variables.
        emotion_keyword: The emotion keyword as the reply spells it, if the model uses one.
        topic_keyword: The topic keyword as the reply spells it, if the model uses one.
        direction: For a model with both keywords, "forward" if the topic keyword comes first, and else "backward".
        flag: Why `text` is a fixed message, such as "self_harm". None for a reply of the model.
    """

    text: str
    emotion: str
    tokens: tuple[str, ...]
    cut_off: bool
    trace: Trace = dataclasses.field(compare=False, repr=False)
    kinds: tuple[str, ...] = dataclasses.field(compare=False, repr=False)
    log_probability: float = dataclasses.field(compare=False)
    emotion_keyword: str | None = None
    topic_keyword: str | None = None
    direction: str | None = None
    flag: str | None = None

    @property
    def keyword_fields(self) -> dict[str, str]:
        """Those of `emotion_keyword`, `topic_keyword` and `direction` that are set, by name."""
        return {name: getattr(self, name) for name in _KEYWORD_FIELD_NAMES if getattr(self, name)}

    def as_json(self, traced: bool = False) -> dict[str, Any]:
        """Returns the reply as `python -m emojax.generate` prints it. `traced` adds `log_probability` and `trace`."""
        record = {"response": self.text, "emotion": self.emotion, **self.keyword_fields, "cut_off": self.cut_off}
        if self.flag:
            record["flag"] = self.flag
        if traced:
            record |= {"log_probability": self.log_probability, "trace": self.trace.to_json()}
        return record


def n_best_to_json(replies: Sequence[Reply], traced: bool) -> dict[str, Any]:
    """Returns `as_json(traced)` of the first of `replies`, with all of them and their log-probabilities as "n_best"."""
    n_best = [reply.as_json(traced) | {"log_probability": reply.log_probability} for reply in replies]
    return replies[0].as_json(traced) | {"n_best": n_best}


def build_fixed_reply(text: str, flag: str) -> Reply:
    """Returns the message `text`, which no model generated, as a reply with `flag` and no emotion, tokens or trace."""
    empty_trace = Trace(
        context=(), reply=(), attention=np.zeros((0, 0)), modes=np.zeros((0, len(MODES))), log_probabilities=np.zeros(0)
    )
    return Reply(
        text, emotion="", tokens=(), cut_off=False, trace=empty_trace, kinds=(), log_probability=0.0, flag=flag
    )


def build_reply(
    model: LoadedModel, encoded: EncodedRequest, candidate: Replies, emotion: str, length_penalty: float
) -> Reply:
    """Converts one hypothesis to text.

    Args:
        model: The model that generated the hypothesis.
        encoded: The request that it answers.
        candidate: The hypothesis, without the axes B and K.
        emotion: The name of its target emotion.
        length_penalty: The exponent with which `candidate.scores` was normalized.

    Returns:
        The reply, with subwords merged and letter case restored.
    """
    vocabulary = model.run.vocabulary
    decoded_tokens, trace = _decode_tokens(vocabulary, encoded.context_tokens, candidate)
    if vocabulary.subwords:
        decoded_tokens = merge_subwords(decoded_tokens, vocabulary.subwords.spellings)
    elif vocabulary.backbone:
        decoded_tokens = join_subwords(decoded_tokens)
    tokens = restore_case(decoded_tokens, encoded.request.turns)
    length_with_eos = int(candidate.lengths) + int(candidate.ended)
    return Reply(
        text=detokenize(tokens),
        emotion=emotion,
        tokens=tuple(tokens),
        cut_off=not candidate.ended,
        trace=trace,
        kinds=tuple(map(_get_dominant_mode, decoded_tokens)),
        log_probability=float(candidate.scores) * max(1, length_with_eos) ** length_penalty,
        **build_keyword_fields(model, candidate, tokens),
    )


def _decode_tokens(
    vocabulary: Vocabulary, context_tokens: Sequence[str], candidate: Replies
) -> tuple[list[DecodedToken], Trace]:
    """Returns the tokens that the extended ids of `candidate` stand for, and their trace."""
    length = int(candidate.lengths)
    vocab_size = len(vocabulary)
    token_ids = np.array(candidate.tokens[:length])
    copy_fractions = np.clip(candidate.copied[:length], 0, 1)
    # The words of the lexicon are the last ones of the vocabulary.
    emotional_mask = (token_ids >= vocab_size - vocabulary.emotion_word_count) & (token_ids < vocab_size)

    decoded_tokens = []
    for token_id, copy_fraction, is_emotional in zip(
        token_ids.tolist(), copy_fractions.tolist(), emotional_mask.tolist(), strict=True
    ):
        if token_id < vocab_size:
            is_copied = copy_fraction > COPY_THRESHOLD
            token = DecodedToken(
                vocabulary.words[token_id], is_known=True, is_copied=is_copied, is_emotional=is_emotional
            )
        else:
            token = DecodedToken(context_tokens[token_id - vocab_size], is_known=False, is_copied=True)
        decoded_tokens.append(token)

    if candidate.log_probabilities is None:
        log_probabilities = np.full(length, np.nan)
    else:
        log_probabilities = np.array(candidate.log_probabilities[:length])
    generic_fractions = (1 - copy_fractions) * ~emotional_mask
    emotional_fractions = (1 - copy_fractions) * emotional_mask
    trace = Trace(
        context=context_tokens,
        reply=[token.text for token in decoded_tokens],
        attention=np.array(candidate.attention[:length, : len(context_tokens)]),
        modes=np.stack([copy_fractions, generic_fractions, emotional_fractions], axis=-1),
        log_probabilities=log_probabilities,
    )
    return decoded_tokens, trace


def _get_dominant_mode(token: DecodedToken) -> str:
    if token.is_copied:
        return "copied"
    return "emotional" if token.is_emotional else "generic"
