"""Serves the chat's web page and HTTP endpoint on the loopback interface. The server requires the `web` extra."""

import importlib.util
import socket

from emojax.conversation.chat_service import ChatService
from emojax.errors import UserError
from emojax.io.loopback import MAX_PORT

HOST = "127.0.0.1"

_WEB_EXTRA_MODULES = ("jinja2", "pydantic", "starlette", "uvicorn")


def require_web_extra() -> None:
    """Raises `UserError` unless the packages of the `web` extra are installed."""
    for module_name in _WEB_EXTRA_MODULES:
        if not importlib.util.find_spec(module_name):
            raise UserError(f"`web` requires {module_name}; install it with pip install -e '.[web]'")


def validate_port(port: int) -> None:
    """Raises `UserError` unless `port` is a valid TCP port number."""
    if not 1 <= port <= MAX_PORT:
        raise UserError(f"`port` must be from 1 to {MAX_PORT}, not {port}")


def serve_chat_page(service: ChatService, emotion: str | None, port: int) -> None:
    """Starts the server, prints its URL, and blocks until the process is interrupted.

    Args:
        service: Generates the replies.
        emotion: The initial target emotion of each visitor, or None to select it automatically.
        port: The TCP port on `HOST`.

    Raises:
        UserError: If the port is not available.
    """
    # The terminal chat imports this module too, and must work without the `web` extra.
    import uvicorn

    from emojax.conversation.web_app import build_app

    server = uvicorn.Server(uvicorn.Config(build_app(service, emotion), log_level="warning"))
    try:
        listener = socket.create_server((HOST, port))
    except OSError:
        raise UserError(f"`port`={port} is not available; choose another") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted connections inherit it
        print(f"http://{HOST}:{port}", flush=True)
        server.run([listener])
