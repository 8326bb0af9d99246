"""Opening a table file, or a pipe, in whichever format it has."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nimble_core.errors import InputError
from nimble_core.tables import delimited, jsonl
from nimble_core.tables.decoding import line_reader
from nimble_core.tables.table import Source, Table

FORMATS = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
_KNOWN_BY_CONTENT = ("", ".txt", ".json")


@contextmanager
def read_table(
    path: str | os.PathLike[str],
    *,
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[Table]:
    """Open a table for the length of a `with` block. `-` is standard input.

    A text file or a workbook is read through once here, so its columns and its length are known, and a fault in it
    is reported, before any row is used. `text_column` also tells the header from a title above it.
    """
    is_stdin = os.fspath(path) == "-"
    name = "Standard input" if is_stdin else os.fspath(path)
    file = Path(path)
    suffix = file.suffix.lower()
    if not is_stdin and file.is_dir():
        raise InputError(f"{name} is a folder. Name a table file.")
    if suffix not in FORMATS and suffix not in _KNOWN_BY_CONTENT:
        raise InputError(f"{name}: {suffix} files cannot be read. Save it as one of {', '.join(FORMATS)}.")
    with ExitStack() as files:
        try:
            with ExitStack() as opened:
                stream = sys.stdin.buffer if is_stdin else opened.enter_context(file.open("rb"))
                if is_stdin or not file.is_file():  # a pipe can be read only once
                    file = Path(files.enter_context(TemporaryDirectory())) / "input"
                    with file.open("wb") as copy:
                        shutil.copyfileobj(stream, copy)
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.strerror}. Check the path.") from error
        source = Source(file, name, text_column, encoding, sheet)
        table = _read(source, FORMATS.get(suffix) or _format_by_content(source), files)
        if suffix not in FORMATS and table.format == "delimited":
            _refuse_bare_lines(table)
        yield table


def _read(source: Source, file_format: str, files: ExitStack) -> Table:
    if source.sheet is not None and file_format != "xlsx":
        raise InputError(f"{source.name} is not a workbook, so it has no sheets. Leave out --sheet.")
    if file_format == "xlsx":
        from nimble_core.tables import xlsx_reading

        return xlsx_reading.read(source, files)
    if file_format == "parquet":
        from nimble_core.tables import parquet

        return parquet.read(source)
    return jsonl.read(source) if file_format == "jsonl" else delimited.read(source)


def _format_by_content(source: Source) -> str:
    with source.path.open("rb") as file:
        if binary := {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}.get(file.read(4)):
            return binary
    first = next((line.strip() for line in line_reader(source, newline=None)() if line.strip()), "")
    return "jsonl" if first.startswith(("{", "[{")) or first == "[" else "delimited"


def _refuse_bare_lines(table: Table) -> None:
    """A list of texts with no header would lose its first text."""
    first, *others = table.columns
    if not others and len(first.split()) > 1 and table.source.text_column is None:
        raise InputError(
            f"{table.source.name}: the first line, {first[:60]!r}, may be a text or a header. "
            "Put the line 'text' above it, or name it with --text-column."
        )
