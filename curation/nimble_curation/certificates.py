"""A curated row, in Nimble's format or Bespoke's, checked against its own certificate."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from nimble_core.errors import InputError
from nimble_core.labelled.records import bespoke_record
from nimble_core.questions import value_key
from nimble_core.schema import parse_schema
from nimble_core.texts import as_string
from nimble_curation.rules import Rule, Rulebook, check_rules
from nimble_curation.shapes import checked


class Certified(NamedTuple):
    id: str
    pair: str
    origins: dict[str, str]  # what else may not be in two splits
    text: str
    label: str
    focus: str | None  # None for a row of Bespoke's that has no certificate
    states: dict[str, str]


def check_row(row: Any, own_format: bool) -> Certified:
    """Derive the row's label again from its rules and facts."""
    try:
        return _own_row(row) if own_format else _bespoke_row(row)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"it has no {error}.") from None
    except (AttributeError, TypeError, ValueError):
        raise InputError("it is not a curated row: some part has the wrong type.") from None


def _own_row(row: dict[str, Any]) -> Certified:
    certificate, text = row["certificate"], as_string(row["text"])
    (label,) = (row["labels"][name] for name in row["schema"])
    kept, second = certificate["evidence"]
    if kept not in text or second not in text:
        raise InputError("its text lacks an evidence sentence of its certificate.")
    states = certificate["fact_states"]
    _derive(row["schema"], certificate["facts"], certificate["rules"], states, label)
    origins = {"source family": str(row["source_family"])}
    return Certified(
        str(row["id"]), str(row["group"]), origins, text, value_key(label), str(certificate["focus"]), states
    )


def _bespoke_row(row: dict[str, Any]) -> Certified:
    record = bespoke_record("", dict(row))
    (label,) = (record.labels or {}).values()
    focus, states = None, {}
    if certificate := row.get("evidence_certificate"):
        spec, states = certificate["spec"], certificate["fact_states"]
        rules = [
            {"when": {one["atom_id"]: one["state"] for one in rule["when"]}, "target": rule["target"]}
            for rule in spec["rules"]
        ]
        _derive(record.schema, {atom["id"]: atom["statement"] for atom in spec["atoms"]}, rules, states, label)
        focus = str(spec["focus_atom"])
    named = {"source family": record.family, "source": (row.get("provenance") or {}).get("source_id")}
    origins = {kind: str(name) for kind, name in named.items() if name}
    return Certified(
        str(row["id"]), str(row["family"]), origins, record.checked_text(), value_key(label), focus, states
    )


def _derive(schema: Any, facts: Any, rules: Any, states: dict[str, str], label: Any) -> None:
    derived = _rulebook(json.dumps([schema, facts, rules])).answer(states)
    if derived is None or value_key(derived) != value_key(label):
        raise InputError(
            f"its label is {label!r}, but its certificate gives {'none' if derived is None else repr(derived)}."
        )


@lru_cache(4096)
def _rulebook(written: str) -> Rulebook:
    schema, facts, rules = json.loads(written)
    (question,) = parse_schema(schema)
    return check_rules(facts, [checked(Rule, rule) for rule in rules], question)
