"""`calibrate`: from a model and labelled rows to a folder whose results say which answers are safe."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nimble_core.calibration.cascade_file import Cascade, read_cascade, stage_folder
from nimble_core.calibration.chaining import check_chain, fit_chain
from nimble_core.calibration.goals import Goals
from nimble_core.calibration.output import check_output, write_output
from nimble_core.calibration.scoring import OnProgress, fit_calibration, split_rows
from nimble_core.calibration.stored import Calibration
from nimble_core.checkpoint import CASCADE, Checkpoint, open_checkpoint
from nimble_core.errors import InputError
from nimble_core.labelled import Data, read_labelled
from nimble_core.schema import AnySchema, parse_schema, schema_of
from nimble_core.scorer import ParallelScorer
from nimble_core.seen import read_seen


def calibrate(
    model: str | PathLike[str] | Sequence[str | PathLike[str]],
    data: Data,
    output: str | PathLike[str],
    schema: AnySchema | None = None,
    *,
    max_error: float | None = None,
    coverage: float = 0.95,
    flag_errors: float | None = None,
    error_cost: float | None = None,
    review_cost: float | None = None,
    seed: int = 0,
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    on_progress: OnProgress = lambda done, total, label: None,
    **options: Any,
) -> Calibration | Cascade:
    """Calibrate a model into the folder `output`. `options` are the scorer's. See docs/calibration.md.

    Several models, the cheapest first, become a cascade.
    """
    goals = Goals(max_error, coverage, flag_errors, error_cost, review_cost)
    target = Path(output).expanduser().resolve()
    paths = [model] if isinstance(model, str | PathLike) else model
    chain = [stage for path in paths for stage in _stages(str(path), options)]
    if not chain:
        raise InputError("Name a model to calibrate.")
    checkpoints = [checkpoint for _, checkpoint in chain]
    if len(chain) > 1:
        check_chain(goals, target)
    else:
        check_output(checkpoints[0], target)
    stored = next((one.contract.schema for one in checkpoints if one.contract.schema), None)
    known = parse_schema(stored) if stored else ()
    reading: dict[str, Any] = {"text_column": text_column, "encoding": encoding, "sheet": sheet}
    examples = read_labelled(data, schema, known=known, **reading).examples
    schemas = set({id(row.questions): row.questions for row in examples}.values())
    own = schema_of(schemas.pop()) if len(schemas) == 1 else stored
    if len(chain) > 1:
        seen = read_seen(*(one.folder for one in checkpoints))
        models = [(name, checkpoint.name) for name, checkpoint in chain]
        return fit_chain(models, split_rows(examples, seen, seed), own, goals, seed, target, on_progress, options)
    scorer = ParallelScorer(checkpoints[0].name, calibrated=False, **options)
    calibration = fit_calibration(scorer, examples, goals, seed, on_progress)
    write_output(scorer, own, calibration, target)
    return calibration


def _stages(model: str, options: dict[str, Any]) -> list[tuple[str, Checkpoint]]:
    """Return the model with its name, or those of a cascade."""
    checkpoint = open_checkpoint(model, options.get("revision"), base=options.get("base"))
    if not (checkpoint.folder / CASCADE).exists():
        return [(checkpoint.short_name, checkpoint)]
    stages = enumerate(read_cascade(checkpoint.folder).stages)
    return [(stage.name, open_checkpoint(str(stage_folder(checkpoint.folder, place)))) for place, stage in stages]
