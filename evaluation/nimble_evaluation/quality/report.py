"""`report.json`, from saved answers."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nimble_core.errors import InputError, did_you_mean
from nimble_core.labelled.labels import label_text
from nimble_core.tables.names import fold
from nimble_evaluation.quality.metrics import compare, measure, median_of, reliability, risk_coverage
from nimble_evaluation.quality.outcomes import Choices, Outcomes, numbered
from nimble_evaluation.quality.saved import Run

Report = dict[str, Any]

FORMAT_VERSION = 1

_MISTAKES = 20
_MOST_SLICES = 200


def make_report(runs: Sequence[Run], skipped: list[str], by: Sequence[str]) -> Report:
    by_set: dict[str, list[Run]] = {}
    for run in runs:
        by_set.setdefault(run.facts["set"], []).append(run)
    cells = {
        name: list(map(json.loads, own[0].answers["columns"].to_pylist())) if by else [] for name, own in by_set.items()
    }
    columns = dict(zip(by_set, slice_columns(cells.values(), by), strict=True))
    sets = [_set_report(name, own, columns[name]) for name, own in by_set.items()]
    return {"format_version": FORMAT_VERSION, "sets": sets, "skipped": skipped}


def slice_columns(sets: Iterable[Sequence[Mapping[str, Any]]], by: Sequence[str]) -> list[dict[str, list[str]]]:
    """From the rows of each set, return the cells of those columns `by` that it has. Some set must have each."""
    found, known = [], set()
    for rows in sets:
        names = {name for row in rows for name in row}
        known |= names
        own = {column: [name for name in names if fold(name) == fold(column)] for column in by}
        found.append({c: [label_text(row.get(min(n))) for row in rows] for c, n in own.items() if n})
        for column, cells in found[-1].items():
            if len(set(cells)) > _MOST_SLICES:
                raise InputError(
                    f"Column {column!r} has {len(set(cells))} values; the limit for --by is {_MOST_SLICES}."
                )
    for column in by:
        if not any(column in own for own in found):
            hint = did_you_mean(column, known) or f" It has: {', '.join(sorted(known)[:30]) or 'no other'}."
            raise InputError(f"The data has no column {column!r}.{hint}")
    return found


def _set_report(name: str, runs: list[Run], columns: dict[str, list[str]]) -> Report:
    table = runs[0].answers
    slicers = {"field": table["field"], "type": table["type"]}
    slicers |= {f"column {c}" if c in slicers else c: pa.array(_whole(cells)) for c, cells in columns.items()}
    models, outcomes = [], []
    for run in runs:
        choices = Choices(run.answers)
        outcomes.append(choices.of_model())
        models.append(_model_report(run, choices, outcomes[-1], slicers))
    return {
        "name": name,
        "rows": runs[0].facts["rows"],
        "answers": len(table),
        "groups": len(np.unique(outcomes[0].unit)),
        "models": models,
        "baselines": {name: _baseline(own) for name, own in choices.of_baselines().items()},
        "comparisons": [
            {"model": model["name"], "against": models[0]["name"], **compare(outcomes[0], own)}
            for model, own in zip(models[1:], outcomes[1:], strict=True)
        ],
    }


def _whole(cells: list[str]) -> list[str]:
    return [cell.encode(errors="replace").decode() or "(blank)" for cell in cells]


def _baseline(outcomes: Outcomes) -> Report:
    return {name: one for name, one in measure(outcomes).items() if name != "risk_coverage_area"}


def _model_report(run: Run, choices: Choices, outcomes: Outcomes, slicers: dict[str, Any]) -> Report:
    metrics = measure(outcomes)
    by = {}
    for name, column in slicers.items():
        numbers, values = numbered(column)
        parts = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
        by[name] = {
            value: {"answers": len(part), "metrics": metrics if len(parts) == 1 else measure(outcomes.take(part))}
            for value, part in zip(values, parts, strict=True)
        }
    return {
        "name": run.facts["model"],
        "warnings": run.facts["warnings"],
        "metrics": metrics | {"latency_ms": median_of([1e3 * seconds for seconds in run.facts["lone_seconds"]])},
        "rows_per_second": run.facts["rows"] / run.facts["seconds"],
        "by": by,
        "reliability": reliability(outcomes),
        "risk_coverage": risk_coverage(outcomes),
        "confusion": _confusion(choices, outcomes),
        "mistakes": _mistakes(run.answers, choices, outcomes),
    }


def _confusion(choices: Choices, outcomes: Outcomes) -> dict[str, dict[str, dict[str, int]]]:
    """Count the answers by field, then label, then answer."""
    counts = Counter(zip(*(part.tolist() for part in (outcomes.field, outcomes.truth, outcomes.answer)), strict=True))
    found: dict[str, dict[str, dict[str, int]]] = {}
    for (field, truth, answer), count in sorted(counts.items()):
        found.setdefault(choices.fields[field], {}).setdefault(choices.name(truth), {})[choices.name(answer)] = count
    return found


def _mistakes(table: pa.Table, choices: Choices, outcomes: Outcomes) -> list[Report]:
    wrong = np.flatnonzero(outcomes.right == 0)
    return [
        {key: table[key][place].as_py() for key in ("where", "text", "field", "accepted")}
        | {"label": choices.name(outcomes.truth[place]), "answer": choices.name(outcomes.answer[place])}
        | {"probability": float(outcomes.probability[place])}
        for place in wrong[np.argsort(-outcomes.probability[wrong], kind="stable")[:_MISTAKES]].tolist()
    ]
