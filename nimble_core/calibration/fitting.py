"""From one question's logits and labels to its fit. Shapes: N rows, K choices."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nimble_core.calibration.drift import reference_sample
from nimble_core.calibration.goals import Goals
from nimble_core.calibration.scaling import Scaling, fit_scaling, log_losses, log_probabilities, with_room_for_none
from nimble_core.calibration.stored import Acceptance, Fit
from nimble_core.calibration.thresholds import Answers, conformal_bound, draws_needed, find_acceptance
from nimble_core.errors import InputError

MOST_FIT_ROWS = 5000  # a few parameters need no more

_FIT_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class Rows:
    logits: np.ndarray  # [N, K]
    labels: np.ndarray  # [N]
    shares: np.ndarray  # [N, K] the soft labels, or 1 at the label
    units: np.ndarray  # [N] rows of one unit are not independent
    for_fit: np.ndarray  # [N] whether the row's unit is for the fit, and not for the thresholds
    familiar: np.ndarray  # [N] whether it passes the gate
    chosen: np.ndarray  # [N] the answer, or -1 if that is simply the likeliest choice

    def take(self, places: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[places] for field in fields(self)))

    def parts(self, seed: int) -> tuple[Self, Self]:
        fit, test = draw_parts(self.units, self.for_fit, seed)
        return self.take(fit), self.take(test)

    def answers(self, scaling: Scaling) -> tuple[np.ndarray, np.ndarray, Answers]:
        """Return the calibrated probabilities [N, K], those of the answers [N], and the answers."""
        scores = np.exp(log_probabilities(self.logits, *scaling))
        chosen = np.where(self.chosen < 0, scores.argmax(1), self.chosen)
        own = scores[np.arange(len(scores)), chosen]
        return scores, own, Answers(np.where(self.familiar, own, -1)[None], (chosen != self.labels)[None])


def draw_parts(units: np.ndarray, for_fit: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of the rows for the fit, and of one row drawn from each other unit."""
    order = np.random.default_rng(seed).permutation(len(units))
    fit, rest = order[for_fit[order]], order[~for_fit[order]]
    return fit[:MOST_FIT_ROWS], rest[np.unique(units[rest], return_index=True)[1]]


def choose_fit_units(units: np.ndarray, forced: np.ndarray, seed: int) -> np.ndarray:
    """Tell for each row whether it is for the fit: the units of the `forced` rows, and others up to a share of all."""
    count = int(units.max()) + 1
    chosen = np.bincount(units[forced], minlength=count) > 0
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~chosen))
    chosen[others[: max(min(math.ceil(count * _FIT_SHARE), MOST_FIT_ROWS) - chosen.sum(), 0)]] = True
    return chosen[units]


def fit_question(
    rows: Rows, goals: Goals, own: float, seed: int, given: Scaling | None = None, none: int | None = None
) -> Fit:
    """`own` is the model's temperature. A `given` scaling, which no threshold row has shaped, is taken as it is.

    `none` is the place of the choice that says that no other fits.
    """
    fit, test = rows.parts(seed)
    scaling = given or fit_scaling(fit.logits, fit.shares, fit.units, own)
    scaling = scaling if none is None else with_room_for_none(scaling, fit.shares, none)
    scores, tops, answers = test.answers(scaling)
    acceptance = flag = None
    if goals.max_error is not None:
        acceptance = accept(fit.answers(scaling)[2], answers, goals.max_error, rows.units)
    if goals.flag_errors is not None:
        flag = min(conformal_bound(tops[answers.wrong[0]], goals.flag_errors), 1.0)
    losses = [log_losses(test.logits, test.shares, one) for one in (Scaling(own), scaling)]
    return Fit(
        choices=tuple(map(str, range(rows.logits.shape[1]))),
        temperature=scaling.temperature,
        offsets=scaling.offsets,
        fit_rows=len(fit.labels),
        threshold_rows=len(tops),
        log_loss=(losses[0].mean(), losses[1].mean()) if len(tops) else None,
        set_from=max(-conformal_bound(-scores[np.arange(len(tops)), test.labels], goals.coverage), 0.0),
        acceptance=acceptance,
        flag_up_to=flag,
        probabilities=reference_sample(tops),
    )


def accept(fit: Answers, test: Answers, max_error: float, units: np.ndarray) -> Acceptance:
    """Find the threshold, or else about how many rows it would take. `units` are those of all the rows."""
    acceptance = find_acceptance(fit, test, max_error)
    if acceptance.threshold is not None:
        return acceptance
    draws = draws_needed(Answers(*map(np.hstack, zip(fit, test, strict=True))), max_error)
    return Acceptance(threshold=None, rows_needed=draws and _rows_for(max(draws, math.ceil(1.5 * test.rows)), units))


def _rows_for(draws: int, units: np.ndarray) -> int:
    """Count the rows, grouped as these are, that leave this many units for the thresholds."""
    needed = draws + min(draws * _FIT_SHARE / (1 - _FIT_SHARE), MOST_FIT_ROWS)
    return max(math.ceil(needed * len(units) / len(np.unique(units))), len(units) + 1)


def calibrate_logits(
    logits: ArrayLike, labels: ArrayLike, *, groups: ArrayLike | None = None, seed: int = 0, **goals: Any
) -> Fit:
    """Calibrate one question from logits [rows, choices] and each row's right column. `goals` are those of `Goals`."""
    wanted, table, right = Goals(**goals), np.asarray(logits, float), np.asarray(labels)
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise InputError("logits must be a table of finite numbers, with a row for each text and a column a choice.")
    if right.shape != (len(table),) or right.dtype.kind not in "iub" or not np.isin(right, range(table.shape[1])).all():
        raise InputError(f"labels must hold {len(table)} whole numbers from 0 to {table.shape[1] - 1}.")
    units = np.arange(len(table)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if units.shape != right.shape:
        raise InputError(f"groups must hold {len(table)} values, one for each row.")
    shares = (right[:, None] == np.arange(table.shape[1])).astype(float)
    everyone = np.ones(len(table), bool)
    for_fit = choose_fit_units(units, ~everyone, seed)
    rows = Rows(table, right.astype(int), shares, units, for_fit, everyone, np.full(len(table), -1))
    return fit_question(rows, wanted, 1.0, seed)
