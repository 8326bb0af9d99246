"""`calibrate`: from a model and labelled rows to a folder whose results say which answers are safe."""

import random
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nimble_core.calibration.drift import reference_sample
from nimble_core.calibration.fallback import fallback_key, fit_fallback
from nimble_core.calibration.fitting import Rows, choose_fit_units, fit_question
from nimble_core.calibration.gate import fit_gate
from nimble_core.calibration.goals import Goals
from nimble_core.calibration.identity import make_probes, weights_digest
from nimble_core.calibration.output import check_output, write_output
from nimble_core.calibration.scaling import FEWEST_UNITS, Scaling
from nimble_core.calibration.stored import Calibration
from nimble_core.checkpoint import open_checkpoint
from nimble_core.errors import InputError
from nimble_core.labelled import Data, Example, Label, read_labelled, text_digest
from nimble_core.labelled.scoring import check_examples, score_examples
from nimble_core.labelled.units import unit_numbers
from nimble_core.schema import Question, Schema, parse_schema, schema_of
from nimble_core.scorer import ParallelScorer
from nimble_core.seen import pack_digests, read_seen

OnProgress = Callable[[int, int, str], None]

_MOST_GATE_TEXTS = 20_000


def calibrate(
    model: str | PathLike[str],
    data: Data,
    output: str | PathLike[str],
    schema: Schema | None = None,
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
) -> Calibration:
    """Calibrate a model into the folder `output`. `options` are the scorer's. See docs/calibration.md."""
    goals = Goals(max_error, coverage, flag_errors, error_cost, review_cost)
    target = Path(output).expanduser().resolve()
    checkpoint = open_checkpoint(str(model), options.get("revision"), base=options.get("base"))
    check_output(checkpoint, target)
    known = parse_schema(checkpoint.contract.schema) if checkpoint.contract.schema else ()
    reading: dict[str, Any] = {"text_column": text_column, "encoding": encoding, "sheet": sheet}
    examples = read_labelled(data, schema, known=known, **reading).examples
    scorer = ParallelScorer(model, calibrated=False, **options)
    calibration = fit_calibration(scorer, examples, goals, seed, on_progress)
    schemas = set({id(row.questions): row.questions for row in examples}.values())
    own = schema_of(schemas.pop()) if len(schemas) == 1 else checkpoint.contract.schema
    write_output(scorer, own, calibration, target)
    return calibration


def fit_calibration(
    scorer: ParallelScorer, examples: Sequence[Example], goals: Goals, seed: int, on_progress: OnProgress
) -> Calibration:
    """Fit on the rows that the model has not been trained on. The others teach only the gate."""
    seen = read_seen(scorer.checkpoint.folder)
    digests = [text_digest(row.text) for row in examples]
    units = unit_numbers(examples)
    fresh = ~np.isin(units, units[[digest in seen.training for digest in digests]])
    if not fresh.any():
        raise InputError(f"The model was trained on all {len(examples)} rows, or on their groups. Give other rows.")
    places = np.flatnonzero(fresh).tolist()
    rows, units = [examples[place] for place in places], np.unique(units[fresh], return_inverse=True)[1]
    check_examples(scorer, rows)
    for_fit = choose_fit_units(units, np.array([digests[place] in seen.validation for place in places]), seed)

    # The gate is part of the rule that the threshold rows test, so it must not have seen them.
    teaches = ~fresh
    teaches[fresh] = for_fit
    texts = list({digests[place]: examples[place].text for place in np.flatnonzero(teaches).tolist()}.values())
    gate = fit_gate(random.Random(seed).sample(texts, min(len(texts), _MOST_GATE_TEXTS)))

    novelties, familiar = np.empty(len(rows)), np.empty(len(rows), bool)
    found: dict[tuple[str, str], tuple[Question, list[tuple[int, np.ndarray, Label]]]] = {}
    questions = None
    for done, (place, result) in enumerate(score_examples(scorer, rows), 1):
        row = rows[place]
        novelties[place], doubt = gate.judge(row.text, "truncated" in result)
        familiar[place] = doubt is None
        if row.questions is not questions:
            questions, prompts = row.questions, scorer.compile(row.questions).digests
        for question, prompt in zip(row.questions, prompts, strict=True):
            if label := row.labels.get(question.name):
                first, answers = found.setdefault((question.name, prompt), (question, []))
                logits = result["fields"][question.name]["logits"]
                in_order = np.array([logits[choice.key] for choice in first.choices])
                answers.append((place, in_order, label if question is first else label.moved(question, first)))
        on_progress(done, len(rows), "Scoring")

    tables = [(question, _rows(answers, units, for_fit, familiar)) for question, answers in found.values()]
    fallback = fit_fallback(tables, scorer.temperature, seed)
    fits = []
    for (name, prompt), (question, table) in zip(found, tables, strict=True):
        few = len(np.unique(table.units[table.for_fit])) < FEWEST_UNITS
        given = Scaling(fallback.get(fallback_key(question), scorer.temperature)) if few else None
        fit = fit_question(table, goals, scorer.temperature, seed, given)
        keys = tuple(choice.key for choice in question.choices)
        fits.append(fit.model_copy(update={"name": name, "prompt": prompt, "choices": keys}))
    one_each = np.unique(units[~for_fit], return_index=True)[1]
    return Calibration(
        goals=goals,
        weights=weights_digest(scorer.checkpoint),
        layout=scorer.form.layout,
        codes=scorer.form.codes,
        rows=len(rows),
        trained_rows=len(examples) - len(rows),
        fits=tuple(fits),
        fallback=fallback,
        vocabulary=gate.vocabulary.model_copy(update={"novelties": reference_sample(novelties[~for_fit][one_each])}),
        probes=make_probes(scorer),
        texts=pack_digests({digests[place] for place in places}),
    )


def _rows(answers: list[tuple[int, np.ndarray, Label]], *by_row: np.ndarray) -> Rows:
    places, logits, labels = zip(*answers, strict=True)
    shares = np.array([label.shares(len(logits[0])) for label in labels])
    right = np.array([label.choice for label in labels])
    return Rows(np.array(logits), right, shares, *(column[list(places)] for column in by_row))
