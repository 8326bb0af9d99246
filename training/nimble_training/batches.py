"""Which rows go into which step."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from nimble_core.labelled import Example


def steps_per_epoch(examples: Sequence[Example], size: int, seed: int) -> int:
    return len(_epoch(examples, size, random.Random(f"{seed} 0")))


def batches(examples: Sequence[Example], size: int, seed: int) -> Iterator[list[Example]]:
    """Yield batches without end. They depend on the seed alone, so a resumed run meets the same ones."""
    for epoch in count():
        yield from _epoch(examples, size, random.Random(f"{seed} {epoch}"))


def _epoch(examples: Sequence[Example], size: int, rng: random.Random) -> list[list[Example]]:
    """Shuffle the rows, keeping each group in one batch. A group larger than a batch is a category, not a pair."""
    groups: dict[str | int, list[Example]] = {}
    for row, example in enumerate(examples):
        groups.setdefault(example.group or row, []).append(example)
    small = max(size, 8)
    drawn = [piece for group in groups.values() for piece in ([group] if len(group) <= small else zip(group))]
    rng.shuffle(drawn)
    epoch: list[list[Example]] = [[]]
    for group in drawn:
        if epoch[-1] and len(epoch[-1]) + len(group) > size:
            epoch.append([])
        epoch[-1] += group
    return epoch


def shuffle_choices(example: Example, rng: random.Random) -> Example:
    """List each question's choices in a new order, so that no place is favoured. Levels keep theirs."""
    questions, labels = [], dict(example.labels)
    for question in example.questions:
        choices = list(question.choices)
        if question.kind in ("enum", "boolean"):
            rng.shuffle(choices)
        questions.append(replace(question, choices=tuple(choices), shuffled=True))
        if label := labels.get(question.name):
            labels[question.name] = label.moved(question, questions[-1])
    return replace(example, questions=tuple(questions), labels=labels)
