"""A field's parts: the plain questions, each one softmax, that a model is really asked.

A multi field has a boolean part for each choice, and a dependent field a part for each answer of its parent. Any other
field is its own only part.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nimble_core.dependencies import decided_together, linked_names, parents_first
from nimble_core.errors import SchemaError
from nimble_core.questions import Choice, Question

MAX_PARTS = 20_000
MAX_PART_CHOICES = 100_000

_TRUTHS = (Choice("false", False, "false"), Choice("true", True, "true"))


def parts_of(questions: Sequence[Question]) -> dict[str, tuple[Question, ...]]:
    """Return each field's parts, in the order of its choices or of its parent's."""
    by_name = {question.name: question for question in questions}
    _check_size(questions, by_name)
    parts = {question.name: tuple(_parts(question, by_name)) for question in questions}
    names = set(by_name)
    for part in (part for name, own in parts.items() for part in own if part.name != name):
        if part.name in names:
            raise SchemaError(
                f"Field {part.field!r}: a part of it and another field are both {part.name!r}. Rename one."
            )
        names.add(part.name)
    return parts


def tag_parts(question: Question) -> Iterator[Question]:
    for tag in question.choices:
        name = f"{question.name}[{tag.key}]"
        yield Question(name, "boolean", question.description, _TRUTHS, part_of=question.name, tag=tag)


def whole_digests(questions: Sequence[Question], of_parts: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """From the digests of each field's parts to one for the field. Linked fields are decided together."""
    by_name, linked = {question.name: question for question in questions}, linked_names(questions)
    own = {name: digests[0] for name, digests in of_parts.items()}
    for question in (question for question in questions if question.kind == "multi" or question.parent):
        keys = (choice.key for choice in by_name[question.parent or question.name].choices)
        own[question.name] = short_digest(sorted(zip(keys, of_parts[question.name], strict=True)))
    paths: dict[str | None, str] = {}
    for name in parents_first({name: by_name[name].parent for name in linked}):
        paths[name] = short_digest((paths.get(by_name[name].parent), own[name]))
    for tree in decided_together(by_name[name] for name in linked):
        whole = short_digest(sorted(paths[name] for name in tree))
        own |= {name: short_digest((paths[name], whole)) for name in tree}
    return own


def short_digest(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def _parts(question: Question, by_name: dict[str, Question]) -> Iterator[Question]:
    if question.kind == "multi":
        yield from tag_parts(question)
    elif question.parent is None:
        yield question
    else:
        parent, allowed = by_name[question.parent], dict(question.allowed)
        places = {choice.key: place for place, choice in enumerate(question.choices)}
        for answer in parent.choices:
            own = sorted(places[key] for key in allowed.get(answer.key, places))
            yield replace(
                question,
                name=f"{question.name}[{parent.name}={answer.key}]",
                choices=tuple(question.choices[place] for place in own),
                parent=None,
                allowed=(),
                part_of=question.name,
                given=(parent.description, answer),
            )


def _check_size(questions: Sequence[Question], by_name: dict[str, Question]) -> None:
    parts = choices = 0
    for question in questions:
        if question.kind == "multi":
            parts += len(question.choices)
        elif question.parent:
            answers = len(by_name[question.parent].choices)
            parts += answers
            choices += sum(len(own) for _, own in question.allowed) or answers * len(question.choices)
        if parts > MAX_PARTS or choices > MAX_PART_CHOICES:
            raise SchemaError(
                f"Field {question.name!r}: with it, the multi and dependent fields are over the limit of {MAX_PARTS} "
                f"questions or {MAX_PART_CHOICES} combinations. Split the schema, or narrow it with allowed."
            )
