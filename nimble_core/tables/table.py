"""A table as every reader gives it, whatever the file's format."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nimble_core.errors import InputError, did_you_mean
from nimble_core.tables.cells import UnsavedFormula, cell_json, cell_text
from nimble_core.tables.names import DEFAULT_TEXT_COLUMN, fold


@dataclass(frozen=True, slots=True)
class Source:
    """A file to read, and what the user said about it."""

    path: Path  # for a pipe, a temporary copy
    name: str  # for messages
    text_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    @property
    def wanted_column(self) -> str:
        return DEFAULT_TEXT_COLUMN if self.text_column is None else self.text_column


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # the line that an editor shows, or the row that a spreadsheet shows; from 1
    cells: Sequence[Any]  # one for each column; None where the row has none
    error: str | None = None  # why the cells cannot be trusted
    json_line: str | None = None  # a JSONL object as it was written
    number_formats: Sequence[str | None] = ()  # how a workbook shows the cells


@dataclass(frozen=True, slots=True)
class Table:
    """Each call of `rows()` streams the file again from its start."""

    source: Source
    format: str  # "delimited", "jsonl", "parquet" or "xlsx"
    columns: Sequence[str]  # as written, so a name may be blank or repeated
    row_count: int
    rows: Callable[[], Iterator[Row]]
    raw_line_column: str | None = None  # added by the reader, to hold lines that it could not parse

    def find_column(self, name: str) -> int | None:
        """Return the position of the column with this name, or else with this name in any case and spacing."""
        found = [i for i, column in enumerate(self.columns) if column == name]
        found = found or [i for i, column in enumerate(self.columns) if fold(column) == fold(name)]
        if len(found) > 1:
            places = " and ".join(str(i + 1) for i in found)
            raise InputError(f"{self.source.name}: columns {places} are each named {name!r}. Rename all but one.")
        return found[0] if found else None

    def text_index(self) -> int:
        """Return the position of the text column: the named one, else `text`, else the only one."""
        wanted = self.source.wanted_column
        if (index := self.find_column(wanted)) is not None:
            return index
        columns = [column for column in self.columns if column != self.raw_line_column]
        if self.source.text_column is None and len(columns) == 1:
            return 0
        listed = ", ".join(map(repr, columns[:30])) + (f" and {len(columns) - 30} more" if len(columns) > 30 else "")
        raise InputError(
            f"{self.source.name} has no column {wanted!r}. Its columns are {listed}. "
            f"Name the one that holds the text with --text-column.{did_you_mean(wanted, columns)}"
        )

    def text(self, row: Row, index: int) -> Any:
        """Return a cell as a model should see it, or raise InputError when the row has no trustworthy text."""
        cell = row.cells[index]
        if row.error:
            raise InputError(row.error)
        if isinstance(cell, UnsavedFormula):
            raise InputError("The text is a formula with no saved value. Open the workbook and save it again.")
        if self.format == "jsonl":
            return cell
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return ""
        if isinstance(cell, bytes):
            return cell.decode(errors="surrogateescape")
        return json.loads(cell_json(cell)) if isinstance(cell, dict | list) else cell_text(cell)
