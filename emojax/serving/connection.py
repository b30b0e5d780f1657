"""Handles a client's connection: it limits the size and the duration of an upload, and notices a disconnect."""

import asyncio
from collections.abc import Coroutine
from http import HTTPStatus
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from emojax.serving.errors import ApiError

MAX_BODY_BYTES = 256 * 1024
UPLOAD_TIMEOUT_SECONDS = 15


async def read_body(request: Request) -> bytes:
    """Returns the body of `request`. Starlette's own limit would answer in plain text, and not as an `ApiError`.

    Raises:
        ApiError: As soon as the body exceeds `MAX_BODY_BYTES`, or if it takes over `UPLOAD_TIMEOUT_SECONDS`.
        ClientDisconnect: If the client disconnects first.
    """
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    message = f"the body may have at most {MAX_BODY_BYTES:,} bytes"
                    raise ApiError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "request_too_large", message)
    except TimeoutError:
        message = f"the body did not arrive within {UPLOAD_TIMEOUT_SECONDS} seconds"
        raise ApiError(HTTPStatus.REQUEST_TIMEOUT, "request_timeout", message) from None
    return bytes(body)


async def run_until_disconnect[Result](request: Request, coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Returns the result of `coroutine`, which must start after the body of `request` has been read.

    Raises:
        ClientDisconnect: If the client disconnects first, which cancels `coroutine`.
    """
    result_task = asyncio.create_task(coroutine)
    disconnect_task = asyncio.ensure_future(request.receive())  # after the body, the only message is the disconnect
    try:
        await asyncio.wait([result_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        if not result_task.done():
            raise ClientDisconnect
        return result_task.result()
    finally:
        result_task.cancel()
        disconnect_task.cancel()
        # An exception's traceback holds this frame. Through the task, that would be a cycle that retains the request.
        del result_task
