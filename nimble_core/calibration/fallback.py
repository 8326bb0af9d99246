"""Temperatures for questions that have no fit of their own, by type and number of choices."""

from collections.abc import Iterable

import numpy as np

from nimble_core.calibration.fitting import MOST_FIT_ROWS, Rows
from nimble_core.calibration.scaling import FEWEST_UNITS, fit_scaling
from nimble_core.questions import Question

_SIZES = {"2": 2, "3-5": 5, "6-20": 20}
_ABSENT = 1e5  # below the top logit, for the places that pad a question to the widest


def fallback_key(question: Question) -> str:
    size = next((name for name, most in _SIZES.items() if len(question.choices) <= most), "21+")
    return f"{question.kind} {size}"


def fit_fallback(questions: Iterable[tuple[Question, Rows]], own: float, seed: int) -> dict[str, float]:
    """Fit one temperature on the fit rows of all the questions of each type and size."""
    pools: dict[str, list[Rows]] = {}
    for question, rows in questions:
        if len(question.choices) > 1:
            pools.setdefault(fallback_key(question), []).append(rows.parts(seed)[0])
    temperatures = {}
    for key, pool in pools.items():
        each, width = -(-MOST_FIT_ROWS // len(pool)), max(rows.logits.shape[1] for rows in pool)
        units = np.concatenate([rows.units[:each] for rows in pool])
        if len(np.unique(units)) >= FEWEST_UNITS:
            centred = (rows.logits[:each] - rows.logits[:each].max(1, keepdims=True) for rows in pool)
            logits = _padded(centred, width, -_ABSENT)
            shares = _padded((rows.shares[:each] for rows in pool), width, 0)
            temperatures[key] = fit_scaling(logits, shares, units, own, offsets=False).temperature
    return temperatures


def _padded(tables: Iterable[np.ndarray], width: int, filler: float) -> np.ndarray:
    return np.concatenate([np.pad(one, ((0, 0), (0, width - one.shape[1])), constant_values=filler) for one in tables])
