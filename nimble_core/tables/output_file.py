"""The output file: where it may go, and how it gets there whole."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nimble_core.errors import InputError
from nimble_core.tables import delimited, jsonl
from nimble_core.tables.answers import Answers
from nimble_core.tables.journal import Journal, Receipt, journal_path
from nimble_core.tables.reading import FORMATS
from nimble_core.tables.table import Table


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputFile:
    def __init__(self, destination: str, source: str, overwrite: bool) -> None:
        self._name = destination
        self._overwrite = overwrite
        self.suffix = Path(destination).suffix.lower()
        self.path = Path(destination).resolve()  # a link stays a link, and its target has the one journal
        self._draft = self.path.with_name(f".{self.path.name}.part") if self.path.name else self.path
        with self._writing():
            if self.path.exists() and not self.path.is_file():
                raise InputError(f"{destination} is not a file. Name an output file, such as scored.csv.")
            if self.suffix not in FORMATS:
                raise InputError(f"{destination}: the output's name must end in one of {', '.join(FORMATS)}.")
            with suppress(OSError):
                if self.path.samefile("/dev/stdin" if source == "-" else source):
                    raise InputError(f"{destination} is the input file. Choose another output.")
            if not journal_path(self.path).exists():
                self.existing_receipt(None)  # a refusal should not leave a journal behind
        self.format = FORMATS[self.suffix]

    def make_folder(self) -> None:
        with self._writing():
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def existing_receipt(self, journal: Journal | None) -> Receipt | None:
        """Return the receipt of the file now in place. Refuse to go on if replacing it would lose someone's work."""
        with self._writing():
            if not self.path.exists() or not self.path.stat().st_size:
                return None
            receipt = journal.receipt(file_digest(self.path)) if journal else None
        if receipt is None and not self._overwrite:
            raise InputError(
                f"{self._name} exists and is not the unedited output of an earlier run. "
                "Choose another output, or replace it with --overwrite."
            )
        return receipt

    def publish(self, table: Table, answers: Answers, journal: Journal) -> Receipt:
        """Write the whole file under another name, then rename it into place."""
        with self._writing():
            try:
                self._write_draft(table, answers)
                with self._draft.open("rb+") as file:
                    os.fsync(file.fileno())
                self.existing_receipt(journal)  # hours may have passed since the first look
                if self.path.exists():
                    shutil.copymode(self.path, self._draft)
                # The receipt comes first, so a run killed just after the rename still knows the file as its own.
                receipt = journal.add_receipt(file_digest(self._draft))
                self._draft.replace(self.path)
            finally:
                self._draft.unlink(missing_ok=True)
        return receipt

    def _write_draft(self, table: Table, answers: Answers) -> None:
        if self.format == "parquet":
            from nimble_core.tables import parquet

            parquet.write(self._draft, table, answers)
        elif self.format == "xlsx":
            from nimble_core.tables import xlsx_writing

            xlsx_writing.write(self._draft, table, answers)
        elif self.format == "jsonl":
            jsonl.write(self._draft, table, answers)
        else:
            delimited.write(self._draft, table, answers, "\t" if self.suffix == ".tsv" else ",")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write {self._name}: {error.strerror or error}. Put that right and run the same command again."
            ) from error
