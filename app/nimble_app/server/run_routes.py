"""The routes of the Runs page."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Path
from pydantic import BaseModel, ConfigDict, Field

from nimble_app.server.bodies import JsonRoute
from nimble_app.server.engine import Engine
from nimble_app.server.errors import ApiError
from nimble_app.server.runs import NAME, Runs
from nimble_app.server.uploads import Upload
from nimble_core import NimbleError

Name = Annotated[str, Path(pattern=NAME)]


class NewRun(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=NAME)
    model: str | None = Field(None, description="A served model to start from. Default: the first.")
    file: Upload
    max_error: float | None = Field(None, gt=0, lt=1)


def run_routes(engine: Engine, runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/v1/runs", route_class=JsonRoute)

    def summary(name: str) -> dict[str, Any]:
        served = name in engine.models and engine.models[name].source == str(runs.folder / name)
        return runs.summary(name) | {"served": served}

    @router.get("")
    def list_runs() -> dict[str, Any]:
        return {"runs": [summary(name) for name in runs.names() if re.fullmatch(NAME, name)]}

    @router.post("", status_code=201)
    def start_run(body: NewRun) -> dict[str, Any]:
        """Start `nimble train` on a labelled table. The schema is inferred from its label columns."""
        runs.start(body.name, engine.find(body.model).source, body.file, body.max_error)
        return summary(body.name)

    @router.get("/{name}")
    def show_run(name: Name) -> dict[str, Any]:
        return summary(name) | runs.curves(name)

    @router.post("/{name}/stop")
    def stop_run(name: Name) -> dict[str, Any]:
        runs.stop(name)
        return summary(name)

    @router.post("/{name}/serve")
    def serve_run(name: Name) -> dict[str, Any]:
        """Load a finished run as a model of that name, until the server stops."""
        try:
            engine.load(name, str(runs.finished(name)))
        except NimbleError as error:
            raise ApiError(409, str(error)) from None
        return summary(name)

    return router
