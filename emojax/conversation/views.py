"""The HTML of the chat page. The templates escape all text, including the model's, which can copy a user's tokens."""

from collections.abc import Mapping, Sequence

import jinja2

from emojax.conversation.chat_service import AUTO_EMOTION, MAX_MESSAGE_LENGTH, MAX_TURN_COUNT, iterate_styled_tokens
from emojax.data.rare_emotions import format_rare_emotion_warning
from emojax.inference.reply import MODES, Reply, Trace
from emojax.text.vocabulary import SPECIAL_TOKENS, TURN

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("emojax.conversation"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["format_percentage"] = "{:.0%}".format


def render_page(emotions: Sequence[str], rare_emotions: Mapping[str, int], initial_emotion: str | None) -> str:
    """Returns the HTML document, with an empty conversation.

    Args:
        emotions: The model's emotions.
        rare_emotions: The number of training examples of each emotion that has too few.
        initial_emotion: The selected emotion, or None to select it automatically.
    """
    return _TEMPLATES.get_template("page.html").render(
        emotions=emotions,
        initial_emotion=initial_emotion,
        auto_emotion=AUTO_EMOTION,
        rare_emotion_warning=format_rare_emotion_warning(rare_emotions) if rare_emotions else None,
        max_message_length=MAX_MESSAGE_LENGTH,
        max_turn_count=MAX_TURN_COUNT,
    )


def render_reply(reply: Reply) -> str:
    """Returns the HTML of `reply`: its emotion and its tokens styled by mode, or a notice if it has a `flag`."""
    if reply.flag:
        return _TEMPLATES.get_template("fixed_message.html").render(text=reply.text)
    return _TEMPLATES.get_template("reply.html").render(emotion=reply.emotion, tokens=iterate_styled_tokens(reply))


def render_heat_map(trace: Trace, is_truncated: bool) -> str:
    """Returns the HTML of the attention over the context at each token of a reply, as in ME-VRPG's Fig. 5.

    Args:
        trace: The reply's trace.
        is_truncated: Whether `trace.context` lacks the oldest tokens of the conversation.
    """
    return _TEMPLATES.get_template("heat_map.html").render(
        has_attention=trace.attention.any(),
        is_truncated=is_truncated,
        context_tokens=trace.context,
        turn_separator=SPECIAL_TOKENS[TURN],
        modes=MODES,
        rows=zip(trace.reply, trace.modes, trace.attention, strict=True),
    )
