"""Labelled rows, checked against their questions."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nimble_core.errors import InputError, NimbleError
from nimble_core.questions import Question, Value
from nimble_core.tables.names import fold

_MOST_FAULTS = 1000


class Label(NamedTuple):
    choice: int  # its place among the question's choices
    soft: tuple[float, ...] | None = None  # a share for each choice, summing to 1

    def shares(self, choices: int) -> np.ndarray:
        return np.array(self.soft) if self.soft else np.eye(1, choices, self.choice)[0]

    def moved(self, old: Question, new: Question) -> "Label":
        """Return the same label for a question with other choices beside the right one, or in another order."""
        places = {choice.key: place for place, choice in enumerate(old.choices)}
        order = [places.get(choice.key, -1) for choice in new.choices]
        shares = [self.soft[place] * (place >= 0) for place in order] if self.soft else []
        total = sum(shares)
        return Label(order.index(self.choice), tuple(share / total for share in shares) if total else None)


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    questions: tuple[Question, ...]
    labels: Mapping[str, Label]  # only the fields that are labelled; for a multi field, its parts
    where: str = ""  # its file and row, for messages
    weight: float = 1.0
    group: str | None = None  # rows of one group, such as a minimal pair, are not independent
    family: str | None = None  # groups written from one source
    columns: Mapping[str, Any] = field(default_factory=dict)  # the row's other cells


@dataclass(frozen=True, slots=True)
class Dataset:
    examples: list[Example]
    files: list[Path]
    unlabelled: int = 0  # rows left out for having no label
    inferred: tuple[Question, ...] = ()  # the schema that was made from the labels, if one was
    ignored_columns: tuple[str, ...] = ()  # those that inference did not take for labels


def part_label(example: Example, part: Question) -> Label | None:
    """Return the label of a part (parts.py). A dependent field's counts under each parent's answer that it may have."""
    if part.given is None or (label := example.labels.get(part.field)) is None:
        return example.labels.get(part.name)
    by_name = {question.name: question for question in example.questions}
    child = by_name[part.field]
    if (above := example.labels.get(str(child.parent))) and by_name[str(child.parent)].choices[
        above.choice
    ] != part.given[1]:
        return None
    return label.moved(child, part) if child.choices[label.choice] in part.choices else None


def chosen_tags(example: Example, parts: Sequence[Question]) -> list[Value] | None:
    """Return the right answer to a multi field, if each of its parts is labelled."""
    labels = [example.labels.get(part.name) for part in parts]
    if None in labels:
        return None
    return [part.tag.value for part, label in zip(parts, labels, strict=True) if part.tag and label and label.choice]


def text_digest(text: str) -> int:
    """Return 64 bits that are equal for texts that differ only in letter case and spacing."""
    return int.from_bytes(hashlib.blake2b(fold(text).encode(), digest_size=8).digest(), "little")


def where(example: Example) -> str:
    return example.where


def check_rows[Row, Done](rows: Iterable[Row], check: Callable[[Row], Done], where: Callable[[Row], str]) -> list[Done]:
    """Apply `check` to each row. If any is bad, explain the first and point to the others."""
    done, places, cause = [], [], ""
    for row in rows:
        try:
            done.append(check(row))
        except NimbleError as error:
            places.append(where(row))
            cause = cause or str(error)
            if len(places) > _MOST_FAULTS:
                break
    if not places:
        return done
    first, *others = places
    file = first.rpartition("row ")[0]
    count = f"{_MOST_FAULTS} or more" if len(others) == _MOST_FAULTS else len(others)
    listed = ", ".join(place.removeprefix(file) for place in others[:5]) + ", ..." * (len(others) > 5)
    raise InputError(f"{first}: {cause}" + (f" Other rows with a fault: {count} ({listed})." if others else ""))
