"""`nimble train`: labelled rows in, a model out."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Exit, Option

from nimble_app.calibrate import show_calibration
from nimble_app.options import (
    DATA_PANEL,
    MODEL_PANEL,
    Dtype,
    Encoding,
    Json,
    MaxError,
    PolicyFile,
    Revision,
    Sheet,
    TextColumn,
    read_policy,
)
from nimble_app.progress import progress_bar
from nimble_app.train_view import show_plan, show_training
from nimble_core import read_schema
from nimble_core.checkpoint import CALIBRATION

Files = list[str] | None


def _data(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel=DATA_PANEL)


def _setting(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Settings (by default, chosen from the data and the model)")


def train(
    output: Annotated[Path, Option(help="A new folder. It is then a --model.")],
    model: Annotated[str | None, Option(help="A folder or a Hugging Face id, or an adapter to go on from.")] = None,
    data: Annotated[Files, Option("--train", help="A labelled table or JSONL file. May be repeated.")] = None,
    schema_files: Annotated[
        list[Path] | None, Option("--schema", help="One, or one for each file. Default: made from the labels.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --output.")] = False,
    policy: PolicyFile = None,
    max_error: MaxError = None,
    as_json: Json = False,
    validation: Annotated[Files, _data(help="Rows that pick the best checkpoint. Default: split off.")] = None,
    earlier: Annotated[Files, _data(help="Rows of the adapter's earlier task. Default: its run's files.")] = None,
    label_columns: Annotated[Files, _data("--label-column", help="Default: each that looks like labels.")] = None,
    text_column: TextColumn = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    revision: Revision = None,
    backend: Annotated[str, Option(help="auto, cpu or cuda.", rich_help_panel=MODEL_PANEL)] = "auto",
    dtype: Dtype = "auto",
    recipe: Annotated[Path | None, _setting(help="A TOML file of these settings.")] = None,
    learning_rate: Annotated[float | None, _setting(help="At its peak.")] = None,
    epochs: Annotated[float | None, _setting(help="Times through the rows.")] = None,
    batch_size: Annotated[int | None, _setting(help="Rows in a step, over all processes.")] = None,
    rank: Annotated[int | None, _setting(help="LoRA's rank.")] = None,
    layers: Annotated[int | None, _setting(help="How many of the last layers to adapt.")] = None,
    loss: Annotated[str | None, _setting(help="cross-entropy, label-smoothing, focal, brier, composite, rlcd.")] = None,
    seed: Annotated[int | None, _setting(help="Decides the split, the order and the first weights.")] = None,
    codes: Annotated[str | None, _setting(help="learned, words or letters.")] = None,
    layout: Annotated[
        str | None, _setting(help="schema-first or text-first; for an encoder, vectors or cross.")
    ] = None,
    max_input_tokens: Annotated[int | None, _setting(help="The longest prompt, now and when scoring.")] = None,
    gradient_checkpointing: Annotated[bool | None, _setting(help="Less memory, more time.")] = None,
) -> None:
    """Fine-tune a model on labelled rows."""
    schemas = [read_schema(file) for file in schema_files or ()] or None
    speaks = os.environ.get("RANK", "0") == "0"  # of the processes that `accelerate launch` starts

    import nimble_training
    from nimble_core.calibration.stored import read_calibration

    try:
        with progress_bar("Reading the data", show=speaks) as on_progress:
            result = nimble_training.train(
                model,
                data,
                output,
                schemas,
                validation=validation,
                earlier=earlier,
                label_columns=label_columns,
                text_column=text_column,
                encoding=encoding,
                sheet=sheet,
                revision=revision,
                backend=backend,
                policy=read_policy(policy),
                max_error=max_error,
                recipe=recipe,
                resume=resume,
                on_plan=lambda plan: show_plan(plan, Console(stderr=as_json, quiet=not speaks)),
                on_progress=on_progress,
                dtype=None if dtype == "auto" else dtype,
                learning_rate=learning_rate,
                epochs=epochs,
                batch_size=batch_size,
                rank=rank,
                layers=layers,
                loss=loss,
                seed=seed,
                codes=codes,
                layout=layout,
                max_input_tokens=max_input_tokens,
                gradient_checkpointing=gradient_checkpointing,
            )
    except KeyboardInterrupt:
        print("nimble: stopped. Run the same command with --resume to go on.", file=sys.stderr)
        raise Exit(130) from None
    console = Console(quiet=not speaks)
    if as_json:
        console.print_json(data=result)
    elif speaks:
        if (output.expanduser() / CALIBRATION).exists():
            show_calibration(read_calibration(output.expanduser()), console)
        else:
            console.print("Not calibrated: no rows could be held out for it.")
        show_training(result, output, console)
