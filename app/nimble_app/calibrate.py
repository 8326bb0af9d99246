"""`nimble calibrate`: a model and labelled rows in, a model that says which answers are safe out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Option

from nimble_app.bars import plain
from nimble_app.options import (
    Backend,
    Codes,
    Dtype,
    Encoding,
    Json,
    MaxError,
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
from nimble_core import read_schema

if TYPE_CHECKING:
    from nimble_core.calibration import Calibration, Cascade, Fit
    from nimble_core.calibration.cascade_file import Rule

_MOST_FITS, _NOTABLE_ROWS = 30, 20


def calibrate(
    model: Annotated[list[str], Option(help="A folder or a Hugging Face id. Several, cheapest first, make a cascade.")],
    data: Annotated[list[str], Option(help="A labelled table or JSONL file. May be repeated.")],
    output: Annotated[Path, Option(help="A new folder, or the model's own. It is then a --model.")],
    schema_file: SchemaFile = None,
    max_error: MaxError = None,
    coverage: Annotated[float, Option(help="How often a field's set holds the right choice.")] = 0.95,
    flag_errors: Annotated[float | None, Option(help="Flag this share of all wrong answers: 0.9, say.")] = None,
    error_cost: Annotated[float | None, Option(help="With --review-cost: what a wrong action costs.")] = None,
    review_cost: Annotated[float | None, Option(help="What a review by a person costs.")] = None,
    seed: Annotated[int, Option(min=0, help="Decides which rows are for the fit.")] = 0,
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
    """Make a model's probabilities honest, and find which answers are safe to act on."""
    schema = read_schema(schema_file) if schema_file else None

    from nimble_core import calibration

    with progress_bar("Loading") as on_progress:
        found = calibration.calibrate(
            model,
            data,
            output,
            schema,
            max_error=max_error,
            coverage=coverage,
            flag_errors=flag_errors,
            error_cost=error_cost,
            review_cost=review_cost,
            seed=seed,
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
    if as_json:
        long = {"vocabulary": True, "probes": True, "texts": True, "fits": {"__all__": {"probabilities"}}}
        print(found.model_dump_json(indent=2, exclude=long))  # type: ignore[arg-type]
        return
    console = Console()
    if isinstance(found, calibration.Cascade):
        _show_cascade(found, console)
    else:
        if found.trained_rows:
            console.print(f"Left out: {found.trained_rows:,} rows that the model was trained on.", highlight=False)
        show_calibration(found, console)
    console.print(plain(f"Wrote {output}."), soft_wrap=True)


def show_calibration(calibration: "Calibration", console: Console) -> None:
    console.print(plain(f"Calibrated on {calibration.rows:,} rows."))
    fits = whole = [fit for fit in calibration.fits if fit.part_of is None]
    in_parts = {fit.part_of for fit in calibration.fits}
    if len(fits) > _MOST_FITS:
        fits = [fit for fit in fits if fit.threshold_rows >= _NOTABLE_ROWS][:_MOST_FITS]
    for fit in fits:
        line = f"  {fit.name}: temperature {fit.temperature:.2f}" + ", with offsets" * bool(fit.offsets)
        line += "; held-out log loss {:.3f} to {:.3f}.".format(*fit.log_loss) if fit.log_loss else "."
        console.print(plain(f"  {fit.name}: scaled part by part." if fit.name in in_parts else line), soft_wrap=True)
        if promise := _promise(fit, calibration.goals.max_error):
            console.print(plain(f"    {promise}", "bold"), soft_wrap=True)
    if others := len(whole) - len(fits):
        console.print(plain(f"  Questions that are not shown: {others:,}."))


def _show_cascade(cascade: "Cascade", console: Console) -> None:
    for rule in cascade.rules[:_MOST_FITS]:
        console.print(plain(f"{', '.join(rule.fields)}: {_promise(rule, cascade.max_error)}", "bold"), soft_wrap=True)
        for stage, stops in zip(cascade.stages, rule.stops, strict=True) if any(rule.stops) else ():
            console.print(plain(f"  {stops / rule.threshold_rows:4.0%} by {stage.name}"), soft_wrap=True)


def _promise(fit: "Fit | Rule", max_error: float | None) -> str | None:
    from nimble_core.calibration.applying import why_nothing_is_accepted

    if (acceptance := fit.acceptance) is None or max_error is None:
        return None
    if acceptance.threshold is None:
        return why_nothing_is_accepted(acceptance, max_error)
    return (
        f"Accepts {acceptance.accepted / fit.threshold_rows:.0%} of answers, those from probability "
        f"{acceptance.threshold:.3f}: at most {100 * max_error:g}% of them are wrong, with 95% confidence."
    )
