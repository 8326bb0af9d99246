"""Reads labelled files, and checks every label against its question."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from nimble_core.errors import InputError, did_you_mean
from nimble_core.labelled.examples import Dataset, Example, Label, check_rows
from nimble_core.labelled.inference import infer_schema
from nimble_core.labelled.labels import LabelReader, TagReader, label_text
from nimble_core.labelled.records import RESERVED, Record, RecordReader
from nimble_core.parts import tag_parts
from nimble_core.questions import Question
from nimble_core.schema import AnySchema, parse_schema, read_schema
from nimble_core.tables.names import fold
from nimble_core.tables.reading import read_table

Data = str | PathLike[str] | Sequence[str | PathLike[str]]
Questions = tuple[Question, ...]

SET_SCHEMA = "schema.json"


def read_labelled(
    data: Data,
    schema: AnySchema | Sequence[AnySchema] | None = None,
    *,
    split: str = "train",
    known: Questions = (),
    infer: bool = False,
    label_columns: Sequence[str] = (),
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Dataset:
    """Read one or more files. A folder stands for its `<split>.jsonl` and, if it has one, its `schema.json`.

    A row's questions are its own schema, else `schema` (one for all files, or one for each), else its folder's, else
    those of `known` that it has labels for. With `infer`, other labels get questions made for them.
    """
    paths = [Path(data)] if isinstance(data, str | PathLike) else list(map(Path, data))
    schemas: list[AnySchema | None] = [schema] if schema is None or isinstance(schema, Mapping | type) else list(schema)
    if not paths or len(schemas) not in (1, len(paths)):
        raise InputError(f"Give one schema, or one for each file. There are {len(schemas)} for {len(paths)} files.")
    if label_columns and schema is not None:
        raise InputError("A schema names its own label columns. Leave out --label-column or --schema.")
    files, parts = [], []
    for path, own in zip(paths, schemas * len(paths), strict=False):
        if path.is_dir():
            own = read_schema(path / SET_SCHEMA) if own is None and (path / SET_SCHEMA).exists() else own
            path = path / f"{split}.jsonl"
        files.append(path)
        parts.append((_records(path, text_column, encoding, sheet), None if own is None else parse_schema(own)))

    inferred: Questions = ()
    ignored: tuple[str, ...] = ()
    bare = [record for records, own in parts if own is None for record in records if record.schema is None]
    if bare and infer:
        found, ignored = infer_schema(bare, label_columns)
        by_name = {fold(question.name): question for question in known}
        inferred = tuple(question for question in found if fold(question.name) not in by_name)
        known = tuple(by_name.get(fold(question.name), question) for question in found)
    elif bare and not known:
        raise InputError(f"{bare[0].where}: neither the row nor the model has a schema. Give one with --schema.")

    examples = []
    for file, (records, questions) in zip(files, parts, strict=True):
        checker = _Checker(questions or known)
        checked = [one for one in check_rows(records, checker.check, lambda record: record.where) if one is not None]
        if not records:
            raise InputError(f"{file} has no rows.")
        if not checked:
            fields = ", ".join(repr(question.name) for question in (questions or known)[:8]) or "its schema"
            found_in = [*(records[0].labels or records[0].cells)]
            raise InputError(f"{file} has no labels for {fields}. It has: {', '.join(found_in[:30]) or 'nothing'}.")
        examples += checked
    return Dataset(examples, files, sum(len(records) for records, _ in parts) - len(examples), inferred, ignored)


def _records(path: Path, text_column: str | None, encoding: str | None, sheet: str | None) -> list[Record]:
    with read_table(path, text_column=text_column, encoding=encoding, sheet=sheet) as table:
        reader = RecordReader(table)
        filled = (row for row in table.rows() if any(map(label_text, row.cells)))
        return check_rows(filled, reader.read, reader.where)


class _Checker:
    """Turns one file's records into examples. Rows with equal schemas share their questions."""

    def __init__(self, questions: Questions) -> None:
        self._schemas = {"null": questions}
        self._readers: dict[tuple[str, tuple[str, ...], bool], list[tuple[str, LabelReader]]] = {}

    def check(self, record: Record) -> Example | None:
        """Return None for a row with no label."""
        key = json.dumps(record.schema, default=str)
        if key not in self._schemas:
            self._schemas[key] = parse_schema(record.schema)
        questions, as_values = self._schemas[key], record.labels is not None
        cells, soft = record.cells if record.labels is None else record.labels, record.soft or {}
        shape = (key, (*cells, *soft), as_values)
        if shape not in self._readers:
            columns = _match_columns(questions, list(dict.fromkeys(shape[1])), as_values, record.schema is not None)
            self._readers[shape] = [
                (column, (TagReader if question.kind == "multi" else LabelReader)(question, as_values))
                for question, column in columns
            ]
        labels: dict[str, Label] = {}
        for column, reader in self._readers[shape]:
            labels |= reader.labels(cells.get(column), soft.get(column))
        if not labels:
            return None
        _check_allowed(questions, labels)
        fields = dict.fromkeys(column for column, _ in self._readers[shape])
        group, weight = record.extra("group", fields) or None, record.weight(fields)
        return Example(
            record.checked_text(), questions, labels, record.where, weight, group, record.family, record.cells
        )


def _check_allowed(questions: Questions, labels: Mapping[str, Label]) -> None:
    for child in (question for question in questions if question.allowed and question.name in labels):
        parent = next(question for question in questions if question.name == child.parent)
        if parent.name in labels:
            above, own = (question.choices[labels[question.name].choice] for question in (parent, child))
            if own.key not in dict(child.allowed)[above.key]:
                raise InputError(f"{child.name} {own.label!r} is not allowed when {parent.name} is {above.label!r}.")


def _match_columns(
    questions: Questions, columns: list[str], declared: bool, own_schema: bool
) -> list[tuple[Question, str]]:
    """Find each field's labels by name, in any letter case. `declared` columns are known to be labels."""
    folded = {fold(column): column for column in columns}

    def find(name: str) -> str | None:
        return name if name in columns else folded.get(fold(name))

    found = {question.name: find(question.name) for question in questions}
    for multi in [question for question in questions if question.kind == "multi" and found[question.name] is None]:
        own = {part.name: find(part.tag.key) for part in tag_parts(multi) if part.tag}  # a column for each choice
        if any(column and column not in found.values() for column in own.values()):
            found |= {name: column for name, column in own.items() if column not in found.values()}
            questions += tuple(part for part in tag_parts(multi) if part.name in found)
    missing = [name for name, column in found.items() if column is None]
    spare = [column for column in columns if column not in found.values()]
    unreserved = [column for column in spare if fold(column) not in RESERVED]
    if not declared and len(questions) == len(missing) == len(unreserved) == 1:
        return [(questions[0], unreserved[0])]  # one field and one other column, whose labels are still checked
    for column in spare if declared else ():
        if (hint := did_you_mean(column, missing, cutoff=0.8)) or own_schema:
            raise InputError(f"it has a label for {column!r}, which is not a field of the schema.{hint}")
    return [(question, match) for question in questions if (match := found[question.name]) is not None]
