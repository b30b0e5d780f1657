"""Runs the application on uvicorn: listening, warm-up and graceful shutdown."""

import contextlib
import logging
import signal
import socket
import threading
from collections.abc import Iterator
from typing import NamedTuple

import uvicorn

from emojax.errors import UserError
from emojax.serving.app import build_app
from emojax.serving.completion_service import CompletionService
from emojax.serving.config import ServerConfig

log = logging.getLogger(__name__)


class RunningServer(NamedTuple):
    """A server whose event loop runs in `thread`, and that listens at `url`."""

    url: str
    server: uvicorn.Server
    thread: threading.Thread


def serve_until_signal(service: CompletionService, config: ServerConfig, api_key: str | None) -> None:
    """Starts the server, warms up `service`, prints the URL, and serves until SIGTERM or SIGINT.

    After the signal, it accepts no connection, and returns when it has answered the requests that it had received.
    The arguments are those of `start_server`.
    """
    with start_server(service, config, api_key) as (url, server, thread):
        log.info("Compiling the searches; %s/health reports 503 until then", url)
        service.warm_up()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, server.handle_exit)
        print(url, flush=True)
        thread.join()


@contextlib.contextmanager
def start_server(service: CompletionService, config: ServerConfig, api_key: str | None) -> Iterator[RunningServer]:
    """Runs the server in a thread, and drains it on exit.

    Args:
        service: Generates the replies.
        config: The address and the limits.
        api_key: The result of `read_api_key(config.host)`.

    Yields:
        The server, which already accepts connections.

    Raises:
        UserError: If the address is not available.
    """
    uvicorn_config = uvicorn.Config(
        build_app(service, config, api_key),
        http="h11",  # it limits the size of the headers
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
    )
    server = uvicorn.Server(uvicorn_config)
    with _open_listener(config) as listener:
        host = f"[{config.host}]" if listener.family == socket.AF_INET6 else config.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield RunningServer(url, server, thread)
        finally:
            server.should_exit = True
            thread.join()


def _open_listener(config: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on `host`={config.host} and `port`={config.port}: {error.strerror}") from None
    # Connections inherit this. Without it, the body of a response waits for the acknowledgment of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
