"""JSON over HTTP to one engine. urllib3 pools the connections, times out and retries."""

import os
from typing import Any

import urllib3

from nimble_core.errors import InputError, ModelError, first_line

KEY_VARIABLE = "NIMBLE_ENGINE_KEY"
MOST_CONNECTIONS = 64

_TIMEOUT = urllib3.Timeout(connect=5, read=300)
# Scoring changes nothing, so any request may be sent again.
_RETRY = urllib3.Retry(
    4, read=1, allowed_methods=None, status_forcelist=(429, 502, 503, 504), backoff_factor=0.25, raise_on_status=False
)


class Client:
    def __init__(self, engine: str, address: str) -> None:
        try:
            url = urllib3.util.parse_url(address)
        except ValueError:
            url = urllib3.util.Url()
        if url.scheme not in ("http", "https") or not url.host or url.auth or url.query:
            raise InputError(
                f"The {engine} backend needs a plain address, as in '{engine}:http://127.0.0.1:8000'. "
                f"A key goes in {KEY_VARIABLE}."
            )
        self.served_name = url.fragment
        self.name = f"The {engine} server at {url.netloc}"
        self._base = url._replace(fragment=None).url.rstrip("/").removesuffix("/v1")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._pool = urllib3.PoolManager(
            1, headers, maxsize=MOST_CONNECTIONS, block=True, timeout=_TIMEOUT, retries=_RETRY
        )

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        try:
            reply = self._pool.request("GET" if body is None else "POST", self._base + path, json=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise ModelError(f"{self.name} does not answer: {first_line(getattr(error, 'reason', error))}") from None
        if reply.status in (401, 403):
            raise ModelError(f"{self.name} refuses the request. Put its key in {KEY_VARIABLE}.")
        if reply.status != 200:
            said = " ".join(reply.data.decode(errors="replace").split())
            said = said.replace(self._key, "...") if self._key else said
            raise ModelError(f"{self.name} answers {path} with status {reply.status}: {said[:300]}")
        return reply.json()
