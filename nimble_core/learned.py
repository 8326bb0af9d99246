"""Learned codes: each choice of a fixed schema owns one row of the output head, which training has rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass

from nimble_core.errors import SchemaError
from nimble_core.schema import Question
from nimble_core.tree import Tokens


@dataclass(frozen=True, slots=True)
class LearnedField:
    question: Question
    tokens: Tokens  # for each choice, the token whose row it owns

    def tokens_for(self, question: Question) -> Tokens:
        """Return the tokens in the order in which `question`, the same one, lists the choices."""
        by_choice = dict(zip(self.question.choices, self.tokens, strict=True))
        return tuple(by_choice[choice] for choice in question.choices)


def same_question(a: Question, b: Question) -> bool:
    """Tell whether they differ at most in their names and in the order of their choices."""
    return (a.kind, a.description) == (b.kind, b.description) and set(a.choices) == set(b.choices)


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
