"""Reads only the rows of the output head that a pass asks for."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from nimble_core.tree import Tokens


def read_candidates(candidates: Sequence[Tokens], logits_of: Callable[[np.ndarray], np.ndarray]) -> list[list[float]]:
    """Return each readout's own logits. `logits_of` takes the distinct tokens and gives [readouts, tokens]."""
    if not candidates:
        return []
    sizes = [len(row) for row in candidates]
    distinct, columns = np.unique(np.fromiter(chain.from_iterable(candidates), np.int64), return_inverse=True)
    flat = logits_of(distinct)[np.repeat(np.arange(len(sizes)), sizes), columns].tolist()
    return [flat[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]
