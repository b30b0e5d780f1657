"""The body of a chat completion request. Every field has a size limit, and an unsupported field is rejected."""

from http import HTTPStatus
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field
from pydantic_core import ErrorDetails, PydanticCustomError

from emojax.conversation.chat_service import MAX_MESSAGE_LENGTH, MAX_REQUEST_TURN_COUNT
from emojax.errors import quote_value
from emojax.inference.fixed_shapes import MAX_EXTRA_BANNED_COUNT
from emojax.serving.config import MAX_MODEL_NAME_LENGTH
from emojax.serving.errors import ApiError

MAX_NAME_LENGTH = 200
"""The maximum number of characters in an emotion, a style, a trigger, a keyword or a banned item."""
MAX_CHOICE_COUNT = 128

NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "annotations": ([],),
    "frequency_penalty": (0,),
    "include_obfuscation": (False,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "metadata": ({},),
    "modalities": (["text"],),
    "presence_penalty": (0,),
    "response_format": ({"type": "text"},),
    "service_tier": ("auto", "default"),
    "stop": ([],),
    "store": (False,),
    "tool_calls": ([],),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "top_logprobs": (0,),
}
"""The values of unsupported fields that request what the server does anyway. Many clients send them by default."""

_UNSUPPORTED_PARAMETER = "unsupported_parameter"
_ERROR_CODES = {
    _UNSUPPORTED_PARAMETER: _UNSUPPORTED_PARAMETER,
    "json_invalid": "invalid_json",
    "missing": "missing_required_parameter",
}

_Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
_TokenCount = Annotated[int, Field(ge=1, lt=2**63)]


class _StrictModel(pydantic.BaseModel):
    """A JSON object without type coercion, in which a field that is null counts as absent."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def select_supported_fields(cls, value: Any) -> Any:
        """Drops null fields, and rejects the first unsupported field whose value is not among `NEUTRAL_VALUES`."""
        if not isinstance(value, dict):
            raise ValueError("must be a JSON object")
        fields = {name: item for name, item in value.items() if item is not None}
        for name, item in fields.items():
            if name not in cls.model_fields and item not in NEUTRAL_VALUES.get(name, ()):
                context = {"name": name[:MAX_NAME_LENGTH]}
                raise PydanticCustomError(_UNSUPPORTED_PARAMETER, "is not supported; omit it", context)
        return fields


class Message(_StrictModel):
    """One message of the conversation."""

    role: Literal["user", "assistant"]
    content: Annotated[str, Field(max_length=MAX_MESSAGE_LENGTH)]

    @pydantic.field_validator("role", mode="before")
    @classmethod
    def validate_role(cls, role: Any) -> Any:
        """Explains why the protocol's other roles are rejected."""
        if role not in ("user", "assistant"):
            raise ValueError(
                f"must be user or assistant, not {quote_value(role)}: the model follows no instructions and calls no"
                " tools; set `emotion` to control its reply"
            )
        return role

    @pydantic.field_validator("content", mode="before")
    @classmethod
    def join_text_parts(cls, content: Any) -> Any:
        """Converts a list of text parts to one string."""
        if not isinstance(content, list):
            return content
        return "\n".join(map(_get_part_text, content))


class StreamOptions(_StrictModel):
    """The options of a streamed response."""

    include_usage: bool = False


class CompletionRequest(_StrictModel):
    """The body of `/v1/chat/completions`. A field that is None takes its value from the server's flags or the model."""

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_REQUEST_TURN_COUNT, fail_fast=True)]
    model: Annotated[str, Field(max_length=MAX_MODEL_NAME_LENGTH)] | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICE_COUNT)] = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    max_tokens: _TokenCount | None = None
    max_completion_tokens: _TokenCount | None = None

    # The extensions of the protocol.
    emotion: _Name | None = None
    trigger: _Name | None = None
    emotion_keyword: _Name | None = None
    topic_keyword: _Name | None = None
    style: _Name | None = None
    banned: Annotated[list[_Name], Field(max_length=MAX_EXTRA_BANNED_COUNT, fail_fast=True)] = []

    @pydantic.field_validator("messages")
    @classmethod
    def validate_last_message(cls, messages: list[Message]) -> list[Message]:
        """Rejects a conversation that leaves nothing to reply to."""
        if messages[-1].role != "user" or not messages[-1].content.strip():
            raise ValueError("must end with a message from the user that is not blank")
        return messages

    @pydantic.field_validator("stream_options")
    @classmethod
    def validate_stream_options(cls, options: StreamOptions, info: pydantic.ValidationInfo) -> StreamOptions:
        """Rejects options that would have no effect."""
        if not info.data.get("stream"):
            raise ValueError("requires `stream` to be true")
        return options


def parse_completion_request(body: bytes) -> CompletionRequest:
    """Returns the request in the JSON `body`, or raises `ApiError` for its first invalid field."""
    try:
        return CompletionRequest.model_validate_json(body)
    except pydantic.ValidationError as error:
        raise _convert_error(error.errors(include_input=False)[0]) from None


def _get_part_text(part: Any) -> str:
    match part:
        case {"type": "text", "text": str(text), **other_fields} if not other_fields:
            return text
    raise ValueError('must be a string, or a list of parts of the form {"type": "text", "text": "..."}')


def _convert_error(details: ErrorDetails) -> ApiError:
    location = details["loc"]
    if details["type"] == _UNSUPPORTED_PARAMETER:
        location = (*location, details["ctx"]["name"])
    parameter = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in location).removeprefix(".")

    subject = f"`{parameter}`" if location else "the body"
    if details["type"] in (_UNSUPPORTED_PARAMETER, "value_error"):  # the messages of this module
        message = f"{subject} {details['msg'].removeprefix('Value error, ')}"
    else:
        message = f"{subject} is invalid: {details['msg']}"
    code = _ERROR_CODES.get(details["type"], "invalid_value")
    return ApiError(HTTPStatus.BAD_REQUEST, code, message, parameter or None)
