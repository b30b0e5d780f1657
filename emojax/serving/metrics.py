"""The server's Prometheus metrics. No label holds text from a request, so the number of series is bounded."""

import time
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64)


class ServerMetrics:
    """The metrics of one server, in a registry of their own. docs/serving.md describes them."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("emojax_requests", "Finished HTTP requests", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "emojax_request_duration_seconds", "Latency of HTTP requests", ["route"], registry=registry
        )
        self.pending_requests = Gauge(
            "emojax_pending_requests", "Chat completions that are waiting or running", registry=registry
        )
        self.batch_size = Histogram(
            "emojax_batch_size", "Chat completions in each batch", buckets=BATCH_SIZE_BUCKETS, registry=registry
        )
        self.flagged_replies = Counter(
            "emojax_flagged_replies", "Chat completions that got the guard's fixed message", registry=registry
        )


class MetricsMiddleware:
    """Counts and times the HTTP requests of an ASGI application."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        status = HTTPStatus.INTERNAL_SERVER_ERROR.value  # an outer middleware sends the response to an exception

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, record_status)
        finally:
            route = scope["route"].path if "route" in scope else "other"
            self._metrics.requests.labels(route, int(status)).inc()
            self._metrics.request_seconds.labels(route).observe(time.perf_counter() - start_time)
