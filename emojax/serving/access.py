"""Decides which clients may use the server."""

import secrets
from collections.abc import Mapping
from http import HTTPStatus

from emojax.io.loopback import has_loopback_headers
from emojax.serving.config import API_KEY_VARIABLE
from emojax.serving.errors import ApiError


def check_access(headers: Mapping[str, str], api_key: str | None) -> None:
    """Raises `ApiError` unless a request has the `api_key` or, if that is None, comes from no foreign web page.

    Args:
        headers: The request's headers, by their lowercase names, decoded as Latin-1.
        api_key: The server's key.
    """
    if api_key is not None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode("latin-1"), api_key.encode()):
            message = "the API key is missing or incorrect; send the header Authorization: Bearer KEY"
            raise ApiError(HTTPStatus.UNAUTHORIZED, "invalid_api_key", message)
        return

    if not has_loopback_headers(headers):
        message = f"the Host and Origin headers must name a loopback address, unless the server has {API_KEY_VARIABLE}"
        raise ApiError(HTTPStatus.FORBIDDEN, "forbidden_origin", message)
