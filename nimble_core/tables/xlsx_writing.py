"""Writing an Excel workbook in which text stays text."""

import datetime
import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xlsxwriter  # type: ignore[import-untyped]

from nimble_core.errors import InputError
from nimble_core.tables.answers import Answers
from nimble_core.tables.cells import cell_text, escape_surrogates
from nimble_core.tables.table import Table

_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767  # UTF-16 units
_MAX_DIGITS = 15
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_FIX = "Write .csv, .jsonl or .parquet instead."


def check_fits(table: Table, added_columns: Sequence[str]) -> None:
    """Refuse a table that a sheet cannot hold, before any time is spent on scoring it."""
    header = [*table.columns, *added_columns]
    if table.row_count >= _MAX_ROWS or len(header) > _MAX_COLUMNS:
        raise InputError(
            f"The output has {table.row_count + 1:,} rows and {len(header):,} columns, "
            f"and an xlsx sheet holds {_MAX_ROWS:,} and {_MAX_COLUMNS:,}. {_FIX}"
        )
    for number, cells in chain([(1, header)], ((row.number, row.cells) for row in table.rows())):
        for column, cell in zip(header, cells, strict=False):
            if (length := len(_text(cell).encode("utf-16-le")) // 2) > _MAX_CELL_LENGTH:
                raise InputError(
                    f"{table.source.name}, row {number}: column {column[:60]!r} has {length:,} characters, "
                    f"and an xlsx cell holds {_MAX_CELL_LENGTH:,}. {_FIX}"
                )


def write(path: Path, table: Table, answers: Answers) -> None:
    with TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch})
        sheet = book.add_worksheet()
        style = cache(lambda code: None if code in (None, "General") else book.add_format({"num_format": code}))

        # Never `sheet.write`, which turns text into formulas and links by its looks.
        def write_row(r: int, cells: Sequence[Any], number_formats: Sequence[str | None]) -> None:
            for c, (cell, code) in enumerate(zip_longest(cells, number_formats)):
                if isinstance(cell, bool):
                    sheet.write_boolean(r, c, cell)
                elif _is_exact_number(cell, table):
                    sheet.write_number(r, c, cell, style(code))
                elif _is_exact_time(cell, table):
                    sheet.write_datetime(r, c, cell, style(code or _TIME_FORMATS.get(type(cell), "yyyy-mm-dd")))
                elif (text := _text(cell)) and sheet.write_string(r, c, text, style(code)):
                    raise InputError(f"Row {r + 1}, column {c + 1} of the output is too long for xlsx. {_FIX}")

        try:
            with book:
                write_row(0, [*table.columns, *answers.columns], ())
                for r, (row, added) in enumerate(zip(table.rows(), answers.cells(), strict=False), 1):
                    write_row(r, [*row.cells, *added], row.number_formats)
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError that it wraps


def _text(cell: Any) -> str:
    return escape_surrogates(cell_text(cell))


def _is_exact_number(cell: Any, table: Table) -> bool:
    if isinstance(cell, float):
        return math.isfinite(cell)
    if isinstance(cell, Decimal):
        return len(cell.as_tuple().digits) <= _MAX_DIGITS
    return isinstance(cell, int) and (abs(cell) < 10**_MAX_DIGITS or (table.format == "xlsx" and abs(cell) <= 2**53))


def _is_exact_time(cell: Any, table: Table) -> bool:
    """A sheet has no time zones, no microseconds, and no true calendar before March 1900."""
    if not isinstance(cell, tuple(_TIME_FORMATS)):
        return False
    if table.format == "xlsx":
        return True
    microseconds = cell.microseconds if isinstance(cell, datetime.timedelta) else getattr(cell, "microsecond", 0)
    is_early = isinstance(cell, datetime.date) and (cell.year, cell.month) < (1900, 3)
    return not (is_early or microseconds % 1000 or getattr(cell, "tzinfo", None))
