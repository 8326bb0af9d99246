"""From a model and labelled rows to its calibration."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nimble_core.calibration.answered import Answered
from nimble_core.calibration.applying import Calibrator
from nimble_core.calibration.drift import reference_sample
from nimble_core.calibration.fallback import fallback_key, fit_fallback
from nimble_core.calibration.fitting import choose_fit_units, fit_question
from nimble_core.calibration.gate import Gate, fit_gate
from nimble_core.calibration.goals import Goals
from nimble_core.calibration.identity import make_probes, weights_digest
from nimble_core.calibration.scaling import FEWEST_UNITS, Scaling
from nimble_core.calibration.stored import Calibration
from nimble_core.calibration.thresholds import best_f1_threshold
from nimble_core.errors import InputError
from nimble_core.labelled import Example, text_digest
from nimble_core.labelled.scoring import check_examples, score_examples
from nimble_core.labelled.units import unit_numbers
from nimble_core.scorer import ParallelScorer
from nimble_core.seen import Seen, pack_digests, read_seen

OnProgress = Callable[[int, int, str], None]

_MOST_GATE_TEXTS = 20_000


@dataclass(frozen=True, slots=True)
class Split:
    """The rows that no model has been trained on, and their parts. The others teach only the gate."""

    rows: list[Example]
    units: np.ndarray
    for_fit: np.ndarray
    gate: Gate
    trained_rows: int


def fit_calibration(
    scorer: ParallelScorer, examples: Sequence[Example], goals: Goals, seed: int, on_progress: OnProgress
) -> Calibration:
    split = split_rows(examples, read_seen(scorer.checkpoint.folder), seed)
    check_examples(scorer, split.rows)
    return fit_model(scorer, split, goals, seed, on_progress)[0]


def split_rows(examples: Sequence[Example], seen: Seen, seed: int) -> Split:
    digests = [text_digest(row.text) for row in examples]
    units = unit_numbers(examples)
    fresh = ~np.isin(units, units[[digest in seen.training for digest in digests]])
    if not fresh.any():
        raise InputError(f"The model was trained on all {len(examples)} rows, or on their groups. Give other rows.")
    places = np.flatnonzero(fresh).tolist()
    rows, units = [examples[place] for place in places], np.unique(units[fresh], return_inverse=True)[1]
    for_fit = choose_fit_units(units, np.array([digests[place] in seen.validation for place in places]), seed)

    # The gate is part of the rule that the threshold rows test, so it must not have seen them.
    teaches = ~fresh
    teaches[fresh] = for_fit
    texts = list({digests[place]: examples[place].text for place in np.flatnonzero(teaches).tolist()}.values())
    gate = fit_gate(random.Random(seed).sample(texts, min(len(texts), _MOST_GATE_TEXTS)))
    return Split(rows, units, for_fit, gate, len(examples) - len(rows))


def fit_model(
    scorer: ParallelScorer, split: Split, goals: Goals, seed: int, on_progress: OnProgress, keep: bool = False
) -> tuple[Calibration, Answered]:
    """`keep` holds on to every row's logits. A row that the scorer refuses has no answer."""
    rows, units, for_fit, gate = split.rows, split.units, split.for_fit, split.gate
    novelties, familiar = np.empty(len(rows)), np.empty(len(rows), bool)
    answers = Answered(scorer, rows, keep)
    for done, (place, result) in enumerate(score_examples(scorer, rows), 1):
        novelties[place], doubt = gate.judge(rows[place].text, "truncated" in result)
        familiar[place] = doubt is None
        if "error" not in result:
            answers.add(place, result, doubt)
        on_progress(done, len(rows), "Scoring")

    tables = answers.of_parts(units, for_fit, familiar)
    fallback = fit_fallback([(table.question, table.rows) for table in tables], scorer.temperature, seed)
    fits = []
    for table in tables:
        few = len(np.unique(table.rows.units[table.rows.for_fit])) < FEWEST_UNITS
        given = Scaling(fallback.get(fallback_key(table.question), scorer.temperature)) if few else None
        none = table.question.choices.index(table.question.none) if table.question.none else None
        fit = table.named(fit_question(table.rows, goals, scorer.temperature, seed, given, none))
        if table.question.tag and not few:
            own = table.rows.parts(seed)[0]
            fit = fit.model_copy(update={"chosen_from": best_f1_threshold(fit.scores(own.logits)[:, 1], own.labels)})
        fits.append(fit)
    one_each = np.unique(units[~for_fit], return_index=True)[1]
    calibration = Calibration(
        goals=goals,
        weights=weights_digest(scorer.checkpoint),
        layout=scorer.form.layout,
        codes=scorer.form.codes,
        rows=len(rows),
        trained_rows=split.trained_rows,
        fits=tuple(fits),
        fallback=fallback,
        vocabulary=gate.vocabulary.model_copy(update={"novelties": reference_sample(novelties[~for_fit][one_each])}),
        probes=make_probes(scorer),
        texts=pack_digests({text_digest(row.text) for row in rows}),
    )
    # All that decides a whole answer comes from the fit rows, so the others can still test it.
    wholes = answers.of_wholes(Calibrator(calibration, scorer.temperature), units, for_fit, familiar)
    fits += [table.named(fit_question(table.rows, goals, 1.0, seed, Scaling(1.0))) for table in wholes]
    return calibration.model_copy(update={"fits": tuple(fits)}), answers
