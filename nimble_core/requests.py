"""One text on its way to the backend and back, with the shortened copies that evidence needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from nimble_core.combining import Answer
from nimble_core.compiled import Body, Compiled
from nimble_core.errors import InputError
from nimble_core.evidence import Span, find_evidence, removals, sentences
from nimble_core.texts import Text, as_string
from nimble_core.tree import Readout

MAX_EVIDENCE_CHOICES = 1_000_000


@dataclass(frozen=True, slots=True)
class Request:
    text: Text
    string: str  # the text as the model sees it
    body: Body
    readouts: list[list[Readout]]  # by part
    sentences: list[Span]  # only if evidence is wanted
    shortened: list[list[Readout]]  # by part, for the text without each sentence in turn
    tokens: int  # about how many there are to compute

    def all_readouts(self) -> list[Readout]:
        return list(chain(*self.readouts, *self.shortened))


def make_request(
    compiled: Compiled, text: Text, truncate: bool, evidence: int = 0, *, reuse_text: bool = False
) -> Request:
    string = as_string(text)
    body = compiled.body(string, truncate)
    seen = string[: body.characters]
    spans = sentences(seen) if evidence else []
    if spans and len(spans) * sum(len(field.question.choices) for field in compiled.fields) > MAX_EVIDENCE_CHOICES:
        raise InputError(f"Sentences times choices is over {MAX_EVIDENCE_CHOICES}, the limit for evidence. Ask less.")
    bodies = [compiled.body(shorter, truncate=True) for shorter in removals(seen, spans)] if spans else []
    shortened = [own for one in bodies for own in compiled.readouts(one, reuse_text=False)]
    tokens = sum(compiled.cost(one) for one in (body, *bodies))
    return Request(text, string, body, compiled.readouts(body, reuse_text=reuse_text), spans, shortened, tokens)


def answer_request(
    compiled: Compiled,
    request: Request,
    rows: Iterator[list[float]],
    answers: Callable[[list[list[float]]], dict[str, Answer]],
    evidence: int,
) -> dict[str, Answer]:
    """`rows` are those of `all_readouts`, and `answers` turns each part's logits into the fields."""
    fields, *without = (
        answers([part.logits(rows) for part in compiled.fields]) for _ in range(len(request.sentences) + 1)
    )
    for question in compiled.questions if evidence else ():
        answer, others = fields[question.name], [one[question.name] for one in without]
        answer["evidence"] = find_evidence(question, answer, others, request.string, request.sentences, evidence)
    return fields
