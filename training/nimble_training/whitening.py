"""Lets the rows of learned codes train in whitened coordinates.

Final hidden states are nearly all one shared direction. Adam's steps on a row would mostly move that choice's logit for
every text alike, and leave it to crawl along the small directions in which texts differ.
"""

from torch import Tensor, linalg

SAMPLE = 256  # hidden states to learn it from

_DIRECTIONS = 64  # the strongest, which are damped to about the strength of the next


class Whitening:
    """A symmetric linear map, scaled so that the entries of a mapped hidden state are about 1 in any model."""

    def __init__(self, hidden: Tensor) -> None:
        _, strengths, self.directions = linalg.svd(hidden, full_matrices=False)  # [n], [n, D]
        level = strengths[min(_DIRECTIONS, len(strengths) // 4)].clamp(min=1e-3 * strengths[0])
        self.damping = level / strengths.hypot(level) - 1
        self.scale = 1.0
        self.scale /= float(self(hidden).abs().mean())

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows + (rows @ self.directions.T * self.damping) @ self.directions) * self.scale
