"""Runs a pass of the token tree on MLX: each shared stretch once, then its branches as one batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self, cast

import mlx.core as mx
import numpy as np

from nimble_backends.candidates import read_candidates
from nimble_backends.mlx.model import Forward, TextModel
from nimble_core.passes import Pass
from nimble_core.tree import Node

# Each branch of a batch has its own copy of one layer's prefix, and its own recurrent state.
_MOST_BRANCHES = 16
_MOST_KEYS = 65_536
_MOST_IDLE_BYTES = 2**30

Branch = list[Node]  # nodes that follow one another with no fork, and so are one row of a batch


@dataclass(frozen=True, slots=True)
class MlxState:
    memory: mx.array  # [L, 2, Hkv, tokens, d]
    recurrent: tuple[mx.array, ...] = ()  # convolution inputs and delta-rule states by layer, at the node's end
    resumable: bool = True

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.memory, *self.recurrent))

    def split(self, at: int) -> tuple[Self, Self]:
        upper, lower = (mx.contiguous(part) for part in mx.split(self.memory, [at], 3))
        mx.eval(upper, lower)
        cut = type(self)(upper, (), resumable=self.resumable and not self.recurrent)
        return cut, type(self)(lower, self.recurrent, self.resumable)


class MlxRunner:
    pass_tokens = 2048

    def __init__(self, model: TextModel) -> None:
        self.model = model

    def run(self, work: Pass) -> tuple[list[list[float]], list[MlxState]]:
        try:
            ends, states = self._compute(work)

            def logits_of(tokens: np.ndarray) -> np.ndarray:
                return np.array(self.model.logits(mx.stack([ends[node] for node, _ in work.reads]), mx.array(tokens)))

            logits = read_candidates([candidates for _, candidates in work.reads], logits_of)
            mx.eval([(state.memory, state.recurrent) for state in states])
        except RuntimeError as error:
            if "malloc" in str(error) or "Insufficient Memory" in str(error):
                raise MemoryError from None
            raise
        finally:
            if mx.get_cache_memory() > _MOST_IDLE_BYTES:  # MLX keeps freed buffers of every size that it has met
                mx.clear_cache()
        return logits, states

    def _compute(self, work: Pass) -> tuple[dict[Node, mx.array], list[MlxState]]:
        """Return the last hidden state of each node that is read, and the states to save."""
        below: dict[Node | None, list[Node]] = {}
        for node in work.nodes:
            below.setdefault(node.parent, []).append(node)
        saves, reads, inside = set(work.saves), {node for node, _ in work.reads}, set(work.nodes)

        def batches(parent: Node | None) -> Iterator[list[Branch]]:
            branches = [[node] for node in below.get(parent, ())]
            for branch in branches:
                # Recurrent state is known only at the end of a row.
                while len(below.get(branch[-1], ())) == 1 and not (self.model.hybrid and branch[-1] in saves):
                    branch += below[branch[-1]]
            return _batches(branches)

        ends: dict[Node, mx.array] = {}
        saved: dict[Node, MlxState] = {}
        # Depth first, so that only the states on the way to the current batch are held.
        stack: list[tuple[list[Branch], dict[Node, MlxState]]] = [
            (batch, {}) for parent in below if parent not in inside for batch in batches(parent)
        ]
        while stack:
            batch, known = stack.pop()
            past = [known.get(node) or cast(MlxState, node.state) for node in batch[0][0].ancestors()][::-1]
            rows = [list(chain.from_iterable(node.tokens for node in branch)) for branch in batch]
            tokens = mx.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
            recurrent = past[-1].recurrent if past else ()
            forward = self.model(tokens, list(map(len, rows)), [state.memory for state in past], recurrent)
            wanted: list[object] = []
            for row, branch in enumerate(batch):
                made = {}
                for node in branch:
                    start = node.depth - branch[0].depth
                    if node in reads:
                        ends[node] = forward.hidden[row, start + len(node.tokens) - 1]
                        wanted.append(ends[node])
                    if node in saves or branch[-1] in below:
                        made[node] = _state(forward, row, slice(start, start + len(node.tokens)), node is branch[-1])
                saved |= {node: state for node, state in made.items() if node in saves}
                wanted += [(state.memory, state.recurrent) for state in made.values()]
                stack += [(later, known | made) for later in batches(branch[-1])]
            del forward  # what is not wanted is then never computed, or freed layer by layer
            mx.async_eval(wanted)
        return ends, [saved[node] for node in work.saves]


def _batches(branches: list[Branch]) -> Iterator[list[Branch]]:
    """Group siblings of like length, longest first in each group."""
    sized = sorted(((sum(len(node.tokens) for node in one), one) for one in branches), key=lambda pair: -pair[0])
    while sized:
        longest, first = sized[0]
        room = min(_MOST_BRANCHES, max(1, _MOST_KEYS // (first[0].depth + longest)))
        batch = [branch for size, branch in sized[:room] if size * 3 >= longest * 2 - 8]
        del sized[: len(batch)]
        yield batch


def _state(forward: Forward, row: int, tokens: slice, at_end: bool) -> MlxState:
    memory = mx.stack([layer[row, :, :, tokens] for layer in forward.memory])
    kinds = (forward.rows, forward.states) if forward.rows and at_end else ()
    return MlxState(memory, tuple(mx.stack([layer[row] for layer in layers]) for layers in kinds))
