"""Learned codes: each choice of a fixed schema owns one row of the output head, which training has rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass

from nimble_core.errors import SchemaError
from nimble_core.questions import Choice, Question
from nimble_core.tree import Tokens


@dataclass(frozen=True, slots=True)
class LearnedField:
    question: Question
    tokens: Tokens  # for each of `row_owners`, the token whose row it owns

    def tokens_for(self, parts: Sequence[Question]) -> list[Tokens]:
        """Return the token of each choice, for these parts of the same question."""
        rows = dict(zip(row_owners(self.question), self.tokens, strict=True))
        return [(rows[None], rows[p.tag]) if p.tag else tuple(rows[choice] for choice in p.choices) for p in parts]


def row_owners(question: Question) -> tuple[Choice | None, ...]:
    """A multi field has one row more, which stands for "no" against each of its choices."""
    return (*question.choices, None) if question.kind == "multi" else question.choices


def same_question(a: Question, b: Question) -> bool:
    """Tell whether they differ at most in their names and in the order of their choices."""
    alike = (a.kind, a.description, a.parent is None, a.allowed) == (b.kind, b.description, b.parent is None, b.allowed)
    return alike and set(a.choices) == set(b.choices)


def find_learned(fields: Sequence[LearnedField], question: Question) -> LearnedField:
    """Return the trained field that answers `question`. Its rows mean nothing for any other, which is refused."""
    for field in sorted(fields, key=lambda field: field.question.name != question.name):
        if same_question(field.question, question):
            return field
    names = [field.question.name for field in fields]
    cause = "with another type, description or choices" if question.name in names else f"only on {', '.join(names)}"
    raise SchemaError(
        f"Field {question.name!r}: this model was trained {cause}, and answers nothing else. "
        "Leave the schema out to ask its own questions, or ask its base model."
    )
