"""The HTTP server and its web page. docs/serving.md describes them."""

from nimble_app.server.serving import Server, serve
from nimble_app.server.settings import Settings

__all__ = ["Server", "Settings", "serve"]
