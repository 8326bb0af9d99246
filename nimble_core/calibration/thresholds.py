"""Thresholds on an answer's probability, each with a finite-sample guarantee."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import binom, norm

from nimble_core.calibration.goals import CONFIDENCE
from nimble_core.calibration.stored import Acceptance

_STEPS = 200
_MODEL_VOTES = 20  # in a forecast of an error rate, the model's own probabilities count as this many rows
_WANTED_POWER = 0.8
_LOWEST_THRESHOLD = 0.1  # or a choice that the model cannot find would be in every answer


class Answers(NamedTuple):
    """Each is [models, rows]. In a chain of several models, a row's answer is the first that reaches the threshold."""

    probability: np.ndarray  # -1 for a text that the gate refuses
    wrong: np.ndarray

    @property
    def rows(self) -> int:
        return int(self.wrong.shape[1])

    def above(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Count, for each threshold, the answers that reach it, their errors, and the errors that they expect."""
        sums = np.zeros((3, len(thresholds)))
        earlier = np.full(self.rows, -1.0)  # the highest probability that the models before have given
        for probability, wrong in zip(*self, strict=True):
            parts, reached = np.array([np.ones(self.rows), wrong, 1 - probability]), np.maximum(earlier, probability)
            sums += _sums_from(reached, parts, thresholds) - _sums_from(earlier, parts, thresholds)
            earlier = reached
        return sums[0].astype(int), sums[1].astype(int), sums[2]

    def forecast(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of answers that each threshold would accept, and their error rate."""
        counts, errors, expected = self.above(thresholds)
        rates = (errors + _MODEL_VOTES * expected / np.maximum(counts, 1)) / (counts + _MODEL_VOTES)
        return counts / max(self.rows, 1), rates


def _sums_from(probability: np.ndarray, parts: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Add up each of `parts` over the rows whose probability reaches each threshold."""
    order = np.argsort(-probability)
    counts = np.searchsorted(-probability[order], -thresholds, side="right")
    return np.pad(parts[:, order].cumsum(1), ((0, 0), (1, 0)))[:, counts]


def find_acceptance(fit: Answers, test: Answers, max_error: float) -> Acceptance:
    """Find the lowest threshold at which the accepted answers' error rate is provably at most `max_error`.

    Thresholds are tested from high to low, each by an exact binomial test, stopping at the first that fails. The
    chance of passing any unsafe one is then that of passing the first unsafe one, so no correction is needed. For that,
    the thresholds and the start come from the `fit` answers alone. `test` must be independent draws.
    """
    thresholds = _candidates(fit)
    shares, rates = fit.forecast(thresholds)
    sizes = np.floor(shares * test.rows)
    most_errors = binom.ppf(1 - CONFIDENCE, sizes, max_error) - 1
    # A high threshold accepts too few rows to pass, so start where a pass is likeliest.
    power = binom.cdf(most_errors, sizes, rates)
    start = int(power.argmax()) if power.any() else len(thresholds) - 1

    counts, errors, _ = test.above(thresholds)
    passes = binom.cdf(errors, counts, max_error) <= 1 - CONFIDENCE
    last = start + int(np.logical_and.accumulate(passes[start:]).sum()) - 1
    if last < start:
        return Acceptance(threshold=None)
    return Acceptance(threshold=thresholds[last], accepted=counts[last], errors=errors[last])


def draws_needed(answers: Answers, max_error: float) -> int | None:
    """Estimate how many test answers like these would prove some threshold. None if the model errs too often."""
    fewest = math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - max_error))  # with no error among them
    shares, rates = answers.forecast(_candidates(answers))
    hopeful = (rates < max_error) & (shares > 0)
    if not hopeful.any():
        return fewest if answers.rows < fewest else None
    shares, rates = shares[hopeful], rates[hopeful]
    spread = norm.ppf(CONFIDENCE) * (max_error * (1 - max_error)) ** 0.5
    spread = spread + norm.ppf(_WANTED_POWER) * (rates * (1 - rates)) ** 0.5
    return math.ceil((np.maximum((spread / (max_error - rates)) ** 2, fewest) / shares).min())


def conformal_bound(values: np.ndarray, share: float) -> float:
    """Return a bound that a new value stays at or below with a chance of at least `share`; infinite if too few."""
    rank = math.ceil(round((len(values) + 1) * share, 9))
    return float(np.partition(values, rank - 1)[rank - 1]) if 0 < rank <= len(values) else math.inf


def best_f1_threshold(probabilities: np.ndarray, truths: np.ndarray) -> float:
    """Return the probability from which to say yes. On honest probabilities it is half the best F1 that there is.

    That F1 is estimated from the labels and the probabilities evenly, since a rare choice has few labels.
    """
    hits = ((probabilities + truths) / 2)[np.argsort(-probabilities)].cumsum()
    best = (2 * hits / (np.arange(1, len(hits) + 1) + hits[-1])).max()
    return max(float(best) / 2, _LOWEST_THRESHOLD)


def _candidates(answers: Answers) -> np.ndarray:
    """Return thresholds from high to low, about evenly spaced in the share that they accept. The last accepts all."""
    highest = answers.probability.max(0)
    familiar = highest[highest >= 0]
    steps = np.quantile(familiar, np.linspace(0, 1, _STEPS + 1)) if len(familiar) else np.empty(0)
    return np.unique([0.0, *steps])[::-1]
