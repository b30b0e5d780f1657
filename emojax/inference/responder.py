"""`Responder`, the Python interface of a trained model. `emojax.load` returns one."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from emojax.data.rare_emotions import format_rare_emotion_warning, select_rare_emotions
from emojax.data.reading_summary import escape_control_characters
from emojax.inference.banned_phrases import BannedPhrases
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply import Reply
from emojax.inference.reply_generator import ReplyGenerator
from emojax.inference.request_building import Context, ReplyControls, build_request
from emojax.inference.request_encoding import Request, compute_padded_context_length, resolve_emotion
from emojax.models.family import get_keyword_types
from emojax.runs.loaded_model import LoadedModel

log = logging.getLogger(__name__)


class Responder:
    """A trained model that takes text and returns text. No method modifies it, so threads may share one.

    Every method raises `UserError` for an invalid argument.

    Attributes:
        model: The run, its model family and its parameters.
        emotions: The names of the emotions that the model was trained on.
        rare_emotions: The number of training examples of each of `emotions` that has too few to be reliable.
        keyword_types: "emotion", "topic" or both for a keyword model. Empty for any other model.
        generator: The internal implementation of generation, which the server shares.
    """

    def __init__(self, model: LoadedModel) -> None:
        """Prepares `model` for generation, and logs a warning if it has `rare_emotions`."""
        self.model = model
        self.emotions = tuple(model.run.data.emotions)
        self.rare_emotions = select_rare_emotions(model.run.data.emotions)
        if self.rare_emotions:
            log.warning("%s", escape_control_characters(format_rare_emotion_warning(self.rare_emotions)))
        self.keyword_types = get_keyword_types(model.family)
        self.generator = ReplyGenerator(model)

    def respond(
        self,
        context: Context,
        emotion: str | None = None,
        *,
        emotion_keyword: str | None = None,
        topic_keyword: str | None = None,
        trigger: str | None = None,
        **options: Any,
    ) -> Reply:
        """Generates the best reply to one conversation.

        Args:
            context: The text of one turn, or the texts of several turns, oldest first.
            emotion: The target emotion. Default: selected automatically.
            emotion_keyword: See `request`.
            topic_keyword: See `request`.
            trigger: See `request`.
            **options: The fields of `GenerationConfig`.

        Returns:
            The reply.
        """
        request = self.request(context, emotion, emotion_keyword, topic_keyword, trigger)
        return next(self.respond_all([request], **options))

    def nbest(
        self,
        context: Context,
        emotion: str | None = None,
        n: int = 5,
        *,
        emotion_keyword: str | None = None,
        topic_keyword: str | None = None,
        trigger: str | None = None,
        **options: Any,
    ) -> list[Reply]:
        """Generates an n-best list for one conversation.

        Args:
            context: The text of one turn, or the texts of several turns, oldest first.
            emotion: The target emotion. Default: selected automatically.
            n: The maximum number of replies, from 1 to 256. The beam is widened if it cannot hold that many.
            emotion_keyword: See `request`.
            topic_keyword: See `request`.
            trigger: See `request`.
            **options: The fields of `GenerationConfig`.

        Returns:
            From 1 to `n` distinct replies, best first.
        """
        request = self.request(context, emotion, emotion_keyword, topic_keyword, trigger)
        return next(self.generate_replies([request], n, GenerationConfig.from_options(options)))

    def request(
        self,
        context: Context,
        emotion: str | None = None,
        emotion_keyword: str | None = None,
        topic_keyword: str | None = None,
        trigger: str | None = None,
    ) -> Request:
        """Tokenizes and validates one conversation.

        Args:
            context: The text of one turn, or the texts of several turns, oldest first.
            emotion: The target emotion. Default: that of `emotion_keyword`, or else selected automatically.
            emotion_keyword: For a keyword model, the word of its emotion dictionary that the reply must contain.
            topic_keyword: For a keyword model, another word of its vocabulary that the reply must contain.
            trigger: A word that the reply must contain. It must be one token that the model can generate or copy.

        Returns:
            A request for `respond_all` or `nbest_all`.
        """
        return build_request(self.model, context, ReplyControls(emotion, emotion_keyword, topic_keyword, trigger))

    def respond_all(self, requests: Sequence[Request], **options: Any) -> Iterator[Reply]:
        """Generates the best reply to each request, in batches. A reply does not depend on the other requests.

        Args:
            requests: Results of `request`.
            **options: The fields of `GenerationConfig`.

        Returns:
            An iterator of the replies, in the order of `requests`.
        """
        config = GenerationConfig.from_options(options)
        return (replies[0] for replies in self.generate_replies(requests, 1, config))

    def nbest_all(self, requests: Sequence[Request], n: int, **options: Any) -> Iterator[list[Reply]]:
        """Generates an n-best list for each request, in batches.

        Args:
            requests: Results of `request`.
            n: The maximum number of replies to each request, as in `nbest`.
            **options: The fields of `GenerationConfig`.

        Returns:
            An iterator of the lists, in the order of `requests`.
        """
        return self.generate_replies(requests, n, GenerationConfig.from_options(options))

    def score(self, context: Context, reply: str, emotion: str | None = None) -> Reply:
        """Computes the log-probability of a given reply, with any latent variables at the prior's mean.

        A word that the model can neither generate nor copy is scored as the UNK token. Keyword models cannot score.

        Args:
            context: The text of one turn, or the texts of several turns, oldest first.
            reply: The text to score, of at most 1,023 tokens.
            emotion: The target emotion. Default: selected automatically.

        Returns:
            A `Reply` with that text, its `log_probability` and its `trace`.
        """
        return self.generator.score_reply(self.request(context, emotion), reply)

    def warmup(self, **options: Any) -> None:
        """Compiles the searches that `respond` runs with these `options`, for contexts of every length."""
        run = self.model.run
        context_lengths = range(1, run.settings.max_context_length + 1)
        for padded_length in sorted({compute_padded_context_length(run, length) for length in context_lengths}):
            self.respond(". " * padded_length, **options)

    def generate_replies(self, requests: Sequence[Request], n: int, config: GenerationConfig) -> Iterator[list[Reply]]:
        """Returns the result of `nbest_all(requests, n)` with the options in `config`.

        A banned trigger or keyword in any of `requests` raises `UserError` here, before the first reply.
        """
        banned_phrases = BannedPhrases(self.model.run, config.banned)
        for request in requests:
            banned_phrases.validate_required_tokens(request.trigger, request.keywords)
        return self.generator.generate_replies(requests, n, config)

    def resolve_emotion(self, name: str) -> str:
        """Returns the one of `emotions` that `name` denotes, in any letter case."""
        return resolve_emotion(self.model.run, name)
