"""The routes of the chat's server. They are stateless: each request has the conversation, which the client stores."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pydantic
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from emojax.conversation.chat_service import ChatService
from emojax.conversation.views import render_heat_map, render_page, render_reply
from emojax.data.examples import join_turns
from emojax.errors import UserError
from emojax.inference.responder import Responder
from emojax.io.loopback import has_loopback_headers

MAX_BODY_SIZE = 4 * 2**20
"""The maximum size of a request's body in bytes. The longest conversation that the page sends is smaller."""
CONTENT_SECURITY_POLICY = "default-src 'self'; img-src data:; style-src-attr 'unsafe-inline'"
"""Forbids inline scripts and requests to other hosts. The heat map's cells have `style` attributes."""

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_RESPONSE_SERIALIZER = pydantic.TypeAdapter(dict[str, Any])
"""Writes a NaN, which a trace can contain and JSON cannot, as null."""


class _RequestBody(pydantic.BaseModel):
    """The body of a POST request.

    Attributes:
        data: The context and the emotion. `ChatService` validates their types.
    """

    data: tuple[Any, Any]


def build_app(service: ChatService, initial_emotion: str | None) -> Starlette:
    """Returns the ASGI application of the page and the HTTP endpoint.

    Args:
        service: Generates the replies.
        initial_emotion: The emotion that is selected when the page loads, or None to select it automatically.
    """
    page_html = render_page(service.responder.emotions, service.responder.rare_emotions, initial_emotion)

    async def get_page(request: Request) -> Response:
        return HTMLResponse(page_html, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    def generate_record(context: Sequence[str], emotion: str | None) -> dict[str, Any]:
        return service.generate_reply(context, emotion).as_json(traced=True)

    def generate_views(context: Sequence[str], emotion: str | None) -> dict[str, Any]:
        """Returns the `Reply` object that static/chat_session.js defines."""
        reply = service.generate_reply(context, emotion)
        views = {"text": reply.text, "flag": reply.flag, "html": render_reply(reply)}
        if not reply.flag:
            is_truncated = len(reply.trace.context) < _count_context_tokens(service.responder, context)
            views["heatMapHtml"] = render_heat_map(reply.trace, is_truncated)
        return views

    routes = [
        Route("/", get_page),
        Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
        _build_reply_route("/views", generate_views),
        _build_reply_route("/gradio_api/api/respond", generate_record),
    ]
    return Starlette(routes=routes, middleware=[Middleware(_reject_foreign_pages)], max_body_size=MAX_BODY_SIZE)


def _reject_foreign_pages(app: ASGIApp) -> ASGIApp:
    """Returns `app`, wrapped so that a request from another site's page gets status 403."""

    async def handle_connection(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not has_loopback_headers(Headers(scope=scope)):
            response = _build_response({"error": "the Host and Origin headers must name a loopback address"}, 403)
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return handle_connection


def _build_reply_route(path: str, generate_result: Callable[[Sequence[str], str | None], dict[str, Any]]) -> Route:
    """Returns a route that answers `{"data": [context, emotion]}` with `{"data": [result]}`.

    Args:
        path: The route's URL path.
        generate_result: Computes the result in a worker thread. A `UserError` becomes the result `{"error": message}`.
    """

    async def handle_request(request: Request) -> Response:
        try:
            context, emotion = _RequestBody.model_validate_json(await request.body()).data
        except (pydantic.ValidationError, ClientDisconnect):  # pydantic's own message would quote the input
            return _build_response({"error": 'the body must be JSON of the form {"data": [context, emotion]}'}, 422)
        try:
            return _build_response(await asyncio.to_thread(generate_result, context, emotion))
        except UserError as error:
            return _build_response({"error": str(error)})

    return Route(path, handle_request, methods=["POST"])


def _build_response(result: dict[str, Any], status_code: int = 200) -> Response:
    return Response(_RESPONSE_SERIALIZER.dump_json({"data": [result]}), status_code, media_type="application/json")


def _count_context_tokens(responder: Responder, context: Sequence[str]) -> int:
    """Returns the number of the model's input tokens in `context` before truncation, with turn separators."""
    turns = responder.request(context).turns
    return len(join_turns(map(responder.model.run.vocabulary.split_into_subwords, turns), sys.maxsize))
