"""A schema's questions, once checked."""

import json
from dataclasses import dataclass

Value = str | bool | int | float | None

NONE_KEY = "none of these"


@dataclass(frozen=True, slots=True)
class Choice:
    key: str  # names it in `scores` and `logits`
    value: Value  # stands in `output`; None for "none of these"
    label: str  # its own words: an enum's choice, a score's level, or a boolean's key
    description: str | None = None


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    kind: str
    description: str
    choices: tuple[Choice, ...]
    parent: str | None = None  # the field that it depends on
    allowed: tuple[tuple[str, tuple[str, ...]], ...] = ()  # its keys for each of the parent's, sorted; or any will do
    shuffled: bool = False  # by training, so that it is shown in this order and not sorted
    # What makes it one part of a field (parts.py)
    part_of: str | None = None
    tag: Choice | None = None  # the choice of a multi field that it asks about
    given: tuple[str, Choice] | None = None  # the parent's description, and the answer that it assumes

    @property
    def field(self) -> str:
        return self.part_of or self.name

    @property
    def none(self) -> Choice | None:
        """The choice that says that no other fits, if it has one."""
        return next((choice for choice in reversed(self.choices) if choice.value is None), None)


def value_key(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)
