"""`nimble serve`: the HTTP API and the web page."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nimble_app.options import MODEL_PANEL, Backend, Dtype
from nimble_core.scorer import DEFAULT_CACHE_BYTES


def _access(*names: str, help: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Access and limits", **more)


def _page(help: str) -> Any:
    return Option(help=help, rich_help_panel="Web page")


def serve(
    models: Annotated[list[str], Option("--model", help="A folder or a Hugging Face id. May be repeated.")],
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    host: Annotated[str, _access(help="Another address needs an API key.")] = "127.0.0.1",
    api_key: Annotated[str | None, _access(help="Clients send it as a Bearer token.", envvar="NIMBLE_API_KEY")] = None,
    allow_no_key: Annotated[bool, _access("--allow-no-key", help="Let anyone who can reach --host call.")] = False,
    allow_host: Annotated[list[str] | None, _access(help="A name for this server. May be repeated.")] = None,
    queue: Annotated[int, _access(help="The most requests in hand. More get status 529.")] = 256,
    max_body_bytes: Annotated[int, _access(help="The largest request, once decompressed.")] = 8 * 2**20,
    runs: Annotated[Path | None, _page("A folder in which the page may train models.")] = None,
    compare_url: Annotated[str | None, _page("Another System One endpoint. Its key is NIMBLE_COMPARE_KEY.")] = None,
    compare_model: Annotated[str, _page("The model to ask there.")] = "jev-latest",
    backend: Backend = "auto",
    dtype: Dtype = "auto",
    cache_bytes: Annotated[
        int, Option(help="Each model's prefix cache.", rich_help_panel=MODEL_PANEL)
    ] = DEFAULT_CACHE_BYTES,
) -> None:
    """Serve models over the System One API, with a web page to work in."""
    from nimble_app.server import Server, Settings

    settings = Settings(
        host=host,
        port=port,
        api_key=api_key,
        allow_no_key=allow_no_key,
        allowed_hosts=allow_host or (),
        queue=queue,
        max_body_bytes=max_body_bytes,
        runs=runs,
        compare_url=compare_url,
        compare_model=compare_model,
        compare_key=os.environ.get("NIMBLE_COMPARE_KEY") or None,
    )
    server = Server(models, settings, backend=backend, dtype=dtype, cache_bytes=cache_bytes)
    print(f"Serving {', '.join(server.engine.models)} at {server.url}", file=sys.stderr)
    for kind in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again once it has stopped
        signal.signal(kind, lambda *_: server.stop())
    server.run()
