"""The routes of the server."""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import prometheus_client
from fastapi import APIRouter, Depends, FastAPI, Request, Response

from emojax.errors import quote_value
from emojax.serving.access import check_access
from emojax.serving.completion_service import CompletionService
from emojax.serving.config import ServerConfig
from emojax.serving.connection import read_body, run_until_disconnect
from emojax.serving.errors import ApiError, add_error_handlers
from emojax.serving.metrics import MetricsMiddleware
from emojax.serving.responses import build_completion_response
from emojax.serving.schema import parse_completion_request


class _Endpoints:
    """The handlers of the routes. All run on the event loop."""

    def __init__(self, service: CompletionService, config: ServerConfig) -> None:
        self._service = service
        self._config = config
        self._queue_slots = asyncio.Semaphore(config.queue_size)
        self._model_record = {
            "id": config.served_name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "emojax",
            "emotions": service.responder.emotions,
        }

    async def create_completion(self, request: Request) -> Response:
        self._check_ready()
        # A request takes its slot before its body is read, so that the slots also bound the memory of uploads.
        if self._queue_slots.locked():
            message = f"the queue is full, with {self._config.queue_size} requests; retry later"
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, "queue_full", message)
        async with self._queue_slots:
            with self._service.metrics.pending_requests.track_inprogress():
                completion_request = parse_completion_request(await read_body(request))
                self._check_model_name(completion_request.model)
                replies = await run_until_disconnect(request, self._service.generate_replies(completion_request))
        return build_completion_response(completion_request, replies, self._config.served_name)

    async def list_models(self) -> dict[str, Any]:
        return {"object": "list", "data": [self._model_record]}

    async def get_model(self, name: str) -> dict[str, Any]:
        self._check_model_name(name)
        return self._model_record

    async def get_metrics(self) -> Response:
        text = prometheus_client.generate_latest(self._service.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    async def get_health(self) -> dict[str, str]:
        self._check_ready()
        return {"status": "ok"}

    def _check_ready(self) -> None:
        if not self._service.is_ready:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "warming_up", "the server is warming up; retry later")

    def _check_model_name(self, name: str | None) -> None:
        if name not in (None, self._config.served_name):
            message = f"there is no model {quote_value(name)}; this server has {self._config.served_name!r}"
            raise ApiError(HTTPStatus.NOT_FOUND, "model_not_found", message, "model")


def build_app(service: CompletionService, config: ServerConfig, api_key: str | None) -> FastAPI:
    """Returns the ASGI application.

    Args:
        service: Generates the replies.
        config: Supplies `served_name` and `queue_size`.
        api_key: The key that every route except `/health` requires, or None to admit any local client.
    """

    async def authorize_request(request: Request) -> None:
        check_access(request.headers, api_key)

    endpoints = _Endpoints(service, config)
    router = APIRouter(dependencies=[Depends(authorize_request)])
    router.post("/v1/chat/completions")(endpoints.create_completion)
    router.get("/v1/models")(endpoints.list_models)
    router.get("/v1/models/{name:path}")(endpoints.get_model)
    router.get("/metrics")(endpoints.get_metrics)

    app = FastAPI(openapi_url=None)  # the pages that document the API would load scripts from other hosts
    app.include_router(router)
    app.get("/health")(endpoints.get_health)
    app.add_middleware(MetricsMiddleware, metrics=service.metrics)
    add_error_handlers(app)
    return app
