"""Replies, and errors in System One's two shapes."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from nimble_app.server.worker import WorkerStoppedError
from nimble_core.errors import InputError, ModelError, SchemaError

_MOST_FAULTS = 20
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    529: "overloaded_error",
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 529: {"retry-after": "1"}}


class Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Write ASCII, in which a lone surrogate that a message quotes can stand."""
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


class ApiError(HTTPException):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message, _HEADERS.get(status))


def invalid(message: str, *place: str) -> RequestValidationError:
    return RequestValidationError([{"loc": ["body", *place], "msg": message, "type": "value_error"}])


@contextmanager
def blaming(text: str, schema: str) -> Iterator[None]:
    """Report Nimble's own errors as faults in these keys of the request."""
    try:
        yield
    except InputError as error:
        raise invalid(str(error), text) from None
    except SchemaError as error:
        raise invalid(str(error), schema) from None


def error_reply(error: Exception) -> Reply:
    if isinstance(error, RequestValidationError):
        faults = [{key: fault[key] for key in ("loc", "msg", "type")} for fault in error.errors()[:_MOST_FAULTS]]
        return Reply({"detail": faults}, 422)
    known = error if isinstance(error, HTTPException) else _as_http(error)
    kind = _TYPES.get(known.status_code, "invalid_request_error" if known.status_code < 500 else "api_error")
    return Reply({"detail": {"error_type": kind, "message": known.detail}}, known.status_code, known.headers)


def _as_http(error: Exception) -> ApiError:
    if isinstance(error, ClientDisconnect):
        return ApiError(499, "The client has gone.")
    if isinstance(error, WorkerStoppedError):
        return ApiError(503, "The model's worker has stopped. Restart the server.")
    # The error's own message is left out of the log, as it may quote a user's text.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("uvicorn.error").error("A request failed with %s at\n%s", type(error).__name__, frames)
    return ApiError(500, str(error) if isinstance(error, ModelError) else "The request failed. See the server's log.")
