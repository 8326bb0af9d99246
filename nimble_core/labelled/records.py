"""The three ways in which a labelled row is written, as one record."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nimble_core.errors import InputError
from nimble_core.labelled.labels import amount, label_text
from nimble_core.tables.names import fold
from nimble_core.tables.table import Row, Table
from nimble_core.texts import as_string

# Columns that say something about a row, and are labels only if a schema or the user names them.
RESERVED = ("id", "group", "weight", "soft", "schema", "labels", "split")

_TYPES = {"choice": "enum", "noul": "boolean", "score": "score"}


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    text: Any
    cells: dict[str, Any]  # by column, without the text
    labels: Mapping[str, Any] | None = None  # None in a table, where they are among the cells
    soft: Mapping[str, Any] | None = None
    schema: Mapping[str, Any] | None = None
    family: str | None = None

    def checked_text(self) -> str:
        return as_string(self.text)

    def extra(self, name: str, fields: Mapping[str, Any]) -> str:
        """Return a reserved column's cell, unless that column holds the labels of a field."""
        column = next((column for column in self.cells if fold(column) == name), None)
        is_label = self.labels is None and any(fold(field) == name for field in fields)
        return "" if column is None or is_label else label_text(self.cells[column])

    def weight(self, fields: Mapping[str, Any]) -> float:
        cell = self.extra("weight", fields)
        return amount(cell, "the weight") if cell else 1.0


class RecordReader:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.bespoke = {"input", "reference"} <= set(table.columns) and table.find_column("text") is None
        self.text = -1 if self.bespoke else table.text_index()
        for column in filter(str.strip, set(table.columns)):
            table.find_column(column)  # refuses a name that is there twice

    def where(self, row: Row) -> str:
        return f"{self.table.source.name}, row {row.number}"

    def read(self, row: Row) -> Record:
        if row.error:
            raise InputError(row.error)
        named = enumerate(zip(self.table.columns, row.cells, strict=True))
        cells = {name: cell for index, (name, cell) in named if index != self.text and name.strip()}
        if self.bespoke:
            return bespoke_record(self.where(row), cells)
        labels, soft, schema = (_take_object(cells, key) for key in ("labels", "soft", "schema"))
        return Record(self.where(row), self.table.text(row, self.text), cells, labels, soft, schema)


def _take_object(cells: dict[str, Any], key: str) -> Mapping[str, Any] | None:
    """Remove and return a cell that holds an object. A table spells one as JSON."""
    cell = cells.get(key)
    if isinstance(cell, str) and cell.startswith("{"):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            raise InputError(f"{key} is not valid JSON.") from None
    if isinstance(cell, Mapping):
        del cells[key]
        return cell
    if isinstance(cell, list):
        raise InputError(f"{key} must be an object whose keys are the names of fields, not a list.")
    return None


def bespoke_record(where: str, cells: dict[str, Any]) -> Record:
    given, reference = cells.pop("input"), cells.pop("reference")
    try:
        ((name, question),) = given["questions"].items()
        kind, criteria = _TYPES[question["type"]], question.get("criteria") or {}
        spec = {"type": kind, "description": _words(question.get("instructions"))}
        if kind == "score":
            spec["levels"] = list(map(_words, criteria))
        else:
            spec["choice_descriptions"] = {key: _words(note) for key, note in criteria.items()}
            spec |= {"choices": list(criteria)} if kind == "enum" else {}
        text, target = given["state"], reference["target"]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            "a record needs input.state, reference.target, and in input.questions one question of type choice, "
            "noul or score."
        ) from None
    cells.pop("evidence_certificate", None)
    family = label_text(cells.get("source_family")) or None
    return Record(where, text, cells | {"group": cells.get("family")}, {name: target}, None, {name: spec}, family)


def _words(text: Any) -> Any:
    return json.dumps(text, ensure_ascii=False) if isinstance(text, dict | list) else text or None
