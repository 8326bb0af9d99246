"""Whether a batch of texts still looks like the calibration data. It needs no labels."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import ks_2samp

from nimble_core.calibration.stored import Calibration
from nimble_core.errors import InputError
from nimble_core.scorer import ParallelScorer

_LEVEL = 0.01  # the chance of a false alarm, over all the tests
_LEAST_DISTANCE = 0.1  # a large batch would show differences too small to matter
_REFERENCE_ROWS = 1000
_KEPT_ROWS = 5000
_DIGITS = 6
_WORDS = "the texts' words"


@dataclass(frozen=True, slots=True)
class Drift:
    rows: int
    changed: list[str]  # what differs from the calibration data
    tests: dict[str, dict[str, float]]  # each one's Kolmogorov-Smirnov `distance` and `p_value`

    @property
    def drifted(self) -> bool:
        return bool(self.changed)


def reference_sample(values: np.ndarray) -> tuple[float, ...]:
    """Return the values to store: all of them, or evenly spaced quantiles."""
    kept = np.quantile(values, np.linspace(0, 1, _REFERENCE_ROWS)) if len(values) > _REFERENCE_ROWS else values
    return tuple(np.sort(kept).round(_DIGITS).tolist())


class DriftMonitor:
    """Keeps an even sample of any number of results. Not safe across threads."""

    def __init__(self, calibration: Calibration) -> None:
        self._fits = {fit.prompt: fit for fit in calibration.fits}
        self._references = {_WORDS: calibration.vocabulary.novelties}
        self._samples: dict[str, list[float]] = {}
        self._counts: Counter[str] = Counter()
        self._random = random.Random(0)

    def add(self, result: Mapping[str, Any]) -> None:
        if "novelty" not in result:
            return
        self._keep(_WORDS, result["novelty"])
        for field in result["fields"].values():
            if fit := self._fits.get(field.get("fit")):
                name = f"the probabilities of {fit.name!r}"
                if self._references.setdefault(name, fit.probabilities) is fit.probabilities:
                    self._keep(name, field["probability"])

    def report(self) -> Drift:
        tests = {}
        for name, sample in self._samples.items():
            if reference := self._references[name]:
                test = ks_2samp(np.round(sample, _DIGITS), reference, method="asymp")
                tests[name] = {"distance": float(test.statistic), "p_value": float(np.nan_to_num(test.pvalue, nan=1))}
        changed = [
            name
            for name, test in tests.items()
            if test["p_value"] < _LEVEL / len(tests) and test["distance"] >= _LEAST_DISTANCE
        ]
        return Drift(self._counts[_WORDS], changed, tests)

    def _keep(self, name: str, value: float) -> None:
        sample = self._samples.setdefault(name, [])
        self._counts[name] += 1
        if len(sample) < _KEPT_ROWS:
            sample.append(value)
        elif (place := self._random.randrange(self._counts[name])) < _KEPT_ROWS:
            sample[place] = value


def check_drift(scorer: ParallelScorer, results: Iterable[Mapping[str, Any]]) -> Drift:
    """Compare a calibrated scorer's results for a batch with those for its calibration data."""
    if scorer.calibration is None:
        raise InputError(f"Model {scorer.model!r} is not calibrated. Run `nimble calibrate` first.")
    monitor = DriftMonitor(scorer.calibration.stored)
    for result in results:
        monitor.add(result)
    return monitor.report()
