"""The routes that score."""

from importlib.metadata import version
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, cast

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from nimble_app.server import system_one
from nimble_app.server.bodies import JsonRoute
from nimble_app.server.engine import Engine, Model
from nimble_app.server.errors import Reply, blaming, invalid
from nimble_app.server.uploads import Upload
from nimble_app.server.worker import QueuedBackend
from nimble_core import InputError, ParallelScorer
from nimble_core.layouts import MAX_ORDERS
from nimble_core.parts import parts_of
from nimble_core.tables import read_table, score_table
from nimble_core.texts import Text

MAX_TEXTS = 1000
MAX_LOGITS = 1_000_000  # texts times choices, which is what the size of a reply goes by
MAX_CELLS = 1_000_000  # a table's rows times fields

_EXAMPLE: dict[str, Any] = {"late": {"type": "boolean", "description": "Is a delivery late?"}}


class _Asking(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(None, description="Default: the server's first.")
    questions: dict[str, Any] | None = Field(None, alias="schema", description="Default: the model's own.")
    truncate: bool = Field(False, description="Cut a text that is too long, and flag it.")
    policy: str | None = Field(None, description="Rules that are shown before each text. Default: the model's own.")
    orders: StrictInt | None = Field(None, ge=1, le=MAX_ORDERS, description="Orders of the choices to average over.")
    evidence: StrictBool | Annotated[StrictInt, Field(ge=0)] = Field(False, description="Sentences for each answer.")

    def applied(self, scorer: ParallelScorer) -> ParallelScorer:
        with blaming("orders" if self.orders else "policy", "schema"):
            return scorer.asking(truncate=self.truncate, policy=self.policy, orders=self.orders, evidence=self.evidence)


class ScoreRequest(_Asking):
    """Give `text` or `texts`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "My parcel never came.", "schema": _EXAMPLE}]})

    text: Text | None = None
    texts: list[Any] | None = Field(None, max_length=MAX_TEXTS)


class TableRequest(_Asking):
    file: Upload


def scoring_routes(engine: Engine) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=JsonRoute)

    @router.post("/systemone", response_model=system_one.SystemOneReply)
    async def ask_system_one(body: system_one.SystemOneRequest, request: Request) -> Response:
        """Answer as the hosted Jev does."""

        def work(scorer: ParallelScorer) -> Reply:
            with blaming("state", "questions"):
                answers = system_one.answer(scorer, body, engine.metrics.add)
            tokens = sum(cast(QueuedBackend, stage.backend).tokens for stage in (scorer, *scorer.later))
            usage = {"input_tokens": tokens, "output_tokens": 0}
            return Reply({"model": scorer.model, "usage": usage, "answers": answers})

        return await engine.run(request, body.model, work)

    @router.post("/score", response_model=dict[str, Any])
    async def score(body: ScoreRequest, request: Request) -> Response:
        """Return the Python result for `text`. For `texts`, return `results`, with an `error` for each bad one."""

        def work(scorer: ParallelScorer) -> Reply:
            scorer = body.applied(scorer)
            if body.text is not None:
                with blaming("text", "schema"):
                    engine.metrics.add(result := scorer.score(body.text, body.questions))
                return Reply(result)
            texts = body.texts or []
            with blaming("texts", "schema"):
                parts = chain(*parts_of(scorer.questions(body.questions)).values())
                choices = sum(len(part.choices) for part in parts)
                if choices * len(texts) > MAX_LOGITS:
                    raise InputError(f"Texts times choices is over the limit of {MAX_LOGITS}. Send fewer at a time.")
                results = list(scorer.score_many(texts, body.questions))
            for result in results:
                engine.metrics.add(result)
            return Reply({"results": results})

        if (body.text is None) == (body.texts is None):
            raise invalid("Give either text or texts.", "text")
        return await engine.run(request, body.model, work)

    @router.post("/table", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    async def table(body: TableRequest, request: Request) -> Response:
        """Return a CSV, TSV or JSONL table as CSV, with the answers added."""

        def work(scorer: ParallelScorer) -> Response:
            scorer = body.applied(scorer)
            reading: dict[str, Any] = {"text_column": body.file.text_column, "encoding": body.file.encoding}
            with TemporaryDirectory(prefix="nimble-") as scratch, blaming("file", "schema"):
                source, output = body.file.save(Path(scratch)), Path(scratch, "answers.csv")
                try:
                    with read_table(source, **reading) as rows:
                        if rows.row_count * len(scorer.questions(body.questions)) > MAX_CELLS:
                            raise InputError(f"Rows times fields is over {MAX_CELLS}. Use `nimble score --input`.")
                    done = score_table(scorer, body.questions, source, output, on_result=engine.metrics.add, **reading)
                except InputError as error:
                    raise InputError(str(error).replace(str(source), body.file.name)) from None
                counts = {"x-nimble-rows": str(done.rows), "x-nimble-errors": str(done.errors)}
                return Response(output.read_bytes(), headers=counts, media_type="text/csv")

        return await engine.run(request, body.model, work)

    @router.get("/models")
    async def models() -> dict[str, Any]:
        """List the models. `jev-latest` is another name for the first."""
        listed = [_listing(name, model) for name, model in engine.models.items()]
        if "jev-latest" not in engine.models:
            listed.append(listed[0] | {"name": "jev-latest", "x_alias_of": listed[0]["name"]})
        return {"models": listed}

    return router


def _listing(name: str, model: Model) -> dict[str, Any]:
    scorer = model.scorer
    return {
        "name": name,
        "description": f"{name} on Nimble {version('nimble-core')} ({scorer.backend.name}, {scorer.backend.dtype})",
        "release_date": model.loaded.isoformat(),
        "x_schema": scorer.checkpoint.contract.schema,
        "x_policy": scorer.form.policy or None,
        "x_max_input_tokens": scorer.max_input_tokens,
    }
