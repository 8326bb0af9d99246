"""`evaluate`: from models and labelled sets to a folder with a report."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from nimble_core import InputError, NimbleError, ParallelScorer
from nimble_core.checkpoint import open_checkpoint
from nimble_core.files import is_free, new_folder, write_json, write_whole
from nimble_core.labelled import Data, Example, read_labelled
from nimble_core.schema import AnySchema, parse_schema
from nimble_core.settings import positive_whole
from nimble_evaluation.quality.answering import answer_set
from nimble_evaluation.quality.page import draw_page
from nimble_evaluation.quality.report import Report, make_report, slice_columns
from nimble_evaluation.quality.saved import LOGITS_FILE, Run, read_runs, write_runs
from nimble_evaluation.quality.sets import find_sets, sample_rows, short_names

REPORT_FILE, PAGE_FILE = "report.json", "report.html"


def evaluate(
    models: str | PathLike[str] | Sequence[str | PathLike[str]],
    data: Data,
    output: str | PathLike[str],
    schema: AnySchema | None = None,
    *,
    split: str = "test",
    rows: int | None = None,
    by: Sequence[str] = (),
    text_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    on_progress: Callable[[int, int, str], None] = lambda done, total, label: None,
    **options: Any,
) -> Report:
    """Score the same rows with each model, write the report into `output`, and return it. See docs/evaluation.md.

    `options` are the scorer's. Of several sets, one that cannot be read or scored is skipped, with its reason.
    """
    paths = [fspath(models)] if isinstance(models, str | PathLike) else [fspath(model) for model in models]
    target, by = Path(output).expanduser().resolve(), [by] if isinstance(by, str) else by
    count = None if rows is None else positive_whole(rows, "rows")
    if not paths:
        raise InputError("Name a model to evaluate.")
    if not (is_free(target) or (target / LOGITS_FILE).exists()):
        raise InputError(f"{output} already exists, and holds no evaluation. Name a new folder.")
    names = short_names(paths)
    contracts = [open_checkpoint(path, options.get("revision"), base=options.get("base")).contract for path in paths]
    known = next((parse_schema(contract.schema) for contract in contracts if contract.schema), ())
    reading: dict[str, Any] = {"split": split, "text_column": text_column, "encoding": encoding, "sheet": sheet}
    found, skipped = find_sets(data, split), list[str]()

    @contextmanager
    def or_skipped(what: str) -> Iterator[None]:
        try:
            yield
        except NimbleError as error:
            if len(found) == 1:
                raise
            skipped.append(f"{what}: {error}")

    sets: dict[str, list[Example]] = {}
    for name, path in found.items():
        with or_skipped(name):
            sets[name] = sample_rows(read_labelled(path, schema, known=known, **reading).examples, count)
    slice_columns(([row.columns for row in own] for own in sets.values()), by if sets else ())

    runs: list[Run] = []
    for model, location in zip(names, paths, strict=True) if sets else ():
        scorer = ParallelScorer(location, **options)
        for name, examples in sets.items():
            with or_skipped(f"{name} for {model}"):
                progress = partial(_labelled, on_progress, f"{model} on {name}")
                runs.append(answer_set(scorer, examples, {"set": name, "model": model}, progress))
        del scorer
        gc.collect()  # so that two models are never in memory together
    if not runs:
        raise InputError(f"No set could be evaluated. {skipped[0]}")
    if is_free(target):
        with new_folder(target) as folder:
            write_runs(folder, runs, skipped)
    else:
        write_runs(target, runs, skipped)
    return _publish(make_report(runs, skipped, by), target)


def redraw(output: str | PathLike[str], *, by: Sequence[str] = ()) -> Report:
    """Make an evaluation's report again from its saved logits, with no model."""
    folder = Path(output).expanduser()
    return _publish(make_report(*read_runs(folder), [by] if isinstance(by, str) else by), folder)


def _labelled(on_progress: Callable[[int, int, str], None], label: str, done: int, total: int) -> None:
    on_progress(done, total, label)


def _publish(report: Report, folder: Path) -> Report:
    write_json(folder / REPORT_FILE, report)
    write_whole(folder / PAGE_FILE, draw_page(report).encode(errors="replace"))
    return report
