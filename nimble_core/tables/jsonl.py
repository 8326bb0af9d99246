"""JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nimble_core.errors import InputError
from nimble_core.tables.answers import Answer, Answers
from nimble_core.tables.cells import cell_json, escape_surrogates
from nimble_core.tables.decoding import line_reader
from nimble_core.tables.names import distinct_names, free_names
from nimble_core.tables.table import Row, Source, Table


def read(source: Source) -> Table:
    lines = line_reader(source, newline=None)

    def records() -> Iterator[tuple[int, str, dict[str, Any] | str]]:
        for number, line in enumerate(lines(), 1):
            if line := line.strip().lstrip("\ufeff"):  # joining files leaves byte-order marks in the middle
                yield number, line, _parse(line)

    keys: dict[str, None] = {}
    row_count = bad_count = 0
    for _, _, record in records():
        row_count += 1
        if isinstance(record, dict):
            keys.update(dict.fromkeys(record))
        else:
            bad_count += 1
    if not keys:
        raise InputError(f'{source.name} has no line that is a JSON object. Write one a line: {{"text": "..."}}.')
    raw_line = free_names([["raw_line"]], list(keys))[0][0] if bad_count else None
    columns = [*keys, raw_line] if raw_line else list(keys)

    def rows() -> Iterator[Row]:
        for number, line, record in records():
            if isinstance(record, dict):
                yield Row(number, [record.get(column) for column in columns], json_line=line)
            else:
                yield Row(number, [*[None] * len(keys), line], f"Line {number} {record}. Write one object a line.")

    return Table(source, "jsonl", columns, row_count, rows, raw_line)


def write(path: Path, table: Table, answers: Answers) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(output_lines(table, answers.read()))


def output_lines(table: Table, answers: Iterable[Answer]) -> Iterator[str]:
    names = distinct_names(table.columns)
    for row, answer in zip(table.rows(), answers, strict=False):
        if row.json_line:
            # Adding to the line as written keeps what parsing would change: 1.10, 1e400, repeated keys.
            opening = row.json_line[:-1].rstrip()
            line = opening + ("" if opening == "{" else ", ") + cell_json(answer)[1:]
        elif table.raw_line_column:
            line = cell_json({table.raw_line_column: row.cells[-1], **answer})
        else:
            line = cell_json(dict(zip(names, row.cells, strict=True)) | answer)
        yield escape_surrogates(line) + "\n"


def _parse(line: str) -> dict[str, Any] | str:
    """Return the line's object, or what is wrong with the line."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        return f"is not valid JSON ({error.msg}: character {error.colno})"
    except (ValueError, RecursionError):
        return "is nested too deeply or holds too long a number"
    return record if isinstance(record, dict) else "is not a JSON object"
