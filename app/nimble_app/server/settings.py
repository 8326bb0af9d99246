"""What a server is started with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from urllib.parse import urlsplit

from nimble_core.errors import InputError
from nimble_core.settings import positive_whole


@dataclass(frozen=True, slots=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000  # 0 takes any free one
    api_key: str | None = field(default=None, repr=False)
    allow_no_key: bool = False  # on an address that other machines can reach
    allowed_hosts: Sequence[str] = ()  # names besides localhost by which it is called
    queue: int = 256  # the most requests in hand at once
    max_body_bytes: int = 8 * 2**20
    runs: str | PathLike[str] | None = None
    compare_url: str | None = None
    compare_model: str = "jev-latest"
    compare_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        positive_whole(self.queue, "queue")
        positive_whole(self.max_body_bytes, "max_body_bytes")
        if not 0 <= self.port <= 65535:
            raise InputError(f"port must be from 0 to 65535, not {self.port}.")
        for key in (self.api_key, self.compare_key):
            if key is not None and not (key and all("!" <= character <= "~" for character in key)):
                raise InputError("An API key must be one or more printable ASCII characters, with no spaces.")
        if self.compare_url is not None and urlsplit(self.compare_url).scheme not in ("http", "https"):
            raise InputError(f"The endpoint to compare must begin with http:// or https://, not {self.compare_url!r}.")
