"""CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from nimble_core.errors import InputError
from nimble_core.tables.answers import Answers
from nimble_core.tables.cells import cell_text
from nimble_core.tables.decoding import line_reader
from nimble_core.tables.header import HEAD_ROWS, filled, first_filled_row, row_naming
from nimble_core.tables.table import Row, Source, Table

# A file with one column has no delimiter, and spreadsheets leave its commas or semicolons unquoted.
_NO_DELIMITER = "\x1f"
_Lines = Callable[[], Iterator[str]]


@dataclass(frozen=True, slots=True)
class _Dialect:
    delimiter: str
    skipped: int = 0  # records above the header
    padded: bool = False  # a space follows each delimiter
    quoted: bool = True


def read(source: Source) -> Table:
    csv.field_size_limit(2**31 - 1)  # the default refuses cells over 128 KiB, and there is no per-reader setting
    lines = line_reader(source, newline="")
    dialect = _find_dialect(source, lines)
    try:
        return _scan(source, lines, dialect)
    except InputError:
        # TSV proper has no quoting, so its cells may start with a quotation mark.
        if dialect.delimiter == "\t" and len({line.count("\t") for line in lines() if line.strip()}) == 1:
            return _scan(source, lines, replace(dialect, quoted=False))
        raise


def write(path: Path, table: Table, answers: Answers, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow([*table.columns, *answers.columns])
        for row, added in zip(table.rows(), answers.cells(), strict=False):
            writer.writerow(map(cell_text, (*row.cells, *added)))


def _scan(source: Source, lines: _Lines, dialect: _Dialect) -> Table:
    _, header = next(_records(source, lines, dialect))

    def body() -> Iterator[tuple[int, list[str]]]:
        records = islice(_records(source, lines, dialect), 1, None)
        # With one column, an empty line is how a blank text is written.
        return records if len(header) == 1 else (r for r in records if len(r[1]) > 1 or filled(r[1]))

    width, row_count = len(header), 0
    for position, (_, cells) in enumerate(body(), 1):
        width = max(width, len(cells))
        row_count = position if cells else row_count

    def rows() -> Iterator[Row]:
        for number, cells in islice(body(), row_count):
            error = None
            if len(cells) > len(header) and filled(cells[len(header) :]):
                error = (
                    f"Line {number} has {len(cells)} cells but the header has {len(header)}. "
                    f"Put quotation marks around any cell that holds {dialect.delimiter!r}."
                )
            yield Row(number, [*cells, *[None] * (width - len(cells))], error)

    return Table(source, "delimited", header + [""] * (width - len(header)), row_count, rows)


def _records(source: Source, lines: _Lines, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yield each record from the header on, with the line that it starts on."""
    reader = csv.reader(
        lines(),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.padded,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        strict=True,  # or one stray quotation mark swallows the rows below it
    )
    number = 1
    try:
        for position, cells in enumerate(reader):
            if position >= dialect.skipped:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{source.name}, line {number}: a cell opens with a quotation mark but does not end with one. "
            'Quote the whole cell and double each mark inside it, as in """Great"" value".'
        ) from None


def _find_dialect(source: Source, lines: _Lines) -> _Dialect:
    """Choose the delimiter and the header row under which the text column has its name."""
    declared = re.fullmatch(r'"?sep=(.)"?\s*', next(lines(), ""), re.IGNORECASE)
    start = 1 if declared else 0
    heads = {
        delimiter: list(islice(csv.reader(lines(), delimiter=delimiter), start, HEAD_ROWS))
        for delimiter in (declared[1] if declared else ",;\t|")
    }
    found = {d: i for d, head in heads.items() if (i := row_naming(source.wanted_column, head)) is not None}
    is_named = bool(found)
    found = found or {d: i for d, head in heads.items() if (i := first_filled_row(head)) is not None}
    if not found:
        raise InputError(f"{source.name} is empty. It needs a header row and then a row for each text.")
    delimiter = min(found, key=lambda d: (found[d], -len(heads[d][found[d]])))
    header = heads[delimiter][found[delimiter]]
    skipped = start + found[delimiter]
    if len(header) > 1:
        return _Dialect(delimiter, skipped, padded=all(name.startswith(" ") for name in header[1:]))
    if not is_named and any(map(_has_columns, heads.values())):
        raise InputError(
            f"{source.name}: {header[0][:60]!r} may be a title or the name of the only column. "
            "Name the column that holds the text with --text-column, as the header spells it."
        )
    return _Dialect(_NO_DELIMITER, skipped)


def _has_columns(head: list[list[str]]) -> bool:
    """Say whether most of the rows from the first one with several cells on are equally wide."""
    widths = [len(cells) for cells in head if cells]
    widths = widths[next((i for i, width in enumerate(widths) if width > 1), len(widths)) :]
    return any(width > 1 and rows > max(1, len(widths) / 2) for width, rows in Counter(widths).items())
