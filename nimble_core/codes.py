"""Answer codes: the token sequences that stand for a field's choices, as a trie."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, product
from string import ascii_uppercase

from nimble_core.tree import Tokens


@dataclass(frozen=True, slots=True)
class Fork:
    """A place where codes part ways. Each is one readout."""

    path: Tokens
    candidates: Tokens
    members: tuple[tuple[int, ...], ...]  # for each candidate, the choices whose codes go on with it


class SameCodeError(Exception):
    """The two choices whose indices are its arguments cannot be told apart by their tokens."""


def find_forks(codes: Sequence[Tokens]) -> tuple[Fork, ...]:
    """Return the forks of the trie of `codes`, parents first. No code may begin another."""
    forks = []
    stack = [(0, tuple(range(len(codes))))]
    while stack:
        depth, choices = stack.pop()
        if len(choices) == 1:
            continue
        groups: dict[int, list[int]] = {}
        for choice in choices:
            if len(codes[choice]) == depth:
                raise SameCodeError(choice, next(other for other in choices if other != choice))
            groups.setdefault(codes[choice][depth], []).append(choice)
        members = tuple(map(tuple, groups.values()))
        if len(groups) > 1:
            forks.append(Fork(codes[choices[0]][:depth], tuple(groups), members))
        stack.extend((depth + 1, group) for group in reversed(members))
    return tuple(sorted(forks, key=lambda fork: fork.path))  # not by the choices' order, which would show in rounding


def choice_logits(forks: Sequence[Fork], rows: Sequence[list[float]], choices: int) -> list[float]:
    """Return each choice's raw logit if there is one fork, and else its log-probability summed along its path."""
    if len(forks) == 1:
        return rows[0]
    totals = [0.0] * choices
    for fork, row in zip(forks, rows, strict=True):
        for members, step in zip(fork.members, log_softmax(row), strict=True):
            for choice in members:
                totals[choice] += step
    return totals


def log_softmax(logits: Sequence[float]) -> list[float]:
    top = max(logits)
    total = math.log(math.fsum(math.exp(logit - top) for logit in logits))
    return [logit - top - total for logit in logits]


def letter_codes(runs: Iterable[str], token_of: Callable[[str], int | None]) -> Iterator[str]:
    """Yield distinct codes without end: the `runs` that add one token of their own, then longer sequences."""
    tokens: set[int | None] = {None}
    used = set()
    for run in runs:
        if (token := token_of(run)) not in tokens:
            tokens.add(token)
            used.add(run)
            yield run
    spelled = chain.from_iterable(product(ascii_uppercase, repeat=length) for length in count(1))
    yield from (code for code in map("".join, spelled) if code not in used)
