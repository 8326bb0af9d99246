"""Puts the routes and the web page together."""

from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException

from nimble_app.server.compare import compare_routes
from nimble_app.server.engine import Engine
from nimble_app.server.errors import ApiError, Reply, error_reply
from nimble_app.server.front import Front
from nimble_app.server.run_routes import run_routes
from nimble_app.server.runs import Runs
from nimble_app.server.scoring_routes import scoring_routes
from nimble_app.server.settings import Settings
from nimble_app.server.worker import WorkerStoppedError

_PAGE = Path(__file__).parent / "page"
_PAGE_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def make_application(engine: Engine, runs: Runs | None, settings: Settings) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="Nimble",
        version=version("nimble-core"),
        redoc_url=None,
        static_url="/docs/static",
        default_response_class=Reply,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # logs quote input
    )
    app.state.settings = settings
    app.add_middleware(Front, settings=settings, metrics=engine.metrics)

    async def on_error(request: Request, error: Exception) -> Response:
        return error_reply(error)

    app.add_exception_handler(HTTPException, on_error)
    app.add_exception_handler(RequestValidationError, on_error)
    app.include_router(scoring_routes(engine))
    if runs:
        app.include_router(run_routes(engine, runs))
    if settings.compare_url:
        app.include_router(compare_routes(settings, settings.compare_url))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Fails only when the server needs a restart."""
        if not engine.worker.alive:
            raise WorkerStoppedError
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> dict[str, str]:
        """Also fails while the queue is full."""
        if engine.in_hand >= engine.queue:
            raise ApiError(503, "The queue is full.")
        return await health()

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(generate_latest(engine.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/v1/features", include_in_schema=False)
    async def features() -> dict[str, Any]:
        other = settings.compare_url and f"{settings.compare_model} at {urlsplit(settings.compare_url).hostname}"
        return {"runs": runs is not None, "compare": other, "key": settings.api_key is not None}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"content-security-policy": _PAGE_POLICY})

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app
