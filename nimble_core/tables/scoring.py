"""Scoring every row of a table."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, tee
from typing import Any, Protocol

from nimble_core.errors import InputError
from nimble_core.tables import jsonl
from nimble_core.tables.answers import Answer, AnswerLayout, Answers
from nimble_core.tables.journal import open_journal
from nimble_core.tables.output_file import OutputFile, file_digest
from nimble_core.tables.reading import read_table
from nimble_core.tables.table import Table


class TableScorer(Protocol):
    @property
    def truncate(self) -> bool:
        """Whether over-long texts are cut instead of refused."""

    @property
    def notes(self) -> list[str]:
        """The keys of a field's result that say whether to act on it."""

    def score_many(self, texts: Iterable[Any], schema: Any, /) -> Iterable[Mapping[str, Any]]:
        """Yield a result for each text, lazily and in order."""

    def field_names(self, schema: Any, /) -> list[str]:
        """Return the schema's fields, or raise if it is malformed."""

    def fingerprint(self, schema: Any, /) -> str:
        """Return a string that changes with the model, its options and the schema."""


@dataclass(frozen=True, slots=True)
class TableSummary:
    rows: int
    errors: int  # among all the rows, resumed ones too
    resumed: int  # rows that an earlier run had scored
    renamed: dict[str, str] = field(default_factory=dict)  # added columns whose usual name was taken: usual to used


def score_table(
    scorer: TableScorer,
    schema: Any,
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str] | None = None,
    *,
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
    on_progress: Callable[[int, int | None], object] | None = None,
    on_result: Callable[[Mapping[str, Any]], object] = lambda result: None,
) -> TableSummary:
    """Write each row of `source` with its answers to `destination`, going on from where an earlier call stopped.

    `source` may be `-` for standard input. A `destination` of None or `-` is JSONL on standard output, which is not
    resumed. `on_progress(done, total)` is called before the first row and after each, and `on_result` with each
    result of this call.
    """
    fields = scorer.field_names(schema)
    target = "-" if destination is None else os.fspath(destination)
    output = None if target == "-" else OutputFile(target, os.fspath(source), overwrite)
    with read_table(source, text_column=text_column, encoding=encoding, sheet=sheet) as table:
        nested = output is None or output.format == "jsonl"
        layout = AnswerLayout(table.columns, fields, scorer.notes, nested=nested, truncate=scorer.truncate)
        job = _Job(
            scorer, schema, table, table.text_index(), layout, on_progress or (lambda done, total: None), on_result
        )
        return job.to_stdout() if output is None else job.to_file(output)


@dataclass(frozen=True, slots=True)
class _Job:
    scorer: TableScorer
    schema: Any
    table: Table
    text_index: int
    layout: AnswerLayout
    on_progress: Callable[[int, int | None], object]
    on_result: Callable[[Mapping[str, Any]], object]

    def to_stdout(self) -> TableSummary:
        answers, to_write = tee(self._answers(start=0))
        errors = 0
        self.on_progress(0, self.table.row_count)
        for done, (answer, line) in enumerate(zip(answers, jsonl.output_lines(self.table, to_write), strict=True), 1):
            _print_utf8(line)
            errors += self.layout.error_column in answer
            self.on_progress(done, self.table.row_count)
        return TableSummary(self.table.row_count, errors, 0, self.layout.renamed)

    def to_file(self, output: OutputFile) -> TableSummary:
        total = self.table.row_count
        if output.format == "xlsx":
            from nimble_core.tables import xlsx_writing

            xlsx_writing.check_fits(self.table, self.layout.columns)
        output.make_folder()
        job = self._identity(output)
        with open_journal(output.path, job) as journal:
            receipt = output.existing_receipt(journal)
            if receipt and receipt.job == job:
                resumed = total
                self.on_progress(total, total)
            else:
                resumed = journal.resume()
                self.on_progress(resumed, total)
                for done, answer in enumerate(self._answers(start=resumed), resumed + 1):
                    journal.append(answer, is_error=self.layout.error_column in answer)
                    self.on_progress(done, total)
                if self._identity(output) != job:
                    journal.drop_answers()
                    raise InputError(f"{self.table.source.name} changed while it was scored. Run the command again.")
                receipt = output.publish(self.table, Answers(self.layout.columns, journal.answers), journal)
            journal.finish(receipt)
        return TableSummary(total, receipt.errors, resumed, self.layout.renamed)

    def _identity(self, output: OutputFile) -> str:
        """Digest everything that decides the output."""
        source = self.table.source
        try:
            content = file_digest(source.path)
        except OSError as error:
            raise InputError(f"{source.name} can no longer be read. Put it back and run the command again.") from error
        reading = [self.table.format, source.encoding, source.sheet, self.table.columns, self.text_index]
        parts = [self.scorer.fingerprint(self.schema), content, reading, output.suffix, self.layout.columns]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def _answers(self, start: int) -> Iterator[Answer]:
        # The scorer reads ahead; `tee` holds just the rows between it and its results.
        ahead, behind = tee(self._texts(start))
        texts = (None if isinstance(text, InputError) else text for text in ahead)
        for text, result in zip(behind, self.scorer.score_many(texts, self.schema), strict=True):
            self.on_result(result)
            yield self.layout.answer({"error": str(text)} if isinstance(text, InputError) else result)

    def _texts(self, start: int) -> Iterator[Any]:
        """Yield each row's text, or the reason that it has none."""
        for row in islice(self.table.rows(), start, None):
            try:
                yield self.table.text(row, self.text_index)
            except InputError as error:
                yield error


def _print_utf8(line: str) -> None:
    if hasattr(sys.stdout, "buffer"):  # JSONL is UTF-8 whatever the terminal's encoding
        sys.stdout.buffer.write(line.encode())
    else:
        sys.stdout.write(line)
    sys.stdout.flush()
