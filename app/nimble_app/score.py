"""`nimble score`: one text, or a table of them."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from nimble_app.bars import show_result
from nimble_app.options import (
    DATA_PANEL,
    MODEL_PANEL,
    Backend,
    Codes,
    Dtype,
    Encoding,
    Json,
    Model,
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
from nimble_core import InputError, ParallelScorer, read_schema
from nimble_core.checkpoint import DEFAULT_MODEL
from nimble_core.texts import as_string


def _table(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel=DATA_PANEL, show_default=False)


def _model(help: str) -> Any:
    return Option(help=help, rich_help_panel=MODEL_PANEL, show_default=False)


def score(
    text: Annotated[str | None, Argument(help="The text, or - to read it from stdin.", show_default=False)] = None,
    model: Model = DEFAULT_MODEL,
    schema_file: SchemaFile = None,
    policy: PolicyFile = None,
    evidence: Annotated[bool, Option("--evidence", help="Find the sentences that each answer rests on.")] = False,
    as_json: Json = False,
    source: Annotated[str | None, _table("--input", help="CSV, TSV, JSONL, Parquet or xlsx; - for stdin.")] = None,
    output: Annotated[str | None, _table(help="In any of those formats. Default: JSONL on stdout.")] = None,
    text_column: TextColumn = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    overwrite: Annotated[bool, _table("--overwrite", help="Replace an output that is not this job's own.")] = False,
    ray: Annotated[
        str | None, _table(help="Score Parquet on the Ray cluster at this address, or on this machine.")
    ] = None,
    workers: Annotated[int | None, _table(help="With --ray: copies of the model. Default: as many as fit.")] = None,
    revision: Revision = None,
    base: Annotated[str | None, _model("For an adapter: another copy of its base, such as a 4-bit one.")] = None,
    backend: Backend = "auto",
    dtype: Dtype = "auto",
    codes: Codes = None,
    orders: Orders = None,
    layout: Annotated[str | None, _model("text-first or schema-first. Default: the checkpoint's.")] = None,
    temperature: Annotated[float | None, _model("Divides the logits. Default: the checkpoint's, else 1.")] = None,
    max_input_tokens: Annotated[int | None, _model("Default: the checkpoint's limit, else the window.")] = None,
    truncate: Truncate = False,
) -> None:
    """Answer a schema's questions about one text, or about every row of a table."""
    if (text is None) == (source is None):
        raise InputError("Give either a text or --input with a table.")
    if text is not None and (output or text_column or encoding or sheet or overwrite):
        raise InputError("--output, --text-column, --encoding, --sheet and --overwrite are for tables. Add --input.")
    if workers is not None and ray is None:
        raise InputError("--workers is for a Ray cluster. Add --ray.")
    # Whatever can be refused without the model is refused before it loads.
    schema = read_schema(schema_file) if schema_file else None
    if text is not None:
        text = as_string(sys.stdin.buffer.read().decode(errors="surrogateescape") if text == "-" else text)
    elif source != "-" and ray is None and not Path(str(source)).exists():
        raise InputError(f"Cannot read {source}: there is no such file.")

    options: dict[str, Any] = {"revision": revision, "base": base, "backend": backend, "dtype": dtype, "codes": codes}
    options |= {"layout": layout, "temperature": temperature, "max_input_tokens": max_input_tokens}
    options |= {"truncate": truncate, "policy": read_policy(policy), "orders": orders, "evidence": evidence}
    if ray is not None:
        if source is None or output is None or encoding or sheet or overwrite:
            raise InputError(
                "--ray takes Parquet as --input and a new folder as --output, with no other table options."
            )
        from nimble_app.cluster import connected, score_parquet

        with connected(ray, log_to_driver=False):
            rows = score_parquet(source, output, model, schema, text_column=text_column, workers=workers, **options)
        print(f"Rows: {rows}.", file=sys.stderr)
        return

    scorer = ParallelScorer(model, **options)
    if text is not None:
        result = scorer.score(text, schema)
        if as_json or not sys.stdout.isatty():
            print(json.dumps(result, indent=2))
        else:
            show_result(result, scorer.questions(schema), Console())
        return

    from nimble_core.calibration import DriftMonitor
    from nimble_core.tables import score_table

    drift = DriftMonitor(scorer.calibration.stored) if scorer.calibration else None
    with progress_bar("Scoring", show=output is not None or not sys.stdout.isatty()) as on_progress:
        summary = score_table(
            scorer,
            schema,
            str(source),
            output,
            text_column=text_column,
            encoding=encoding,
            sheet=sheet,
            overwrite=overwrite,
            on_progress=on_progress,
            on_result=drift.add if drift else lambda result: None,
        )
    notes = [f"Rows: {summary.rows}", f"errors: {summary.errors}"]
    notes += [f"kept from an earlier run: {summary.resumed}"] * bool(summary.resumed)
    notes += [f"{name!r} is written as {new!r}, as the input has that name" for name, new in summary.renamed.items()]
    print("; ".join(notes) + ".", file=sys.stderr)
    for reason in scorer.calibration.unfitted(scorer.compile(scorer.questions(schema))) if scorer.calibration else ():
        print(reason, file=sys.stderr)
    if drift and (changed := drift.report().changed):
        cause = f"These rows differ from the calibration data in {' and '.join(changed[:3])}"
        print(f"Drift: {cause}, so its guarantee may not hold. Calibrate on rows like them.", file=sys.stderr)
