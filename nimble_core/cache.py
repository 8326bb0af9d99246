"""The prefix cache: the part of the token tree that outlives a call."""

from collections import OrderedDict
from collections.abc import Sequence

from nimble_core.tree import Node, Readout, grow

# Charged for the Python objects of each node and token, so that the budget also bounds very many tiny entries.
_NODE_BYTES = 1024
_TOKEN_BYTES = 40


class PrefixCache:
    """Owns a tree whose nodes all have state between calls, within `budget` bytes."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.root = Node()
        self.nbytes = 0
        # Least recently used first. A parent always follows its children, so the first entry is a leaf.
        self._sizes: OrderedDict[Node, int] = OrderedDict()

    def grow(self, readouts: Sequence[Readout]) -> list[Node]:
        """Add a call's readouts to the tree, and return the nodes that it uses. `settle` must follow."""
        try:
            return grow(self.root, readouts)
        except BaseException:
            self.clear()  # half-added paths cannot be told from cached ones
            raise

    def settle(self, used: list[Node]) -> None:
        """End a call, finished or failed, that used these nodes (depth first): keep what fits and drop the rest."""
        room = self.budget
        kept = {self.root}
        for node in used:
            node.reads.clear()
            if node.reusable and node.state is not None and node.parent in kept and _size(node) <= room:
                kept.add(node)
                room -= _size(node)
        for node in reversed(used):
            if node in kept:
                self._charge(node)
                self._sizes.move_to_end(node)
            else:
                self._drop(node)
        while self.nbytes > self.budget:
            self._drop(next(iter(self._sizes)))

    def clear(self) -> None:
        """Drop every entry."""
        for node in list(self.root.children.values()):
            self._drop(node)

    def _charge(self, node: Node) -> None:
        if node not in self._sizes:  # it may have been cut from the top of a cached child, which is smaller now
            for child in node.children.values():
                self._charge(child)
        self.nbytes += _size(node) - self._sizes.get(node, 0)
        self._sizes[node] = _size(node)

    def _drop(self, top: Node) -> None:
        assert top.parent is not None
        del top.parent.children[top.tokens[0]]
        stack = [top]
        while stack:
            node = stack.pop()
            stack.extend(node.children.values())
            self.nbytes -= self._sizes.pop(node, 0)
            # Without the cycle of parent and child, memory is freed now and not by the garbage collector.
            node.children, node.state = {}, None


def _size(node: Node) -> int:
    assert node.state is not None
    return node.state.nbytes + _NODE_BYTES + _TOKEN_BYTES * len(node.tokens)
