"""The `nimble` command. Commands import their heavy libraries only when they run, so that help is instant."""

import os
import sys

import typer

from nimble_app.bench import bench
from nimble_app.calibrate import calibrate
from nimble_app.curate import curate, replay, verify_dataset
from nimble_app.evaluate import evaluate
from nimble_app.merge import merge_adapter
from nimble_app.score import score
from nimble_app.serve import serve
from nimble_app.train import train
from nimble_core import NimbleError

app = typer.Typer(
    help="Typed decisions with probabilities, read from a language model's logits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(score)
app.command()(train)
app.command()(calibrate)
app.command()(evaluate)
app.command()(merge_adapter)
app.command()(curate)
app.command()(replay)
app.command()(verify_dataset)
app.command()(serve)
app.command()(bench)


def _with_ray_default(arguments: list[str]) -> list[str]:
    """Let `--ray` stand without its address. Typer has no options whose value may be left out."""
    following = [*arguments[1:], "-"]
    return [
        "--ray=local" if (one, after[:1]) == ("--ray", "-") else one
        for one, after in zip(arguments, following, strict=False)
    ]


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        sys.exit(app(_with_ray_default(sys.argv[1:]), prog_name="nimble", standalone_mode=False))
    except (NimbleError, typer.TyperException) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        if message:  # with no arguments, the help has been shown instead
            print("nimble:", *message.splitlines(), file=sys.stderr)
        sys.exit(2)
