"""The errors with which the chat's server fails to start."""

import socket
import sys

import pytest

from emojax.conversation.web import require_web_extra, serve_chat_page
from emojax.errors import UserError
from tests.support.fake_chat_service import FakeChatService


def test_require_web_extra_names_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(UserError, match=r"requires uvicorn; install it with pip install -e '\.\[web\]'"):
        require_web_extra()


def test_serve_chat_page_rejects_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        with pytest.raises(UserError, match=f"`port`={port} is not available"):
            serve_chat_page(FakeChatService(), None, port)
