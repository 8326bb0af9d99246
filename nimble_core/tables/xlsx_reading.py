"""Reading one sheet of an Excel workbook."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import openpyxl

from nimble_core.errors import InputError, did_you_mean
from nimble_core.tables.cells import UnsavedFormula, cell_text
from nimble_core.tables.header import HEAD_ROWS, first_filled_row, row_naming
from nimble_core.tables.table import Row, Source, Table

# A workbook spells the characters that XML forbids as _x000B_, and openpyxl leaves them so.
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")


def read(source: Source, files: ExitStack) -> Table:
    """Open the workbook until `files` closes."""
    try:
        written, computed = (
            openpyxl.load_workbook(files.enter_context(source.path.open("rb")), read_only=True, data_only=data_only)
            for data_only in (False, True)
        )
    except Exception as error:  # openpyxl passes on whatever the zip and XML parsers raise
        raise _damaged(source) from error

    def sheet_rows(title: str) -> Iterator[Row]:
        try:
            yield from _sheet_rows(written[title], computed[title])
        except Exception as error:
            raise _damaged(source) from error

    heads = {
        sheet.title: [row.cells for row in islice(sheet_rows(sheet.title), HEAD_ROWS)]
        for sheet in written.worksheets
        if sheet.sheet_state == "visible" or sheet.title == source.sheet
    }
    title = _choose_sheet(source, heads)
    skipped = row_naming(source.wanted_column, heads[title])
    skipped = first_filled_row(heads[title]) if skipped is None else skipped
    if skipped is None:
        raise InputError(f"{source.name}: sheet {title!r} is empty. It needs a header row and a row for each text.")
    width = last_row = 0
    for row in islice(sheet_rows(title), skipped, None):
        if row.cells:
            width, last_row = max(width, len(row.cells)), row.number

    def rows() -> Iterator[Row]:
        for row in islice(sheet_rows(title), skipped + 1, last_row):
            yield Row(row.number, [*row.cells, *[None] * (width - len(row.cells))], number_formats=row.number_formats)

    header = [cell_text(cell) for cell in heads[title][skipped]]
    return Table(source, "xlsx", header + [""] * (width - len(header)), last_row - skipped - 1, rows)


def _damaged(source: Source) -> InputError:
    return InputError(f"{source.name} is not an xlsx workbook, is damaged, or has a password. Save it again as xlsx.")


def _choose_sheet(source: Source, heads: dict[str, list[Any]]) -> str:
    listed = ", ".join(map(repr, heads))
    if source.sheet is not None:
        if source.sheet not in heads:
            hint = did_you_mean(source.sheet, heads)
            raise InputError(f"{source.name} has no sheet {source.sheet!r}. Its sheets are {listed}.{hint}")
        return source.sheet
    titles = (
        [title for title, head in heads.items() if row_naming(source.wanted_column, head) is not None]
        or [title for title, head in heads.items() if first_filled_row(head) is not None]
        or list(heads)[:1]
    )
    if len(titles) != 1:
        raise InputError(f"{source.name} has the sheets {listed}. Name the one to read with --sheet.")
    return titles[0]


def _sheet_rows(written: Any, computed: Any) -> Iterator[Row]:
    """Yield every row, without its trailing empty cells. Formulas give their saved values."""
    for sheet in (written, computed):
        sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
    computed_rows = enumerate(computed.iter_rows(), 1)  # parsed only as far as the last formula
    for number, cells in enumerate(written.iter_rows(), 1):
        values = [_unescape(cell.value) for cell in cells]
        if formulas := [i for i, cell in enumerate(cells) if cell.data_type == "f"]:
            saved = next(row for n, row in computed_rows if n == number)
            for i in formulas:
                is_unsaved = saved[i].value is None and saved[i].data_type == "n"
                formula = getattr(values[i], "text", values[i])  # an array formula is an object
                values[i] = UnsavedFormula(formula) if is_unsaved else _unescape(saved[i].value)
        while values and values[-1] is None:
            values.pop()
        yield Row(number, values, number_formats=[cell.number_format for cell in cells[: len(values)]])


def _unescape(value: Any) -> Any:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value) if isinstance(value, str) else value
