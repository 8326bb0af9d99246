"""The measures of a report. Each is a ratio of sums over answers, so one set of draws gives all the intervals."""

from typing import Any

import numpy as np
from scipy.stats import permutation_test

from nimble_evaluation.quality.outcomes import Outcomes
from nimble_evaluation.quality.resampling import Estimate, Resampler, estimate, ratio

_ECE_BINS = 15
_CURVE_POINTS = 50
_PERMUTATIONS = 1999


def measure(outcomes: Outcomes) -> dict[str, Estimate]:
    """Return every metric that applies to these answers."""
    draws = Resampler(outcomes.unit)
    gaps = draws.totals(outcomes.probability - outcomes.right, _bins(outcomes), _ECE_BINS)
    counts, errors = _surest_first(outcomes, draws)
    area = np.nansum(ratio(errors, counts) * np.diff(counts, prepend=0), 1) / counts[:, -1]
    f1 = _macro_f1(outcomes, draws)
    wrong = 1 - np.where(outcomes.is_tag, outcomes.whole, outcomes.right)
    found = {
        "accuracy": draws.mean(outcomes.right, share=True),
        "macro_f1": None if np.isnan(f1[0]) else estimate(f1, biased=True),
        "log_loss": draws.mean(outcomes.log_loss),
        "brier": draws.mean(outcomes.brier),
        "ece": estimate(abs(gaps).sum(1) / counts[:, -1], biased=True),
        "ordinal_error": draws.mean(outcomes.ordinal_error),
        "pair_accuracy": draws.mean(_whole_pairs(outcomes), share=True),
        "whole_sets": draws.mean(outcomes.whole, share=True),
        "risk_coverage_area": estimate(area),
        "flip_rate": draws.mean(outcomes.flipped, share=True),
        "accepted": draws.mean(outcomes.accepted, share=True),
        "accepted_error": draws.mean(np.where(outcomes.accepted == 1, wrong, np.nan), share=True),
        "set_coverage": draws.mean(outcomes.in_set, share=True),
        "set_size": draws.mean(outcomes.set_size),
    }
    return {name: one for name, one in found.items() if one is not None}


def reliability(outcomes: Outcomes) -> list[dict[str, Any]]:
    """For each bin of probability that has answers: their count, their mean probability and their accuracy."""
    bins = _bins(outcomes)
    return [
        {
            "answers": int(inside.sum()),
            "probability": float(outcomes.probability[inside].mean()),
            "accuracy": Resampler(outcomes.unit[inside]).mean(outcomes.right[inside], share=True),
        }
        for inside in (bins == number for number in np.unique(bins))
    ]


def risk_coverage(outcomes: Outcomes) -> list[dict[str, Any]]:
    """The error rate among the surest answers, as more and more are taken."""
    counts, errors = _surest_first(outcomes, Resampler(outcomes.unit))
    risks = ratio(errors, counts)
    return [{"coverage": count / counts[0, -1], "risk": estimate(risks[:, at])} for at, count in enumerate(counts[0])]


def compare(first: Outcomes, second: Outcomes) -> dict[str, Any]:
    """Return `second` less `first` on the same answers, with the p-value of swapping the two within whole units."""
    draws, found = Resampler(first.unit), {}
    for name, gaps in (("accuracy", second.right - first.right), ("log_loss", second.log_loss - first.log_loss)):
        sums, p_value = np.bincount(draws.blocks, gaps), 1.0
        if np.count_nonzero(sums) > 1:
            options = {"permutation_type": "samples", "n_resamples": _PERMUTATIONS, "batch": 200}
            p_value = float(
                permutation_test((sums[sums != 0],), np.sum, vectorized=True, random_state=0, **options).pvalue
            )
        found[name] = {"difference": draws.mean(gaps), "p_value": p_value}
    return found


def median_of(values: list[float]) -> Estimate:
    drawn = np.random.default_rng(0).choice(values, (1000, len(values)))
    return estimate(np.median([values, *drawn], 1))


def _bins(outcomes: Outcomes) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, _ECE_BINS + 1)[1:-1], outcomes.probability)


def _surest_first(outcomes: Outcomes, draws: Resampler) -> tuple[np.ndarray, np.ndarray]:
    """Count the answers, and their errors, at or above each of a falling series of probabilities."""
    doubts = -outcomes.probability
    edges = np.unique(np.quantile(doubts, np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS, method="lower"))
    steps = np.searchsorted(edges, doubts)
    counts, errors = (draws.totals(part, steps, len(edges)) for part in (np.ones(len(steps)), 1 - outcomes.right))
    return counts.cumsum(1), errors.cumsum(1)


def _macro_f1(outcomes: Outcomes, draws: Resampler) -> np.ndarray:
    """Average F1 over each field's choices that occur as a label or an answer, and then over the fields."""
    classes, places = np.unique([outcomes.truth, outcomes.answer], return_inverse=True)
    truth, answer = places.reshape(2, -1)
    is_yes = outcomes.said_yes == (truth == answer)
    counted = (~outcomes.is_tag | is_yes, truth), (~outcomes.is_tag | outcomes.said_yes, answer)
    either = np.add(*(draws.totals(counts, side, len(classes)) for counts, side in counted))
    scores = np.nan_to_num(ratio(2 * draws.totals(truth == answer, truth, len(classes)), either))
    field = np.empty(len(classes), int)
    field[truth] = field[answer] = outcomes.field
    order = np.argsort(field)
    starts = np.unique(field[order], return_index=True)[1]
    by_field = ratio(*(np.add.reduceat(part[:, order], starts, 1, float) for part in (scores, either > 0)))
    return ratio(np.nansum(by_field, 1), np.isfinite(by_field).sum(1))


def _whole_pairs(outcomes: Outcomes) -> np.ndarray:
    """At the first answer of each group of two or more: whether all of them are right. Elsewhere NaN."""
    pairs, first, numbers, sizes = np.unique(outcomes.pair, return_index=True, return_inverse=True, return_counts=True)
    values = np.full(len(numbers), np.nan)
    values[first] = np.where((pairs >= 0) & (sizes > 1), np.bincount(numbers, outcomes.right) == sizes, np.nan)
    return values
