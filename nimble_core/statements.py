"""The schema compilers for encoders, which score a statement for each choice against the text.

A choice with no statement has the logit 0: none of these, and a boolean's false. A statement that fits the text must
beat it.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, chain
from typing import Any

from nimble_core.compiled import Body, Compiled
from nimble_core.layouts import PromptFormat, full_description, spoken
from nimble_core.parts import short_digest
from nimble_core.questions import Choice, Question
from nimble_core.tokenizer import AFTER_WORD, Tokenizer
from nimble_core.tree import Passage, Readout, Statement, Tokens


@dataclass(frozen=True, slots=True)
class Statements:
    question: Question
    statements: tuple[Statement, ...]

    def logits(self, rows: Iterator[list[float]]) -> list[float]:
        return next(rows)

    def facts(self) -> dict[str, Any]:
        return {}


class _EncoderSchema(Compiled):
    _pairs: bool

    def __init__(self, tokenizer: Tokenizer, form: PromptFormat, questions: Sequence[Question], limit: int) -> None:
        super().__init__(tokenizer, questions, limit)
        self._form, self._marks = form, tokenizer.marks(self._pairs)
        self._refuse_huge(form.policy, "The policy")
        self.fields: list[Statements] = []
        for part in chain(*self.parts.values()):
            description = full_description(form.wording, replace(part, tag=None))
            self._refuse_huge(description, f"Field {part.field!r}")
            said = (self._said(part, choice, description) for choice in part.choices)
            self.fields.append(Statements(part, tuple(self._statement(part, *one) if one else () for one in said)))

    def readouts(self, body: Body, *, reuse_text: bool = True) -> list[list[Readout]]:
        return [[Readout((body.tokens,), (), statements=field.statements)] for field in self.fields]

    @cached_property
    def digests(self) -> list[str]:
        form = self._form
        shared = (form.layout, self._encode_body(""), form.pooling, float(form.scale), float(form.neutral_cosine))
        return [
            short_digest((shared, one.question.kind, sorted(zip(_keys(one), _plain(one), strict=True))))
            for one in self.fields
        ]

    def _said(self, part: Question, choice: Choice, description: str) -> tuple[str, str] | None:
        """Return a choice's own words, and the description that goes with them. A boolean's is its own statement."""
        if choice.value is None or (choice.value is False and part.kind == "boolean" and not choice.description):
            return None
        if part.kind == "boolean" and not part.tag:
            if not choice.value:
                return str(choice.description), description
            return self._noted(description, choice), ""
        own = part.tag or choice
        return self._noted(spoken(own) or own.label, own), description

    def _noted(self, words: str, choice: Choice) -> str:
        note = self._form.wording.statement_note
        return note.format(label=words, description=choice.description) if choice.description else words

    def _encode_body(self, text: str) -> Tokens:
        return self._marks[0] + self._tokenizer.encode(self._form.preamble + text) + self._marks[1]

    @abstractmethod
    def _statement(self, part: Question, words: str, description: str) -> Statement: ...


class VectorSchema(_EncoderSchema):
    """A text and each statement are encoded apart, and compared. A text is encoded once for all the fields."""

    _pairs = False

    def cost(self, body: Body) -> int:
        return len(body.tokens)

    def _statement(self, part: Question, words: str, description: str) -> Statement:
        """Words that are too many for the window are read a window at a time, so none is cut."""
        before, after = self._marks
        own, context = self._tokenizer.encode(words), self._context(description)
        room = self.limit - len(before) - len(after)
        if len(own) + len(context) > room:
            pieces = batched(own + context, max(room, 1))
            return tuple(Passage(tokens := before + piece + after, len(tokens)) for piece in pieces)
        tokens = before + own + context + after
        return (Passage(tokens, len(before) + len(own) if context else len(tokens)),)

    def _context(self, description: str) -> Tokens:
        words = self._form.wording.vector_context.format(description=description)
        return self._tokenizer.encode(words, AFTER_WORD) if description else ()


class CrossSchema(_EncoderSchema):
    """The text is read together with each statement in turn, as a premise with a hypothesis."""

    _pairs = True

    def cost(self, body: Body) -> int:
        count, tokens = self._sizes
        return count * len(body.tokens) + tokens

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        passages = [passage for field in self.fields for passage in chain(*field.statements)]
        return len(passages), sum(len(passage.tokens) for passage in passages)

    def _statement(self, part: Question, words: str, description: str) -> Statement:
        if description:
            words = self._form.wording.hypothesis.format(description=description, label=words)
        self._refuse_huge(words, f"Field {part.field!r}")
        tokens = self._tokenizer.encode(words) + self._marks[2]
        self._check_room(part, len(tokens))
        return (Passage(tokens, 0),)


def _keys(field: Statements) -> list[str]:
    return [choice.key for choice in field.question.choices]


def _plain(field: Statements) -> list[list[tuple[Any, ...]]]:
    return [list(map(tuple, statement)) for statement in field.statements]
