"""Formats replies as the responses of the OpenAI protocol."""

import itertools
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from fastapi.responses import JSONResponse, Response

from emojax.inference.reply import Reply
from emojax.serving.schema import CompletionRequest

_Json = dict[str, Any]


def build_completion_response(request: CompletionRequest, replies: Sequence[Reply], model_name: str) -> Response:
    """Returns a chat completion with exactly `request.n` choices, as one JSON object or as server-sent events.

    Args:
        request: Supplies `n` and the streaming options.
        replies: The distinct replies, best first. If there are fewer than `request.n`, they repeat cyclically.
        model_name: The served name of the model.
    """
    choices = list(itertools.islice(itertools.cycle(replies), request.n))
    header = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model_name}
    if not request.stream:
        return JSONResponse(header | _build_completion(choices))

    # A beam search has no token to send until it has ended, so all events are in one body.
    include_usage = request.stream_options is not None and request.stream_options.include_usage
    chunk_header = header | {"object": "chat.completion.chunk"}
    events = [json.dumps(chunk_header | chunk) for chunk in _iterate_chunks(choices, include_usage)]
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Response(body, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})


def _build_completion(replies: Sequence[Reply]) -> _Json:
    choices = []
    for index, reply in enumerate(replies):
        message = {"role": "assistant", "content": reply.text}
        choices.append(
            _describe_choice(index, reply) | {"message": message, "finish_reason": _get_finish_reason(reply)}
        )
    return {"object": "chat.completion", "choices": choices, "usage": _compute_usage(replies)}


def _iterate_chunks(replies: Sequence[Reply], include_usage: bool) -> Iterator[_Json]:
    """Yields the role, the text and the finish reason of each choice, and then any usage."""
    null_usage = {"usage": None} if include_usage else {}
    for index, reply in enumerate(replies):
        for fields in (
            {"delta": {"role": "assistant", "content": ""}, "finish_reason": None},
            {"delta": {"content": reply.text}, "finish_reason": None},
            {"delta": {}, "finish_reason": _get_finish_reason(reply)},
        ):
            yield {"choices": [_describe_choice(index, reply) | fields], **null_usage}
    if include_usage:
        yield {"choices": [], "usage": _compute_usage(replies)}


def _describe_choice(index: int, reply: Reply) -> _Json:
    """The extensions are in the choice and not in its message, which clients send back in their next request."""
    extensions = {"emotion": reply.emotion or None, "flag": reply.flag, **reply.keyword_fields}
    return {"index": index, "logprobs": None, **extensions}


def _get_finish_reason(reply: Reply) -> str:
    """A flagged reply has "stop" too, because some clients hide the text of a choice with "content_filter"."""
    return "length" if reply.cut_off else "stop"


def _compute_usage(replies: Sequence[Reply]) -> _Json:
    """Counts the tokens that the model has read and generated, including EOS. A flagged reply has none."""
    prompt_count = len(replies[0].trace.context)
    completion_count = sum(len(reply.trace.reply) + (not reply.cut_off) for reply in replies if not reply.flag)
    return {
        "prompt_tokens": prompt_count,
        "completion_tokens": completion_count,
        "total_tokens": prompt_count + completion_count,
    }
