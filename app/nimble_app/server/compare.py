"""Puts a request to the one other System One endpoint that the server was started with."""

import time
from typing import Any

import httpx2
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, ValidationError

from nimble_app.server.bodies import JsonRoute
from nimble_app.server.errors import ApiError, Reply, blaming
from nimble_app.server.settings import Settings
from nimble_app.server.system_one import Answer, SystemOneReply, questions_for
from nimble_core.questions import Question
from nimble_core.schema import parse_schema
from nimble_core.texts import Text, as_string

_SECONDS = 60


class CompareRequest(BaseModel):
    text: Text
    questions: dict[str, Any] = Field(alias="schema")
    policy: str | None = None


def compare_routes(settings: Settings, base_url: str) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=JsonRoute)
    url = base_url.rstrip("/").removesuffix("/v1/systemone") + "/v1/systemone"
    headers = {"authorization": f"Bearer {settings.compare_key}"} if settings.compare_key else {}

    @router.post("/compare", response_model=dict[str, Any])
    async def compare(body: CompareRequest) -> Response:
        """Ask the other endpoint, and return its answers as `/v1/score` would."""
        with blaming("text", "schema"):
            as_string(body.text)
            as_string([body.policy])
            questions = parse_schema(body.questions)
            state = {"policy": body.policy, "text": body.text} if body.policy else body.text
            asked = {"model": settings.compare_model, "state": state, "questions": questions_for(questions)}
        try:
            async with httpx2.AsyncClient(timeout=_SECONDS) as client:
                started = time.perf_counter()
                response = await client.post(url, json=asked, headers=headers)
                seconds = time.perf_counter() - started
        except httpx2.HTTPError as error:
            raise ApiError(502, f"The other endpoint cannot be reached ({type(error).__name__}).") from None
        if not response.is_success:  # its message is not passed on, as it may quote its key
            raise ApiError(502, f"The other endpoint answered with status {response.status_code}.")
        try:
            reply = SystemOneReply.model_validate_json(response.content)
            fields = {question.name: _field(question, reply.answers[question.name]) for question in questions}
        except (ValidationError, KeyError):
            raise ApiError(502, "The other endpoint's reply is not a System One answer to these questions.") from None
        return Reply({"model": reply.model, "fields": fields, "metrics": {"total_seconds": seconds}})

    return router


def _field(question: Question, answer: Answer) -> dict[str, Any]:
    given = (answer.probabilities or {}) if answer.noul is None else {"false": 1 - answer.noul, "true": answer.noul}
    scores = {choice.key: given[choice.key] for choice in question.choices}
    best = max(question.choices, key=lambda choice: scores[choice.key])
    return {"value": best.value, "probability": scores[best.key], "scores": scores}
