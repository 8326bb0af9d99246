"""Reading a request's body: bounded before and after decompression, and strict JSON."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Callable, Coroutine
from typing import Any

from compression import zstd
from fastapi import Request, Response
from fastapi.routing import APIRoute

from nimble_app.server.errors import ApiError, invalid
from nimble_core.schema import distinct_keys

_DECODERS: dict[str, Callable[[io.BytesIO], Any]] = {"identity": lambda raw: raw, "gzip": gzip.open, "zstd": zstd.open}


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            if self.body_field is None:
                return await handler(request)
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise ApiError(415, "Send JSON, with the header Content-Type: application/json. Images are not read.")
            body = await _read(request, request.app.state.settings.max_body_bytes)
            return await handler(_Parsed(request, body))

        return handle


class _Parsed(Request):
    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._bytes = body
        try:
            self._value = json.loads(body, object_pairs_hook=distinct_keys, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError) as error:
            raise invalid(f"The body is not valid JSON: {error}") from None

    async def body(self) -> bytes:
        return self._bytes

    async def json(self) -> Any:
        return self._value


async def _read(request: Request, limit: int) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in _DECODERS:
        raise ApiError(415, f"Content-Encoding must be one of {', '.join(_DECODERS)}.")
    too_large = f"The body is over the limit of {limit} bytes. Send less at a time, or raise --max-body-bytes."
    raw = io.BytesIO()
    async for chunk in request.stream():
        raw.write(chunk)
        if raw.tell() > limit:
            raise ApiError(413, too_large)
    raw.seek(0)
    try:
        body: bytes = _DECODERS[encoding](raw).read(limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise ApiError(400, f"The body is not valid {encoding}.") from None
    if len(body) > limit:
        raise ApiError(413, too_large)
    return body


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number.")
    return number
