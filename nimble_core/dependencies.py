"""Checks `depends_on` and `allowed`, which tie a field to another."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from nimble_core.errors import SchemaError, did_you_mean
from nimble_core.questions import NONE_KEY, Choice, Question, value_key


def parents_first(parents: Mapping[str, str | None]) -> list[str]:
    """Order the fields' names so that each follows the one that it depends on."""
    for name, parent in parents.items():
        if parent is not None and parent not in parents:
            hint = did_you_mean(parent, parents)
            raise SchemaError(f"Field {name!r}: depends_on names {parent!r}, which is not a field.{hint}")
    try:
        return list(TopologicalSorter({name: [p] if p else [] for name, p in parents.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = " -> ".join(map(repr, cycle))
        raise SchemaError(f"Field {cycle[0]!r}: depends_on forms a cycle ({path}). Remove one link.") from None


def with_allowed(child: Question, parent: Question, allowed: object) -> Question:
    """Return the child with its choices for each of the parent's. An enum that is left with none answers None."""
    if parent.kind == "multi":
        raise SchemaError(f"it depends on {parent.name!r}, a multi field. Depend on a field with one answer.")
    if allowed is None:
        return child
    if not isinstance(allowed, Mapping) or not all(isinstance(own, list | tuple) for own in allowed.values()):
        raise SchemaError(f"allowed must map each choice of {parent.name!r} to a list of this field's choices.")
    above, below = _Keys(parent, "allowed names"), _Keys(child, "allowed lists")
    table = {above.find(key): set(map(below.find, own)) for key, own in allowed.items()}
    if parent.none:
        table.setdefault(parent.none.key, set() if child.kind == "enum" else {choice.key for choice in child.choices})
    for choice in parent.choices:
        if choice.key not in table:
            raise SchemaError(f"allowed leaves out {choice.label!r} of {parent.name!r}. List every one of its choices.")
    used = set().union(*table.values())
    for choice in child.choices:
        if choice.key not in used and choice.value is not None:
            raise SchemaError(f"allowed never lists {choice.label!r}. List it, or remove it from the choices.")
    if child.none:
        table = {key: own | {child.none.key} for key, own in table.items()}
    elif not all(table.values()):
        if child.kind != "enum" or NONE_KEY in used:
            raise SchemaError("allowed has an empty list, and this field has no answer for that case. List a choice.")
        child = replace(child, choices=(*child.choices, Choice(NONE_KEY, None, NONE_KEY)))
        table = {key: own or {NONE_KEY} for key, own in table.items()}
    return replace(child, allowed=tuple(sorted((key, tuple(sorted(own))) for key, own in table.items())))


def linked_names(questions: Iterable[Question]) -> set[str]:
    """Return the fields that depend on another, and those that they depend on."""
    return {name for question in questions if question.parent for name in (question.name, question.parent)}


def decided_together(questions: Iterable[Question]) -> list[tuple[str, ...]]:
    """Group the fields' names: each tree of linked fields, and each other field alone."""
    parents = {question.name: question.parent for question in questions}
    roots: dict[str | None, str] = {}
    for name in parents_first(parents):
        roots[name] = roots.get(parents[name], name)
    groups: dict[str, list[str]] = {}
    for name in sorted(parents):
        groups.setdefault(roots[name], []).append(name)
    return list(map(tuple, groups.values()))


class _Keys:
    """Finds a choice by its key or, for a score, by its level."""

    def __init__(self, question: Question, verb: str) -> None:
        self._name, self._verb = question.name, verb
        self._keys = {c.label: c.key for c in question.choices} | {c.key: c.key for c in question.choices}

    def find(self, written: object) -> str:
        if (key := self._keys.get(value_key(written))) is None:
            hint = did_you_mean(written, self._keys)
            raise SchemaError(f"{self._verb} {written!r}, which is not a choice of {self._name!r}.{hint}")
        return key
