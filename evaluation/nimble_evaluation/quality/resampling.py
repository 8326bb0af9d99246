"""Confidence intervals by drawing whole units again, with replacement."""

from functools import lru_cache
from typing import TypedDict

import numpy as np
from scipy.sparse import coo_array

_DRAWS = 1000
_TAIL = 0.025
# More units than this are dealt at random into this many blocks. Those are still independent, and far quicker to draw.
_MOST_BLOCKS = 2000


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class Resampler:
    def __init__(self, units: np.ndarray) -> None:
        distinct, numbers = np.unique(units, return_inverse=True)
        self.units = units
        self.blocks = np.random.default_rng(0).permutation(len(distinct))[numbers] % _MOST_BLOCKS
        self._weights = _weights(min(len(distinct), _MOST_BLOCKS))

    def totals(self, values: np.ndarray, columns: np.ndarray | None = None, width: int = 1) -> np.ndarray:
        """Add the answers' values up by column: [1 + draws, width]. The first row is for the data as they are."""
        places = (np.zeros_like(self.blocks) if columns is None else columns, self.blocks)
        return (coo_array((values.astype(float), places), (width, len(self._weights))).tocsr() @ self._weights).T

    def mean(self, values: np.ndarray, share: bool = False) -> Estimate | None:
        """Average the values that are not NaN. A `share` lies from 0 to 1."""
        known = ~np.isnan(values)
        if not known.any():
            return None
        found = estimate(ratio(self.totals(np.where(known, values, 0)), self.totals(known))[:, 0])
        if share and found["value"] in (0, 1):  # no draw can differ, so take the exact binomial bound
            doubt = 1 - _TAIL ** (1 / len(np.unique(self.units[known])))
            return Estimate(value=found["value"], low=found["value"] * (1 - doubt), high=max(found["value"], doubt))
        return found


@lru_cache(4)
def _weights(blocks: int) -> np.ndarray:
    """[blocks, 1 + draws]: how often each block is drawn."""
    drawn = np.random.default_rng(0).integers(blocks, size=(_DRAWS, blocks))
    return np.column_stack([np.ones(blocks), *(np.bincount(draw, minlength=blocks) for draw in drawn)])


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)


def estimate(figures: np.ndarray, biased: bool = False) -> Estimate:
    """Return the first figure, with the middle 95% of the others.

    Drawing adds noise, which pushes a `biased` figure such as ECE one way. Its interval is moved back by as much.
    """
    value, draws = float(figures[0]), figures[1:][~np.isnan(figures[1:])]
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
    if biased:
        low, high = (np.array([low, high]) - (np.median(draws) - value)).clip(0, 1)
    return Estimate(value=value, low=min(float(low), value), high=max(float(high), value))
