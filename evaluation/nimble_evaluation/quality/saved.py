"""`logits.parquet`: every answer of an evaluation, from which its report can be drawn again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nimble_core.errors import InputError, first_line
from nimble_core.files import check_version, write_whole

LOGITS_FILE = "logits.parquet"
FORMAT_VERSION = 2

# One row for each labelled field of each text, or each choice of a multi field. See docs/evaluation.md.
COLUMNS = pa.schema(
    {
        "set": pa.string(),
        "model": pa.string(),
        "where": pa.string(),
        "unit": pa.int64(),
        "group": pa.string(),
        "text": pa.string(),
        "columns": pa.string(),
        "field": pa.string(),
        "type": pa.string(),
        "choices": pa.list_(pa.dictionary(pa.int32(), pa.string())),
        "logits": pa.list_(pa.float64()),
        "scores": pa.list_(pa.float64()),
        "soft": pa.list_(pa.float64()),
        "label": pa.int32(),
        "answer": pa.int32(),
        "accepted": pa.bool_(),
        "in_set": pa.bool_(),
        "set_size": pa.int32(),
        "flipped": pa.bool_(),
        "whole": pa.bool_(),
    }
)
_KEY = b"nimble"


@dataclass(frozen=True, slots=True)
class Run:
    """One model on one set."""

    facts: dict[str, Any]  # set, model, rows, seconds, lone_seconds, warnings
    answers: pa.Table


def write_runs(folder: Path, runs: list[Run], skipped: list[str]) -> None:
    notes = {"format_version": FORMAT_VERSION, "runs": [run.facts for run in runs], "skipped": skipped}
    table = pa.concat_tables(run.answers for run in runs).replace_schema_metadata({_KEY: json.dumps(notes)})
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    write_whole(folder / LOGITS_FILE, buffer.getvalue().to_pybytes())


def read_runs(folder: Path) -> tuple[list[Run], list[str]]:
    file = folder / LOGITS_FILE
    try:
        table = pq.ParquetFile(file).read()
        notes = json.loads((table.schema.metadata or {})[_KEY])
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{file} is not the saved logits of an evaluation ({first_line(error)}).") from None
    if check_version(file, notes, FORMAT_VERSION) == 1:
        table = table.append_column("whole", pa.nulls(len(table), pa.bool_()))
    return [
        Run(facts, table.filter((pc.field("set") == facts["set"]) & (pc.field("model") == facts["model"])))
        for facts in notes["runs"]
    ], notes["skipped"]
