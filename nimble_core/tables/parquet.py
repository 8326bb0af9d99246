"""Parquet."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nimble_core.errors import InputError
from nimble_core.tables.answers import Answers
from nimble_core.tables.cells import cell_text, escape_surrogates
from nimble_core.tables.names import distinct_names
from nimble_core.tables.table import Row, Source, Table

_BATCH_ROWS = 4096
_ARROW_TYPES: dict[frozenset[object], Any] = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({"long"}): pa.int64(),
    frozenset({int, "long"}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime.datetime}): pa.timestamp("us"),
    frozenset({datetime.date}): pa.date32(),
    frozenset({datetime.time}): pa.time64("us"),
    frozenset({datetime.timedelta}): pa.duration("us"),
}


def read(source: Source) -> Table:
    def rows() -> Iterator[Row]:
        number = 0
        for batch in _batches(source):
            columns = [cell_values(source, *column) for column in zip(batch.schema.names, batch.columns, strict=True)]
            for cells in zip(*columns, strict=True):
                number += 1
                yield Row(number, cells)

    with _open(source) as file:
        return Table(source, "parquet", file.schema_arrow.names, file.metadata.num_rows, rows)


def write(path: Path, table: Table, answers: Answers) -> None:
    added = _infer_schema(answers.columns, answers.cells())
    if table.format == "parquet":
        # The columns are copied as Arrow arrays, so their types and metadata stay exactly as they were.
        with _open(table.source) as file:
            kept = file.schema_arrow
        batches = (batch.columns for batch in _batches(table.source))
    else:
        kept = _infer_schema(distinct_names(table.columns), (row.cells for row in table.rows()))
        cells = (row.cells for row in table.rows())
        batches = (to_arrays(rows, kept) for rows in iter(lambda: list(islice(cells, _BATCH_ROWS)), []))
    schema = pa.schema([*kept, *added], kept.metadata)
    added_cells = answers.cells()
    with pq.ParquetWriter(path, schema) as writer:
        for arrays in batches:
            arrays += to_arrays(list(islice(added_cells, len(arrays[0]))), added)
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def _open(source: Source) -> Any:
    try:
        # Without these two settings a whole row group, which may be the whole file, is read at once.
        return pq.ParquetFile(source.path, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(source) from error


def _batches(source: Source) -> Iterator[Any]:
    with _open(source) as file:
        try:
            yield from file.iter_batches(_BATCH_ROWS, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise _damaged(source) from error


def _damaged(source: Source) -> InputError:
    return InputError(f"{source.name} is not a Parquet file, or is damaged. Export it again.")


def cell_values(source: Source, name: str, array: Any) -> list[Any]:
    try:
        return array.to_pylist()
    except (ValueError, OverflowError) as error:
        if pa.types.is_temporal(array.type):  # Python's times lack nanoseconds and years past 9999
            return array.cast(pa.string()).to_pylist()
        raise InputError(
            f"{source.name}: column {name!r} holds values that cannot be read. Cast it to text."
        ) from error


def _infer_schema(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Any:
    """Give each column the one type that holds all its cells exactly, or else text."""
    kinds: list[set[object]] = [set() for _ in names]
    for cells in rows:
        for seen, cell in zip(kinds, cells, strict=True):
            if type(cell) is int and abs(cell) > 2**53:  # no float holds it
                seen.add("long" if -(2**63) <= cell < 2**63 else str)
            elif cell is not None:
                seen.add(type(cell))
    return pa.schema(zip(map(escape_surrogates, names), map(arrow_type, kinds), strict=True))


def arrow_type(kinds: set[object]) -> Any:
    return _ARROW_TYPES.get(frozenset(kinds), pa.string())


def to_arrays(rows: Sequence[Sequence[Any]], schema: Any) -> list[Any]:
    arrays = []
    for i, own_type in enumerate(schema.types):
        cells = [row[i] for row in rows]
        if own_type == pa.string():
            cells = [None if cell is None else escape_surrogates(cell_text(cell)) for cell in cells]
        arrays.append(pa.array(cells, own_type))
    return arrays
