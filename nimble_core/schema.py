"""Schemas: a flat mapping of field names to questions, checked once."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from nimble_core.dependencies import parents_first, with_allowed
from nimble_core.errors import SchemaError, did_you_mean, in_field
from nimble_core.json_schema import native_schema
from nimble_core.questions import NONE_KEY, Choice, Question, Value, value_key
from nimble_core.texts import broken_character

MAX_FIELDS = 1024
MAX_CHOICES = 10_000


class Described(Protocol):
    """A Pydantic model."""

    @classmethod
    def model_json_schema(cls) -> dict[str, Any]: ...


Schema = Mapping[str, Any]
AnySchema = Schema | type[Described]

_KEYS = {
    "enum": ("type", "description", "choices", "choice_descriptions", "values", "allow_none", "depends_on", "allowed"),
    "boolean": ("type", "description", "choices", "choice_descriptions", "depends_on", "allowed"),
    "score": ("type", "description", "levels", "depends_on", "allowed"),
    "multi": ("type", "description", "choices", "choice_descriptions", "values"),
}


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
    """Check a schema, a flat JSON Schema or a Pydantic model, and return its questions."""
    schema = native_schema(schema)
    if not isinstance(schema, Mapping) or not schema:
        raise SchemaError(
            'A schema maps one or more field names to questions, as in {"urgent": {"type": "boolean", '
            '"description": "Is work blocked?"}}.'
        )
    if len(schema) > MAX_FIELDS:
        raise SchemaError(f"The schema has {len(schema)} fields; the limit is {MAX_FIELDS}. Split it.")
    questions = {}
    for name, spec in schema.items():
        with in_field(name):
            questions[name] = _question(_words(name, "the name"), spec)
    if any(question.parent for question in questions.values()):
        for name in parents_first({name: question.parent for name, question in questions.items()}):
            if parent := questions[name].parent:
                with in_field(name):
                    questions[name] = with_allowed(questions[name], questions[parent], schema[name].get("allowed"))
    return tuple(questions.values())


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
        elif question.kind != "boolean":
            named = [choice for choice in question.choices if choice.value is not None]
            spec["choices"] = [choice.key for choice in named]
            if any(choice.value != choice.key for choice in named):
                spec["values"] = [choice.value for choice in named]
        elif question.choices[0].value:
            spec["choices"] = [True, False]
        none = question.none and question.none.key
        if none and all(none in own for _, own in question.allowed):
            spec["allow_none"] = none == NONE_KEY or none
        if question.parent:
            spec["depends_on"] = question.parent
        if question.allowed:
            spec["allowed"] = {key: [one for one in own if one != none] for key, own in question.allowed}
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
    parent = None if spec.get("depends_on") is None else _words(spec["depends_on"], "depends_on")
    if parent is None and spec.get("allowed") is not None:
        raise SchemaError("allowed needs depends_on. Name the field whose choices it maps.")
    return Question(name, kind, description, _choices(kind, spec), parent)


def _choices(kind: str, spec: Mapping[str, Any]) -> tuple[Choice, ...]:
    if kind == "score":
        return tuple(Choice(str(i), i, level) for i, level in enumerate(_labels(spec.get("levels"), "levels", least=2)))
    listed = spec.get("choices")
    keys = list(map(value_key, _booleans(listed))) if kind == "boolean" else _labels(listed, "choices", least=1)
    values = _booleans(listed) if kind == "boolean" else _values(spec.get("values"), keys)
    by_key = dict(zip(keys, values, strict=True))
    if (none := spec.get("allow_none")) not in (None, False):
        key = NONE_KEY if none is True else _words(none, "allow_none, unless it is true or false,")
        if key in by_key:
            raise SchemaError(f"{key!r} is both a choice and the name of none. Give allow_none another name.")
        by_key[key] = None
    notes = _choice_descriptions(spec.get("choice_descriptions"), list(by_key))
    return tuple(Choice(key, value, key, notes.get(key)) for key, value in by_key.items())


def _values(values: object, keys: list[str]) -> Sequence[Value]:
    if values is None:
        return keys
    listed = values if isinstance(values, list | tuple) else ()
    plain = {one for one in listed if isinstance(one, str | int) or (isinstance(one, float) and math.isfinite(one))}
    if not len(plain) == len(listed) == len(keys):
        raise SchemaError("values must give each choice a string, number or boolean of its own.")
    return listed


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
