"""Schemas: a flat mapping of field names to questions, checked once."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from nimble_core.errors import SchemaError, did_you_mean
from nimble_core.texts import broken_character

MAX_FIELDS = 1024
MAX_CHOICES = 10_000

Schema = Mapping[str, Any]
Value = str | bool | int

_KEYS = {
    "enum": ("type", "description", "choices", "choice_descriptions"),
    "boolean": ("type", "description", "choices", "choice_descriptions"),
    "score": ("type", "description", "levels"),
}


@dataclass(frozen=True, slots=True)
class Choice:
    key: str  # names it in `scores` and `logits`
    value: Value  # stands in `output`
    label: str  # its own words: an enum's choice, a score's level, or a boolean's key
    description: str | None = None


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    kind: str
    description: str
    choices: tuple[Choice, ...]


def read_schema(path: str | PathLike[str]) -> Schema:
    """Read a schema from a JSON file."""
    try:
        schema: Schema = json.loads(Path(path).read_bytes(), object_pairs_hook=distinct_keys)
    except SchemaError as error:
        raise SchemaError(f"Schema file {path}: {error}") from None
    except OSError as error:
        raise SchemaError(f"Cannot read the schema file {path}: {error.strerror}.") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SchemaError(f"Schema file {path} is not valid JSON in UTF-8: {error}.") from None
    parse_schema(schema)
    return schema


def distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A hook for `json.loads`, which by itself would drop all but the last of a repeated field or choice."""
    box = dict(pairs)
    if len(box) < len(pairs):
        raise SchemaError(f"the key {_repeated([key for key, _ in pairs])!r} appears twice. Rename or remove one.")
    return box


def parse_schema(schema: object) -> tuple[Question, ...]:
    """Check a schema and return its questions."""
    if not isinstance(schema, Mapping) or not schema:
        raise SchemaError(
            'A schema maps one or more field names to questions, as in {"urgent": {"type": "boolean", '
            '"description": "Is work blocked?"}}.'
        )
    if len(schema) > MAX_FIELDS:
        raise SchemaError(f"The schema has {len(schema)} fields; the limit is {MAX_FIELDS}. Split it.")
    questions = []
    for name, spec in schema.items():
        try:
            questions.append(_question(_words(name, "the name"), spec))
        except SchemaError as error:
            raise SchemaError(f"Field {name!r}: {error}") from None
    return tuple(questions)


def schema_of(questions: Iterable[Question]) -> dict[str, Any]:
    """Return a schema that parses to these questions."""
    schema: dict[str, Any] = {}
    for question in questions:
        spec: dict[str, Any] = {"type": question.kind}
        schema[question.name] = spec
        if question.description != question.name:
            spec["description"] = question.description
        if question.kind == "score":
            spec["levels"] = [choice.label for choice in question.choices]
        elif question.kind == "enum" or question.choices[0].value:
            spec["choices"] = [choice.value for choice in question.choices]
        if notes := {choice.key: choice.description for choice in question.choices if choice.description}:
            spec["choice_descriptions"] = notes
    return schema


def _question(name: str, spec: object) -> Question:
    if not isinstance(spec, Mapping):
        raise SchemaError(f"it is a {type(spec).__name__}. Give a mapping with a type and a description.")
    kind = spec.get("type")
    if not isinstance(kind, str) or kind not in _KEYS:
        cause = "type is missing" if kind is None else f"type {kind!r} is unknown"
        raise SchemaError(f"{cause}. Use one of {', '.join(_KEYS)}.{did_you_mean(kind, _KEYS)}")
    for key in spec:
        if key not in _KEYS[kind]:
            known = _KEYS[kind]
            raise SchemaError(f"type {kind} has no key {key!r}. It takes {', '.join(known)}.{did_you_mean(key, known)}")
    description = name if spec.get("description") is None else _words(spec["description"], "description")
    if kind == "score":
        levels = _labels(spec.get("levels"), "levels", least=2)
        return Question(name, kind, description, tuple(Choice(str(i), i, level) for i, level in enumerate(levels)))
    listed = spec.get("choices")
    values: Sequence[Value] = _labels(listed, "choices", least=1) if kind == "enum" else _booleans(listed)
    keys = [value_key(value) for value in values]
    notes = _choice_descriptions(spec.get("choice_descriptions"), keys)
    choices = tuple(Choice(key, value, key, notes.get(key)) for key, value in zip(keys, values, strict=True))
    return Question(name, kind, description, choices)


def value_key(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _words(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise SchemaError(f"{what} must be a string, not {text!r}. Put it in quotes.")
    if not text.strip():
        raise SchemaError(f"{what} is blank. Give it some words.")
    if cause := broken_character(text):
        raise SchemaError(f"{what} {cause}")
    return text


def _labels(labels: object, what: str, least: int) -> list[str]:
    if not isinstance(labels, list | tuple) or len(labels) < least:
        raise SchemaError(f'{what} must be a list of {least} or more strings, as in ["low", "high"].')
    if len(labels) > MAX_CHOICES:
        raise SchemaError(f"it has {len(labels)} {what}; the limit is {MAX_CHOICES}. Split the field.")
    checked = [_words(label, f"entry {number} of {what}") for number, label in enumerate(labels, 1)]
    if (label := _repeated(checked)) is not None:
        raise SchemaError(f"{what} lists {label!r} twice. Remove the duplicate.")
    return checked


def _booleans(values: object) -> list[bool]:
    if values is None:
        return [False, True]
    if not isinstance(values, list | tuple) or sorted(map(repr, values)) != ["False", "True"]:
        raise SchemaError("a boolean's choices can only be false and true. Leave them out, or use type enum.")
    return list(values)


def _choice_descriptions(notes: object, keys: list[str]) -> dict[str, str]:
    if notes is None:
        return {}
    if not isinstance(notes, Mapping):
        raise SchemaError("choice_descriptions must map choices to strings.")
    known = set(keys)
    for key in map(value_key, notes):
        if key not in known:
            hint = did_you_mean(key, keys) or " Add it to choices, or remove it."
            raise SchemaError(f"choice_descriptions names {key!r}, which is not one of the choices.{hint}")
    return {
        value_key(key): _words(note, f"the description of {key!r}") for key, note in notes.items() if note is not None
    }


def _repeated(items: list[str]) -> str | None:
    return next((item for item, count in Counter(items).items() if count > 1), None)
