"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nimble_core import InputError

MODEL_PANEL, DATA_PANEL = "Model", "Tables"

Model = Annotated[str, Option(help="A folder or a Hugging Face id: a language model, an adapter or an encoder.")]
SchemaFile = Annotated[Path | None, Option("--schema", help="A JSON file of questions.", show_default=False)]
Backend = Annotated[
    str, Option(help="auto, cpu, cuda, mlx; or vllm:URL, sglang:URL, llama.cpp:URL.", rich_help_panel=MODEL_PANEL)
]
Dtype = Annotated[str, Option(help="auto, float32 or bfloat16.", rich_help_panel=MODEL_PANEL)]
TextColumn = Annotated[str | None, Option(help="Default: the column named text.", rich_help_panel=DATA_PANEL)]
Encoding = Annotated[
    str | None, Option(help="For a file that is not Unicode: cp1252, say.", rich_help_panel=DATA_PANEL)
]
Sheet = Annotated[str | None, Option(help="The sheet of an xlsx file.", rich_help_panel=DATA_PANEL)]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the hub.", rich_help_panel=MODEL_PANEL)]
Truncate = Annotated[bool, Option("--truncate", help="Cut a text that is too long, and flag it.")]
MaxError = Annotated[float | None, Option(help="Accept answers at no more than this error rate: 0.05, say.")]
Codes = Annotated[
    str | None, Option(help="words or letters. Default: the checkpoint's, else words.", rich_help_panel=MODEL_PANEL)
]
PolicyFile = Annotated[
    Path | None, Option("--policy", help="A text file of rules, shown before each text. Default: the checkpoint's.")
]
Orders = Annotated[
    int | None, Option(help="Average over this many orders of the choices.", rich_help_panel=MODEL_PANEL)
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def read_policy(file: Path | None) -> str | None:
    try:
        return None if file is None else file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the policy file {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The policy file {file} is not in UTF-8. Save it as UTF-8.") from None
