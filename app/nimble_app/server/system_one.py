"""System One's questions and answers, to and from Nimble's."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nimble_core import ParallelScorer
from nimble_core.errors import InputError, SchemaError
from nimble_core.questions import Question
from nimble_core.schema import MAX_CHOICES, MAX_FIELDS, parse_schema
from nimble_core.scorer import Result
from nimble_core.texts import Text, as_string

# A question's id is never shown to the model, so one with no instructions is asked in these words.
_UNWORDED = {
    "noul": "Is this true of the text?",
    "choice": "Which of these describes the text?",
    "score": "Which level describes the text?",
}
_LONE_NAME = "answer"
_EXTENSIONS = ("accepted", "threshold", "set", "flagged", "action", "reason", "answered_by")


class Noul(BaseModel):
    type: Literal["noul"]
    instructions: Text | None = None
    criteria: dict[Literal["true", "false"], Text | None] | None = None


class Choice(BaseModel):
    type: Literal["choice"]
    instructions: Text | None = None
    criteria: dict[str, Text | None] = Field(min_length=1, max_length=MAX_CHOICES)


class Score(BaseModel):
    type: Literal["score"]
    instructions: Text | None = None
    criteria: list[Text] = Field(min_length=1, max_length=MAX_CHOICES)


Asked = Annotated[Noul | Choice | Score, Field(discriminator="type")]


class SystemOneRequest(BaseModel):
    model: str = Field(examples=["jev-latest"])
    state: Text = Field(examples=["My parcel never came."])
    questions: dict[str, Asked] = Field(
        min_length=1,
        max_length=MAX_FIELDS,
        examples=[{"late": {"type": "noul", "instructions": "Is a delivery late?"}}],
    )
    assets: Annotated[dict[str, Any], Field(max_length=0, description="Images are not read.")] | None = None


class Answer(BaseModel):
    """A noul has `noul`. The others have `choice` or `score`, and `probabilities`. Calibration adds `x_` keys."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    type: Literal["noul", "choice", "score"]
    noul: float | None = None
    choice: str | None = None
    score: float | None = None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    legend: dict[str, Text] | None = None


class SystemOneReply(BaseModel):
    model: str
    usage: dict[str, Any]
    answers: dict[str, Answer]


def answer(scorer: ParallelScorer, request: SystemOneRequest, on_result: Callable[[Result], None]) -> dict[str, Any]:
    """Return the answers by question id."""
    stored = scorer.checkpoint.contract.schema
    own = {question.name: question for question in parse_schema(stored)} if stored else {}
    schema = {name: _field(name, asked, own.get(name)) for name, asked in request.questions.items()}
    questions = parse_schema(schema)
    fields = {}
    if all(stage.form.asks_fields_apart for stage in (scorer, *scorer.later)) or questions == tuple(own.values()):
        on_result(result := scorer.score(request.state, schema))
        fields = result["fields"]
    else:  # this layout shows every name and question, and in System One they must not sway each other
        for name, field in schema.items():
            on_result(result := scorer.score(request.state, {_LONE_NAME: field}))
            fields[name] = result["fields"][_LONE_NAME]
    return {name: _answer(asked, fields[name]) for name, asked in request.questions.items()}


def questions_for(questions: Iterable[Question]) -> dict[str, Any]:
    """Word Nimble's questions for a System One endpoint."""
    asked = {}
    for question in questions:
        if question.kind == "multi" or question.parent:
            raise SchemaError(f"Field {question.name!r}: System One has no multi or dependent fields. Remove it.")
        notes = {choice.key: choice.description for choice in question.choices}
        kind, criteria = {
            "boolean": ("noul", notes if any(notes.values()) else None),
            "enum": ("choice", notes),
            "score": ("score", [choice.label for choice in question.choices]),
        }[question.kind]
        asked[question.name] = {"type": kind, "instructions": question.description, "criteria": criteria}
    return asked


def _field(name: str, asked: Noul | Choice | Score, own: Question | None) -> dict[str, Any]:
    """`own` is the checkpoint's question of this name, whose wording stands in for missing instructions."""

    def words(text: Text | None) -> str | None:
        try:
            return as_string(text) if (text.strip() if isinstance(text, str) else text) else None
        except InputError as error:
            raise SchemaError(f"Field {name!r}: {error}") from None

    field = {"description": words(asked.instructions) or (own.description if own else _UNWORDED[asked.type])}
    if isinstance(asked, Score):
        levels = [words(level) or json.dumps(level) for level in asked.criteria]
        return field | ({"type": "score", "levels": levels} if levels[1:] else {"type": "enum", "choices": levels})
    notes = {key: words(note) for key, note in (asked.criteria or {}).items()}
    kind: dict[str, Any] = {"type": "boolean"} if isinstance(asked, Noul) else {"type": "enum", "choices": list(notes)}
    if own and own.none and isinstance(asked, Choice) and own.none.key in notes and notes.keys() != {own.none.key}:
        kind |= {"choices": [key for key in notes if key != own.none.key], "allow_none": own.none.key}
    return field | kind | {"choice_descriptions": notes}


def _answer(asked: Noul | Choice | Score, field: Mapping[str, Any]) -> dict[str, Any]:
    scores, extra = field["scores"], {f"x_{key}": field[key] for key in _EXTENSIONS if key in field}
    if isinstance(asked, Noul):
        return {"type": "noul", "noul": scores["true"]} | extra
    count = len(scores)
    if isinstance(asked, Choice):
        confidence = max(0.0, (count * field["probability"] - 1) / (count - 1)) if count > 1 else 1.0
        choice = field["none_label"] if field["value"] is None else field["value"]
        return {"type": "choice", "choice": choice, "confidence": confidence, "probabilities": scores} | extra
    shares, mode = list(scores.values()), field["value"] if count > 1 else 0
    spread = math.fsum(share * abs(level - mode) for level, share in enumerate(shares))
    even_spread = math.fsum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return {
        "type": "score",
        "score": field.get("expected", 0.0),
        "confidence": max(0.0, 1 - spread / even_spread) if count > 1 else 1.0,
        "legend": {str(level): text for level, text in enumerate(asked.criteria)},
        "probabilities": {str(level): share for level, share in enumerate(shares)},
    } | extra
