"""Errors in the format of the OpenAI protocol."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Self

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from emojax.errors import UserError

CLIENT_CLOSED_REQUEST = 499
"""nginx's status for a client that disconnected before the response. Only the metrics show it."""

_PARAMETER_NAME = re.compile(r"`(\w+)`")
_RETRY_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_ERROR_TYPES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "server_error",
}


class ApiError(Exception):
    """A request that is rejected or has failed.

    Attributes:
        status: The HTTP status.
        code: The machine-readable cause.
        parameter: The field of the body that caused the error, if it is known.
    """

    def __init__(self, status: int, code: str, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.parameter = parameter

    @classmethod
    def from_user_error(cls, error: UserError) -> Self:
        """Returns status 400 with the message of `error`, whose parameter is any backticked name at its start."""
        message = error.message.replace("`max_length`", "`max_tokens`")
        match = _PARAMETER_NAME.match(message)
        return cls(HTTPStatus.BAD_REQUEST, "invalid_value", message, match[1] if match else None)

    def build_response(self, headers: Mapping[str, str] | None = None) -> JSONResponse:
        """Returns the error as a response, with any additional `headers`."""
        error_type = _ERROR_TYPES.get(self.status, "invalid_request_error")
        error = {"message": str(self), "type": error_type, "param": self.parameter, "code": self.code}
        response = JSONResponse({"error": error}, self.status, headers)
        if self.status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
        if self.status in _RETRY_STATUSES:
            response.headers["Retry-After"] = "1"
        return response


def add_error_handlers(app: FastAPI) -> None:
    """Makes `app` answer every exception in the protocol's format. The server still logs an unexpected one."""

    @app.exception_handler(ApiError)
    async def handle_api_error(_: Request, error: ApiError) -> JSONResponse:
        return error.build_response()

    @app.exception_handler(UserError)
    async def handle_user_error(_: Request, error: UserError) -> JSONResponse:
        return ApiError.from_user_error(error).build_response()

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(_: Request, __: ClientDisconnect) -> JSONResponse:
        return ApiError(CLIENT_CLOSED_REQUEST, "client_closed_request", "the client disconnected").build_response()

    @app.exception_handler(HTTPException)
    async def handle_routing_error(_: Request, error: HTTPException) -> JSONResponse:
        code = HTTPStatus(error.status_code).name.lower()
        return ApiError(error.status_code, code, error.detail).build_response(error.headers)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_: Request, __: Exception) -> JSONResponse:
        error = ApiError(
            HTTPStatus.INTERNAL_SERVER_ERROR, "internal_error", "the server failed; its log has the details"
        )
        # uvicorn closes the connection after it logs the exception, so the client must not reuse it.
        return error.build_response({"Connection": "close"})
