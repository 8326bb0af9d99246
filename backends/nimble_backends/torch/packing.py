"""A pass of the token tree as flat index arrays. Nothing else in the backend walks the tree."""

from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nimble_core.passes import Pass
from nimble_core.tree import Node

CHUNK = 64  # tokens that the delta rule takes in one set of matrix products


class Packed(NamedTuple):
    """New tokens lie depth first, so those below any token are a range. Keys are the past tokens, then the new."""

    tokens: Tensor  # [T]
    depths: Tensor  # [K] each key's position in its own prompts
    spans: Tensor  # [2, K] the range of new tokens that see each key
    reads: Tensor  # [R] the new tokens whose output is wanted
    # For recurrent layers. Convolution rows are the entries' W inputs each, then the new tokens' inputs.
    # State slots are the entries' states, then the state after each chunk.
    history: Tensor  # [T, W] the rows that come before each token, oldest first
    chunks: Tensor  # [N, 4] first token, length, slot to start from, whether the final state is needed later
    saved_rows: Tensor  # [S, W] the last rows of each saved node
    saved_slots: Tensor  # [S]


@dataclass(frozen=True, slots=True)
class Packing:
    packed: Packed
    starts: dict[Node, int]  # where each new node begins among the new tokens
    past: list[Node]  # the nodes behind the past keys, in order
    entries: list[Node]  # the parents outside the pass, from which recurrent layers go on; may hold the root


def pack(work: Pass, history: int) -> Packing:
    """Lay out a pass for a model whose convolutions look back `history` tokens; 0 if it has no recurrent layers."""
    nodes = work.nodes
    starts = dict(zip(nodes, accumulate((len(node.tokens) for node in nodes), initial=0), strict=False))
    stops = {node: starts[node] + len(node.tokens) for node in nodes}  # one past the last token below each node
    for node in reversed(nodes):
        if node.parent in stops:
            stops[node.parent] = max(stops[node.parent], stops[node])
    past: dict[Node, tuple[int, int]] = {}
    tops = [node for node in nodes if node.parent not in starts]
    for top in tops:
        for above in reversed(list(top.ancestors())):
            past[above] = (past[above][0] if above in past else starts[top], stops[top])

    keys = [*past, *nodes]
    sizes = [len(node.tokens) for node in keys]
    tokens = np.fromiter(chain.from_iterable(node.tokens for node in nodes), np.int64)
    depths = np.concatenate([np.arange(node.depth, node.depth + len(node.tokens)) for node in keys])
    spans = np.repeat(np.array([*past.values(), *((0, stops[node]) for node in nodes)]).T, sizes, axis=1)
    spans[0, -len(tokens) :] = np.arange(len(tokens))
    # A pass in the middle of a long text has no readout; one stand-in keeps every shape non-empty.
    reads = [starts[node] + len(node.tokens) - 1 for node, _ in work.reads] or [0]

    entries = list(dict.fromkeys(top.parent for top in tops if top.parent is not None)) if history else []
    before, last_rows = _convolution_rows(starts, entries, history)
    chunks, slots = _chunks(work, starts, stops, entries) if history else ([], {})
    saves = work.saves if history else []
    arrays = (
        tokens,
        depths,
        spans,
        reads,
        before,
        np.reshape(chunks, (-1, 4)),
        np.reshape([last_rows[node] for node in saves], (len(saves), history)),
        [slots[node] for node in saves],
    )
    packed = Packed(*(torch.from_numpy(np.ascontiguousarray(array, np.int64)) for array in arrays))
    return Packing(packed, starts, list(past), entries)


def _convolution_rows(
    starts: dict[Node, int], entries: list[Node], width: int
) -> tuple[np.ndarray, dict[Node | None, np.ndarray]]:
    """Return each token's history, and each node's last rows."""
    if not width:
        return np.empty((0, 0)), {}
    last: dict[Node | None, np.ndarray] = {
        node: np.arange(i * width, (i + 1) * width) for i, node in enumerate(entries)
    }
    before = []
    for node, start in starts.items():
        own = np.arange(len(node.tokens))
        rows = np.concatenate([last[node.parent], own + start + len(entries) * width])
        before.append(rows[own[:, None] + np.arange(width)])
        last[node] = rows[-width:]
    return np.concatenate(before), last


def _chunks(
    work: Pass, starts: dict[Node, int], stops: dict[Node, int], entries: list[Node]
) -> tuple[list[list[int]], dict[Node | None, int]]:
    """Cut the new tokens into chunks that each start from one state. Return them, and the slots of nodes' ends.

    Within a chunk, tokens are linked by the same ancestor mask as in attention. So small branches share a chunk and
    need no state of their own. Only where a later chunk or the cache needs a node's state does a chunk end with it.
    """
    saved = {above for node in work.saves for above in (node, *node.ancestors())}
    slots: dict[Node | None, int] = {node: slot for slot, node in enumerate(entries)}
    chunks: list[list[int]] = []
    twigs = False  # whether the last chunk holds whole branches, and so can take their siblings
    covered = 0
    for node in work.nodes:
        start, size = starts[node], stops[node] - starts[node]
        if start < covered:
            continue
        source = slots[node.parent]
        if size <= CHUNK and node not in saved:
            if twigs and chunks[-1][2] == source and chunks[-1][1] + size <= CHUNK:
                chunks[-1][1] += size
            else:
                chunks.append([start, size, source, 0])
            twigs, covered = True, stops[node]
            continue
        twigs, covered = False, start + len(node.tokens)
        for first in range(start, covered, CHUNK):
            chunks.append([first, min(CHUNK, covered - first), source, 0])
            source = len(entries) + len(chunks) - 1
        slots[node] = source
    later = {source for index, (_, _, source, _) in enumerate(chunks) if source != len(entries) + index - 1}
    for slot in later.union(slots[node] for node in work.saves):
        if slot >= len(entries):
            chunks[slot - len(entries)][3] = 1
    return chunks, slots
