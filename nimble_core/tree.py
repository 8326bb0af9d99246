"""The token tree: prompts merged on their common openings, so that each distinct token is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

Tokens = tuple[int, ...]


class Passage(NamedTuple):
    tokens: Tokens
    pooled: int  # how many of its first tokens make its vector; the rest is their context


Statement = tuple[Passage, ...]  # a choice's words for an encoder. Without any, the choice has the logit 0.


@dataclass(frozen=True, slots=True)
class Readout:
    """Asks for the logits of `candidates` after the tokens of `parts`, joined.

    Readouts that hold the same part object walk it once, so a long text costs nothing more for each field.
    """

    parts: tuple[Tokens, ...]
    candidates: Tokens
    reusable: int = 0  # how many leading parts a later call may begin with
    statements: tuple[Statement, ...] = ()  # an encoder scores these against the tokens, in place of candidates

    @property
    def tokens(self) -> Tokens:
        return sum(self.parts, ())

    def __len__(self) -> int:
        return sum(map(len, self.parts))


class State(Protocol):
    """What a model remembers of one node's tokens. It never changes once made."""

    @property
    def nbytes(self) -> int: ...

    @property
    def resumable(self) -> bool:
        """Whether computing can go on from the node's end. Recurrent layers cannot, at a cut made afterwards."""

    def split(self, at: int) -> tuple[Self, Self]:
        """Return the states of the first `at` tokens and of the rest, each with memory of its own."""


@dataclass(eq=False, slots=True)
class Node:
    """A run of tokens with no fork inside. A root has no tokens and no parent."""

    tokens: Tokens = ()
    parent: "Node | None" = None
    depth: int = 0  # tokens before this node
    children: dict[int, "Node"] = field(default_factory=dict)  # by first token
    state: State | None = None
    reads: list[int] = field(default_factory=list)  # the current call's readouts that end here
    reusable: bool = False

    def ancestors(self) -> Iterator["Node"]:
        """Yield the nodes above this one, nearest first, without the root."""
        node = self.parent
        while node is not None and node.parent is not None:
            yield node
            node = node.parent

    def split(self, at: int) -> "Node":
        """Move the first `at` tokens to a new parent, and return it. This node keeps its end."""
        assert self.parent is not None and 0 < at < len(self.tokens)
        upper = Node(self.tokens[:at], self.parent, self.depth, {self.tokens[at]: self}, reusable=self.reusable)
        if self.state is not None:
            upper.state, self.state = self.state.split(at)
        self.parent.children[self.tokens[0]] = upper
        self.tokens, self.parent, self.depth = self.tokens[at:], upper, self.depth + at
        return upper

    def extend(self, tokens: Tokens) -> "Node":
        """Return the node that ends `tokens` further on, adding and splitting nodes as needed."""
        node = self
        while tokens:
            child = node.children.get(tokens[0])
            if child is None:
                child = node.children[tokens[0]] = Node(tokens, node, node.depth + len(node.tokens))
            same = common_length(child.tokens, tokens)
            node = child if same == len(child.tokens) else child.split(same)
            tokens = tokens[same:]
        return node


def common_length(a: Tokens, b: Tokens) -> int:
    """Count the tokens that `a` and `b` begin with alike."""
    size = min(len(a), len(b))
    if a[:size] == b[:size]:
        return size
    return next(i for i in range(size) if a[i] != b[i])


def grow(root: Node, readouts: Sequence[Readout]) -> list[Node]:
    """Add `readouts` below `root`. Return the nodes on their paths, depth first."""
    walked: dict[tuple[Node, int], Node] = {}
    ends = []
    for index, readout in enumerate(readouts):
        node = root
        for number, part in enumerate(readout.parts):
            step = (node, id(part))
            if step not in walked:
                walked[step] = node.extend(part)
            node = walked[step]
            if number < readout.reusable and not node.reusable:
                for above in (node, *node.ancestors()):
                    above.reusable = True
        node.reads.append(index)
        ends.append(node)
    return _depth_first(root, ends)


def _depth_first(root: Node, ends: list[Node]) -> list[Node]:
    below: dict[Node, list[Node]] = {}
    seen = {root}
    for node in ends:
        while node not in seen:
            assert node.parent is not None
            seen.add(node)
            below.setdefault(node.parent, []).append(node)
            node = node.parent
    order, stack = [], [root]
    while stack:
        order.append(stack.pop())
        stack.extend(reversed(below.get(order[-1], ())))
    return order[1:]
