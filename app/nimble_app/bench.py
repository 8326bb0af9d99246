"""`nimble bench`: Nimble beside other engines."""

import json
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from nimble_app.bench_view import show_bench
from nimble_app.options import Backend, Dtype, Json, SchemaFile
from nimble_app.progress import progress_bar
from nimble_core import read_schema


def bench(
    model: Annotated[str, Option(help="A folder, a Hugging Face id, or random:qwen3.5-0.8b (or -4b, -9b).")],
    text: Annotated[str | None, Argument(help="With --schema, time this request instead of the shapes.")] = None,
    schema_file: SchemaFile = None,
    shape: Annotated[
        list[str] | None, Option(help="short, medium, long (the default three), question, document.")
    ] = None,
    peer: Annotated[list[str] | None, Option(help="Time only the named peers. Default: all that can run.")] = None,
    repeats: Annotated[int, Option(help="Rounds after the warm-up.")] = 5,
    threads: Annotated[int | None, Option(help="CPU threads for every engine.", show_default=False)] = None,
    backend: Backend = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Time Nimble beside transformers, llama.cpp or mlx-lm, on the same tokens and threads."""
    schema = read_schema(schema_file) if schema_file else None

    from nimble_evaluation import speed

    with progress_bar("Timing") as on_progress:
        report = speed.bench(
            model,
            backend=backend,
            dtype=dtype,
            shapes=shape,
            peers=peer,
            text=text,
            schema=schema,
            repeats=repeats,
            threads=threads,
            on_progress=on_progress,
        )
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        show_bench(report, Console())
