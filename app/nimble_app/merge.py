"""`nimble merge-adapter`: an adapter and its base as one model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from nimble_app.progress import progress_bar


def merge_adapter(
    adapter: Annotated[str, Option(help="A PEFT LoRA adapter: a folder or a Hugging Face id.")],
    output: Annotated[Path, Option(help="A new folder for the merged model.")],
    base: Annotated[str | None, Option(help="Default: the base that the adapter names.", show_default=False)] = None,
    revision: Annotated[str | None, Option(help="The adapter's branch, tag or commit.", show_default=False)] = None,
    dtype: Annotated[str | None, Option(help="float32, bfloat16 or float16. Default: the base's.")] = None,
) -> None:
    """Merge a LoRA adapter into its base model, and check the scores."""
    import nimble_training

    with progress_bar("Merging") as on_progress:
        check = nimble_training.merge_adapter(
            adapter, output, base=base, revision=revision, dtype=dtype, on_progress=on_progress
        )
    print(
        f"Wrote {output}. Largest probability gap between merged and unmerged, over {check.readouts} probes: "
        f"{check.gap:.2g} (tolerance {check.tolerance})."
    )
    if not check.passed:
        print("nimble: the merged model failed that check. Merge again with --dtype float32.", file=sys.stderr)
        raise Exit(1)
