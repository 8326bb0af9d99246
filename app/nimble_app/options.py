"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_PANEL = "Model"

Model = Annotated[str, Option(help="A folder or a Hugging Face id: full weights or a PEFT LoRA adapter.")]
SchemaFile = Annotated[Path | None, Option("--schema", help="A JSON file of questions.", show_default=False)]
Backend = Annotated[str, Option(help="auto, cpu, cuda or mlx.", rich_help_panel=MODEL_PANEL)]
Dtype = Annotated[str, Option(help="auto, float32 or bfloat16.", rich_help_panel=MODEL_PANEL)]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
