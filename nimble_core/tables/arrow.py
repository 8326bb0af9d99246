"""Scores a table that is in memory, into columns whose types follow from the schema, so that all batches agree."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from nimble_core.schema import AnySchema
from nimble_core.scorer import ParallelScorer
from nimble_core.tables.answers import AnswerLayout
from nimble_core.tables.parquet import arrow_type, cell_values, to_arrays
from nimble_core.tables.table import Row, Source, Table

_TYPES = {"probability": float, "accepted": bool, "flagged": bool}


def header(columns: Sequence[str], text_column: str | None) -> Table:
    return Table(Source(Path(), "The data", text_column), "parquet", columns, 0, lambda: iter(()))


def score_arrow(scorer: ParallelScorer, schema: AnySchema | None, batch: pa.Table, text_column: str | None) -> pa.Table:
    table, questions = header(batch.column_names, text_column), scorer.questions(schema)
    index = table.text_index()
    texts = [
        table.text(Row(0, [cell]), 0) for cell in cell_values(table.source, table.columns[index], batch.column(index))
    ]
    names = [question.name for question in questions]
    layout = AnswerLayout(table.columns, names, scorer.notes, nested=False, truncate=scorer.truncate)
    kinds: list[set[object]] = []
    for question in questions:
        values = {str if one.value is None else type(one.value) for one in question.choices}
        kinds.append({str} if question.kind == "multi" else set(values))
        kinds += [{_TYPES.get(note, str)} for note in ("probability", *scorer.notes)]
    kinds += [{bool}, {str}] if scorer.truncate else [{str}]  # `truncated` and `error`
    added = pa.schema(zip(layout.columns, map(arrow_type, kinds), strict=True))
    answers = map(layout.answer, scorer.score_many(texts, schema))
    arrays = to_arrays([[answer.get(name) for name in layout.columns] for answer in answers], added)
    return pa.Table.from_arrays(
        [*batch.columns, *arrays], schema=pa.schema([*batch.schema, *added], batch.schema.metadata)
    )
