"""One text, ready for the backend."""

from dataclasses import dataclass
from itertools import chain

from nimble_core.compiled import Body, Compiled
from nimble_core.evidence import Span, removals, sentences
from nimble_core.texts import Text, as_string
from nimble_core.tree import Readout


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
    bodies = [compiled.body(shorter, truncate=True) for shorter in removals(seen, spans)] if spans else []
    shortened = [own for one in bodies for own in compiled.readouts(one, reuse_text=False)]
    tokens = sum(compiled.cost(one) for one in (body, *bodies))
    return Request(text, string, body, compiled.readouts(body, reuse_text=reuse_text), spans, shortened, tokens)
