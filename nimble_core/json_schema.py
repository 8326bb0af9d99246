"""A flat JSON Schema, or the Pydantic model that gives one, as a schema of Nimble's."""

from collections.abc import Mapping
from typing import Any

from nimble_core.errors import SchemaError, first_line, in_field
from nimble_core.questions import value_key

Spec = Mapping[str, Any]

_OWN_KEYS = ("choice_descriptions", "depends_on", "allowed", "allow_none")  # may stand beside a property's own
_MOST_STEPS = 16


def native_schema(schema: object) -> object:
    """Convert a JSON Schema or a Pydantic model. Anything else is returned as it is."""
    if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        try:
            schema = schema.model_json_schema()
        except Exception as error:
            raise SchemaError(f"The model has no JSON Schema: {first_line(error)}") from error
    # In a schema of Nimble's, every value is a mapping with a type.
    if not isinstance(schema, Mapping) or not isinstance(properties := schema.get("properties"), Mapping):
        return schema
    if isinstance(properties.get("type"), str):
        return schema
    native = {}
    for name, spec in properties.items():
        with in_field(name):
            native[name] = _field(spec, schema)
    return native


def _field(written: object, root: Spec) -> dict[str, Any]:
    spec, nullable = _plain(written, root)
    field = {key: spec[key] for key in ("description", *_OWN_KEYS) if key in spec}
    if spec.get("type") == "array":
        for key, free in (("minItems", 0), ("maxItems", None)):
            if spec.get(key, free) != free:
                raise SchemaError(f"{key} cannot be kept to, as each choice is asked by itself. Remove it.")
        return {"type": "multi"} | _choices(_plain(spec.get("items"), root)[0]) | field
    if spec.get("type") == "boolean" and "enum" not in spec and "const" not in spec:
        return {"type": "boolean"} | field
    none = {"allow_none": True} if nullable or None in _options(spec) else {}
    return {"type": "enum"} | _choices(spec) | none | field


def _plain(spec: object, root: Spec) -> tuple[Spec, bool]:
    """Follow references, and take null out of a union. Also tell whether it was there."""
    nullable = False
    for _ in range(_MOST_STEPS):
        if not isinstance(spec, Mapping):
            break
        union = next((key for key in ("anyOf", "oneOf", "allOf") if isinstance(spec.get(key), list)), None)
        members = [one for one in spec[union] if one != {"type": "null"}] if union else []
        nullable |= union is not None and len(members) < len(spec[union])
        if isinstance(kinds := spec.get("type"), list) and len(others := [k for k in kinds if k != "null"]) == 1:
            nullable, spec = nullable or "null" in kinds, {**spec, "type": others[0]}
        elif "$ref" in spec:
            spec = {**_target(spec["$ref"], root), **{key: one for key, one in spec.items() if key != "$ref"}}
        elif len(members) == 1 and isinstance(members[0], Mapping):
            spec = {**members[0], **{key: one for key, one in spec.items() if key != union}}
        elif members and union != "allOf":
            return _joined(spec, [_resolved(one, root) for one in members]), nullable
        else:
            return spec, nullable
    raise _unanswerable()


def _resolved(member: object, root: Spec) -> Spec:
    if not isinstance(member, Mapping):
        raise _unanswerable()
    return _target(member["$ref"], root) if "$ref" in member else member


def _joined(spec: Spec, members: list[Spec]) -> Spec:
    """Return a union of constants or enums as one enum."""
    notes = {value_key(one["const"]): one["description"] for one in members if "const" in one and "description" in one}
    values = [value for one in members for value in _options(one)]
    return {"choice_descriptions": notes or None, **spec, "enum": values}


def _target(reference: object, root: Spec) -> Spec:
    start, *path = str(reference).split("/")
    found: object = root
    for step in path:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, Mapping) else None
    if start != "#" or not isinstance(found, Mapping):
        raise SchemaError(f"$ref {reference!r} is not in this schema. Put its definition under $defs.")
    return found


def _options(spec: Spec) -> list[Any]:
    listed = [spec["const"]] if "const" in spec else spec.get("enum", spec.get("type") == "boolean" and [False, True])
    if not isinstance(listed, list):
        raise _unanswerable()
    return listed


def _choices(spec: Spec) -> dict[str, Any]:
    values = [value for value in _options(spec) if value is not None]
    keys = list(map(value_key, values))
    notes = {"choice_descriptions": spec["choice_descriptions"]} if "choice_descriptions" in spec else {}
    return {"choices": keys} | ({} if keys == values else {"values": values}) | notes


def _unanswerable() -> SchemaError:
    return SchemaError(
        "its answers cannot be listed. Use a boolean, an enum (in Python, Literal or Enum), or a list of enum values."
    )
