"""Several replicas on Ray Serve. Requests with the same opening go to the same one, whose cache then holds it.

    serve run examples.ray_serve:build model=HuggingFaceTB/SmolLM2-1.7B-Instruct replicas=2

POST {"text", "schema", "policy"} to /. It has no API key: keep it on a private network.
"""

import hashlib
import json
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from nimble_core import NimbleError, ParallelScorer
from nimble_core.checkpoint import open_checkpoint

OPENING_CHARACTERS = 256


@serve.deployment(max_ongoing_requests=16)
class Replica:
    def __init__(self, model: str) -> None:
        self.scorer = ParallelScorer(model)

    def score(self, text: Any, schema: Any, policy: Any) -> dict[str, Any]:
        try:
            return self.scorer.score(text, schema, policy=policy)
        except NimbleError as error:
            return {"detail": str(error)}


@serve.deployment(max_ongoing_requests=256, ray_actor_options={"num_cpus": 0})
class Router:
    def __init__(self, schema_first: bool, *replicas: Any) -> None:
        self.schema_first, self.replicas = schema_first, replicas

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            body = await request.json()
            text, schema, policy = body["text"], body.get("schema"), body.get("policy")
        except (ValueError, KeyError, TypeError):
            return JSONResponse({"detail": "Send a JSON object with a text."}, 422)
        # What a prompt begins with. A model's own schema is in every replica's cache, so those requests are spread.
        opening = policy or (self.schema_first and schema) or json.dumps(text)[:OPENING_CHARACTERS]
        place = int.from_bytes(hashlib.sha256(json.dumps(opening).encode()).digest()) % len(self.replicas)
        result = await self.replicas[place].score.remote(text, schema, policy)
        return JSONResponse(result | {"replica": place}, 422 if "detail" in result else 200)


def build(arguments: dict[str, Any]) -> serve.Application:
    """Takes `model`, and may take `replicas`, and each one's `cores` and `gpus`."""
    model, form = arguments["model"], open_checkpoint(arguments["model"]).contract.form
    needs = {"num_cpus": float(arguments.get("cores", 1)), "num_gpus": float(arguments.get("gpus", 0))}
    replicas = [
        Replica.options(name=f"replica_{place}", ray_actor_options=needs).bind(model)
        for place in range(int(arguments.get("replicas", 2)))
    ]
    return Router.bind(not form.asks_fields_apart, *replicas)
