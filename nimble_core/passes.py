"""A backend for any model that can compute a piece of the token tree: cuts a call into passes, around the cache."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nimble_core.backend import Between, Reading
from nimble_core.cache import PrefixCache
from nimble_core.errors import ModelError
from nimble_core.tree import Node, Readout, State, Tokens

_SMALLEST_PASS = 16


@dataclass(frozen=True, slots=True)
class Pass:
    """Nodes to compute, depth first. Every ancestor outside them has state, and each such parent is resumable."""

    nodes: list[Node]
    reads: list[tuple[Node, Tokens]]  # the candidates to score after a node's last token
    saves: list[Node]  # the nodes whose state is wanted


class Runner(Protocol):
    pass_tokens: int  # the most that one pass should hold

    def run(self, work: Pass) -> tuple[list[list[float]], Sequence[State]]:
        """Return logits for `work.reads` and states for `work.saves`, changing no node and no state.

        Raises MemoryError where a smaller pass might fit.
        """


class TreeBackend:
    def __init__(self, runner: Runner, name: str, dtype: str, cache_bytes: int) -> None:
        self.runner, self.name, self.dtype = runner, name, dtype
        self.cache = PrefixCache(cache_bytes)
        self._lock = threading.RLock()

    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        with self._lock:
            store = self.cache if cache else PrefixCache(0)
            used = store.grow(readouts)
            try:
                return self._read(readouts, used, store.budget > 0, between)
            finally:
                store.settle(used)

    def clear_cache(self) -> None:
        with self._lock:
            self.cache.clear()

    def _read(
        self, readouts: Sequence[Readout], used: list[Node], keep: bool, between: Between | None
    ) -> list[Reading]:
        """Compute what `used` lacks. Nodes cut to fit a pass are added to `used`."""
        todo = _uncomputed(used)
        counts = _token_counts(used, set(todo))
        logits: dict[int, list[float]] = {}
        limit = self.runner.pass_tokens
        todo = _shorten(todo, used, limit)
        waiting = Counter(node.parent for node in todo)  # children yet to be computed
        held: list[Node] = []  # nodes with state that serves this call alone
        done, left = 0, sum(len(node.tokens) for node in todo)
        while done < len(todo):
            nodes = _fill(todo, done, limit)
            inside = Counter(node.parent for node in nodes)
            later = {above for node in nodes if waiting[node] > inside[node] for above in (node, *node.ancestors())}
            saves = [node for node in nodes if node in later or (keep and node.reusable)]
            asked = [(node, index) for node in nodes for index in node.reads]
            try:
                rows, states = self.runner.run(Pass(nodes, [(n, readouts[i].candidates) for n, i in asked], saves))
            except MemoryError:
                limit = sum(len(node.tokens) for node in nodes) // 2
                if limit < _SMALLEST_PASS:
                    raise ModelError(
                        "There is not enough memory to score this input. Shorten it, or lower cache_bytes."
                    ) from None
                todo, done = _shorten(todo[done:], used, limit), 0
                waiting = Counter(node.parent for node in todo)
                continue
            logits.update(zip((index for _, index in asked), rows, strict=True))
            for node, state in zip(saves, states, strict=True):
                node.state = state
            waiting.subtract(inside)
            done += len(nodes)
            held += [node for node in saves if not (keep and node.reusable)]
            held = _release(held, set(todo[done].ancestors()) if done < len(todo) else set())
            left -= sum(len(node.tokens) for node in nodes)
            if between and left:
                between(left)
        return [Reading(logits[index], *counts[index]) for index in range(len(readouts))]


def _uncomputed(used: list[Node]) -> list[Node]:
    """Return the nodes that the cache cannot supply, with all that lies below them."""
    todo: set[Node | None] = set()
    for node in reversed(used):
        if node.state is None or node.reads or node in todo:
            todo.add(node)
            if node.parent is not None and node.parent.state is not None and not node.parent.state.resumable:
                todo.add(node.parent)
    for node in used:
        if node.parent in todo:
            todo.add(node)
    return [node for node in used if node in todo]


def _token_counts(used: list[Node], todo: set[Node]) -> dict[int, tuple[int, int]]:
    """Share the computed and the cached tokens out among the readouts."""
    counts = {}
    computed = cached = 0
    for node in used:
        if node in todo:
            computed += len(node.tokens)
        else:
            cached += len(node.tokens)
        for index in node.reads:
            counts[index], computed, cached = (computed, cached), 0, 0
    return counts


def _shorten(todo: list[Node], used: list[Node], limit: int) -> list[Node]:
    """Cut each node longer than `limit` into even pieces, in the tree and in `used`. Return `todo` with the pieces."""
    above: dict[Node, list[Node]] = {}
    try:
        for node in todo:
            for left in range(-(-len(node.tokens) // limit), 1, -1):
                above.setdefault(node, []).append(node.split(len(node.tokens) // left))
    finally:
        used[:] = [piece for node in used for piece in (*above.get(node, ()), node)]
    return [piece for node in todo for piece in (*above.get(node, ()), node)]


def _fill(todo: list[Node], start: int, limit: int) -> list[Node]:
    stop = start
    while stop < len(todo) and len(todo[stop].tokens) <= limit:
        limit -= len(todo[stop].tokens)
        stop += 1
    return todo[start:stop]


def _release(held: list[Node], needed: set[Node]) -> list[Node]:
    """Free the state of finished branches. Depth first, only the ancestors of the next node can be needed again."""
    for node in held:
        if node not in needed:
            node.state = None
    return [node for node in held if node in needed]
