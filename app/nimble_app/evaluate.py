"""`nimble evaluate`: models and labelled rows in, a report out."""

import json
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from nimble_app.bars import plain
from nimble_app.options import (
    Backend,
    Codes,
    Dtype,
    Encoding,
    Json,
    Orders,
    PolicyFile,
    Revision,
    SchemaFile,
    Sheet,
    TextColumn,
    Truncate,
    read_policy,
)
from nimble_app.progress import progress_bar
from nimble_core import InputError, read_schema

Names = list[str] | None


def evaluate(
    output: Annotated[Path, Option(help="A folder for report.html, report.json and the logits.")],
    models: Annotated[Names, Option("--model", help="A folder or a Hugging Face id. Repeat it to compare.")] = None,
    data: Annotated[Names, Option(help="A labelled file, or a folder of sets. May be repeated.")] = None,
    schema_file: SchemaFile = None,
    by: Annotated[Names, Option(help="Also report for each value of this column. May be repeated.")] = None,
    rows: Annotated[int | None, Option(help="Take a random sample of this many rows from each set.")] = None,
    split: Annotated[str, Option(help="Which <split>.jsonl to read in a folder.")] = "test",
    redraw: Annotated[bool, Option("--redraw", help="Make the report again from the logits in --output.")] = False,
    truncate: Truncate = False,
    as_json: Json = False,
    text_column: TextColumn = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    revision: Revision = None,
    backend: Backend = "auto",
    dtype: Dtype = "auto",
    codes: Codes = None,
    orders: Orders = None,
    policy: PolicyFile = None,
) -> None:
    """Measure models on labelled rows, with intervals, beside baselines and each other."""
    if redraw and (models or data):
        raise InputError("--redraw scores nothing. Leave out --model and --data.")
    schema = read_schema(schema_file) if schema_file else None

    from nimble_evaluation import quality

    with progress_bar("Loading") as on_progress:
        report = (
            quality.redraw(output, by=by or ())
            if redraw
            else quality.evaluate(
                models or (),
                data or (),
                output,
                schema,
                split=split,
                rows=rows,
                by=by or (),
                text_column=text_column,
                encoding=encoding,
                sheet=sheet,
                on_progress=on_progress,
                revision=revision,
                backend=backend,
                dtype=dtype,
                codes=codes,
                orders=orders,
                policy=read_policy(policy),
                truncate=truncate,
            )
        )
    if as_json:
        print(json.dumps(report, indent=2))
        return
    console = Console()
    for one in report["sets"]:
        _show_set(one, console)
    for reason in report["skipped"]:
        console.print(plain(f"Skipped {reason}", "yellow"), soft_wrap=True)
    console.print(plain(f"In brackets are 95% intervals. Wrote {output / 'report.html'}."), soft_wrap=True)


def _show_set(found: dict[str, Any], console: Console) -> None:
    from nimble_evaluation.quality.wording import METRICS, comparison, figure

    models, prior = found["models"], found["baselines"]["class prior"]
    table = Table(box=None, pad_edge=False)
    table.add_column(plain(f"{found['name']}, {found['rows']:,} rows", "cyan"))
    for name in (*(model["name"] for model in models), "class prior"):
        table.add_column(plain(name), overflow="fold")
    for name, (title, _) in METRICS.items():
        figures = [figure(name, model["metrics"]) for model in models]
        if any(value for value, _ in figures):
            cells = (
                Text.assemble(value, (f" ({span.replace(' to ', '-')})" * bool(span), "dim")) for value, span in figures
            )
            table.add_row(title, *cells, Text(figure(name, prior)[0], "dim"))
    console.print(table)
    for one in found["comparisons"]:
        console.print(plain(comparison(one)), soft_wrap=True)
    for model in models:
        for warning in model["warnings"]:
            console.print(plain(f"Warning, {model['name']}: {warning}", "yellow"), soft_wrap=True)
    console.print()
