"""Calibrates a chain of models as one: a single threshold for each field, proved on the chain's own answers."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nimble_core.calibration.applying import Calibrator
from nimble_core.calibration.cascade_file import Cascade, Rule, Stage, calibration_digest, stage_folder, write_cascade
from nimble_core.calibration.escalating import Group, confidence, prompts_digest
from nimble_core.calibration.fitting import accept, draw_parts
from nimble_core.calibration.goals import Goals
from nimble_core.calibration.output import write_output
from nimble_core.calibration.scoring import OnProgress, Split, fit_model
from nimble_core.calibration.thresholds import Answers
from nimble_core.compiled import Compiled
from nimble_core.dependencies import decided_together
from nimble_core.errors import InputError
from nimble_core.files import is_free, new_folder
from nimble_core.labelled import Example
from nimble_core.labelled.examples import chosen_tags
from nimble_core.schema import Schema
from nimble_core.scorer import ParallelScorer, Result

# For each row, and each group of fields that it has labels for: one model's confidence, and whether it is wrong
Verdicts = dict[tuple[int, Group], tuple[float, bool]]


def check_chain(goals: Goals, output: Path) -> None:
    if goals.max_error is None or goals.notes != ["accepted"]:
        raise InputError("A cascade needs max_error (--max-error), and takes neither flag_errors nor costs.")
    if not is_free(output):
        raise InputError(f"{output} already exists. Name a new folder for the cascade.")


def fit_chain(
    models: Sequence[tuple[str, str]],
    split: Split,
    schema: Schema | None,
    goals: Goals,
    seed: int,
    output: Path,
    on_progress: OnProgress,
    options: dict[str, Any],
) -> Cascade:
    """`models` gives each one's name and where it is. They are loaded one at a time."""
    assert goals.max_error is not None
    schemas = {id(row.questions): row.questions for row in split.rows}
    verdicts: list[Verdicts] = []
    digests: list[dict[int, dict[str, str]]] = []
    stages = []
    with new_folder(output) as folder:
        for place, (name, location) in enumerate(models):
            scorer = ParallelScorer(location, calibrated=False, **options)
            calibration, answered = fit_model(
                scorer, split, replace(goals, max_error=None), seed, on_progress, keep=True
            )
            verdicts.append({})
            for row, compiled, fields in answered.again(Calibrator(calibration, scorer.temperature)):
                verdicts[-1] |= {(row, group): one for group, one in _judge(split.rows[row], compiled, fields).items()}
            digests.append({key: scorer.compile(questions).field_digests for key, questions in schemas.items()})
            write_output(scorer, schema, calibration, stage_folder(folder, place))
            stages.append(Stage(name=name, calibration=calibration_digest(stage_folder(folder, place))))
            del scorer, answered
            gc.collect()

        rows_of: dict[tuple[Group, str], list[int]] = {}
        for row, group in sorted(set().union(*verdicts)):
            asked = (own[id(split.rows[row].questions)] for own in digests)
            rows_of.setdefault((group, prompts_digest(group, asked)), []).append(row)
        rules = tuple(_rule(*key, rows, verdicts, split, goals.max_error, seed) for key, rows in rows_of.items())
        cascade = Cascade(max_error=goals.max_error, stages=tuple(stages), rules=rules)
        write_cascade(folder, cascade)
    return cascade


def _judge(row: Example, compiled: Compiled, fields: dict[str, Result]) -> dict[Group, tuple[float, bool]]:
    """Linked fields are wrong if any is, so the bound holds for each of them. They need all their labels."""
    truths = {}
    for question in compiled.questions:
        if label := row.labels.get(question.name):
            truths[question.name] = question.choices[label.choice].value
        elif question.kind == "multi" and (tags := chosen_tags(row, compiled.parts[question.name])) is not None:
            truths[question.name] = tags  # type: ignore[assignment]
    return {
        group: (
            confidence([fields[name] for name in group]),
            any(fields[name]["value"] != truths[name] for name in group),
        )
        for group in decided_together(compiled.questions)
        if all(name in truths for name in group)
    }


def _rule(
    group: Group, prompts: str, rows: list[int], verdicts: list[Verdicts], split: Split, max_error: float, seed: int
) -> Rule:
    table = np.array([[own.get((row, group), (-1.0, True)) for row in rows] for own in verdicts])  # [stages, rows, 2]
    units = split.units[rows]
    fit, test = (
        Answers(table[:, own, 0], table[:, own, 1] > 0) for own in draw_parts(units, split.for_fit[rows], seed)
    )
    acceptance = accept(fit, test, max_error, units)
    passes = test.probability >= (np.inf if acceptance.threshold is None else acceptance.threshold)
    stops = np.bincount(passes.argmax(0)[passes.any(0)], minlength=len(verdicts))
    return Rule(
        fields=group,
        prompts=prompts,
        threshold_rows=passes.shape[1],
        acceptance=acceptance,
        stops=tuple(stops.tolist()),
    )
