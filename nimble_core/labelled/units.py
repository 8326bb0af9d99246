"""Units: rows tied by a text, a group or a family. A unit is never split, and counts as one draw."""

import random
from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nimble_core.labelled.examples import Example, text_digest


def unit_numbers(examples: Sequence[Example]) -> np.ndarray:
    """Return the number of each row's unit, from 0."""
    first: dict[tuple[str, int | str], int] = {}
    links = [
        (row, first.setdefault((kind, key), row))
        for row, one in enumerate(examples)
        for kind, key in (("text", text_digest(one.text)), ("group", one.group), ("family", one.family))
        if key is not None
    ]
    graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), shape=(len(examples),) * 2)
    return connected_components(graph, directed=False)[1]


def units(examples: Sequence[Example]) -> list[list[Example]]:
    found: dict[int, list[Example]] = {}
    for number, example in zip(unit_numbers(examples).tolist(), examples, strict=True):
        found.setdefault(number, []).append(example)
    return list(found.values())


def split_off(
    examples: Sequence[Example], sizes: Sequence[int], seed: int, allowed: Callable[[Example], bool] = lambda _: True
) -> list[list[Example]]:
    """Draw whole units at random for a part of about each size. Return the rest, which is at least half, then those."""
    drawn = units(examples)
    random.Random(seed).shuffle(drawn)
    rest: list[Example] = []
    parts: list[list[Example]] = [[] for _ in sizes]
    room = len(examples) // 2
    for unit in drawn:
        part = next((part for part, size in zip(parts, sizes, strict=True) if len(part) < size), None)
        if part is None or len(unit) > room or not all(map(allowed, unit)):
            rest += unit
        else:
            part += unit
            room -= len(unit)
    return [rest, *parts]
