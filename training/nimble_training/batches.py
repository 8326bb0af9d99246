"""Which rows go into which step, and with which choices."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count

from nimble_core.labelled import Example, Label
from nimble_core.labelled.examples import part_label
from nimble_core.parts import parts_of
from nimble_core.questions import NONE_KEY, Choice, Question

# How many choices an encoder meets besides the right ones. Vectors serve a whole batch; a pair serves one row.
_SHARED_OTHERS, _OWN_OTHERS = 16, 3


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


def varied(batch: list[Example], layout: str, rng: random.Random) -> list[Example]:
    if layout == "vectors":
        return sample_choices(batch, _SHARED_OTHERS, rng)
    if layout == "cross":
        return [one for row in batch for one in sample_choices([row], _OWN_OTHERS, rng)]
    # A schema-first opening is shared, and is always asked in one order.
    return batch if layout == "schema-first" else [shuffle_choices(row, rng) for row in batch]


def sample_choices(rows: Sequence[Example], others: int, rng: random.Random) -> list[Example]:
    """Ask each labelled part among the choices that are right for some row, a few `others`, and none of these.

    The loss then also asks it without the row's own right choice (`none_as_runner_up`).
    """
    by_schema: dict[int, list[Example]] = {}
    for row in rows:
        by_schema.setdefault(id(row.questions), []).append(row)
    sampled = []
    for own in by_schema.values():
        questions, labels = [], [dict[str, Label]() for _ in own]
        for part in chain(*parts_of(own[0].questions).values()):
            given = {place: label for place, row in enumerate(own) if (label := part_label(row, part))}
            if given:
                questions.append(_subset(part, given.values(), others, rng) if part.kind == "enum" else part)
                for place, label in given.items():
                    labels[place][part.name] = label.moved(part, questions[-1])
        asked = tuple(questions)
        sampled += [replace(row, questions=asked, labels=one) for row, one in zip(own, labels, strict=True)]
    return sampled


def _subset(part: Question, labels: Iterable[Label], others: int, rng: random.Random) -> Question:
    right = {place for label in labels for place in (label.choice, *(p for p, s in enumerate(label.soft or ()) if s))}
    wrong = [place for place in range(len(part.choices)) if place not in right]
    kept = [part.choices[place] for place in sorted(right.union(rng.sample(wrong, min(others, len(wrong)))))]
    none = part.none or Choice(f" {NONE_KEY}", None, NONE_KEY)
    return replace(part, choices=(*(choice for choice in kept if choice.value is not None), none))


def shuffle_choices(example: Example, rng: random.Random) -> Example:
    """List each question's choices in a new order, so that no place is favoured. Levels keep theirs."""
    questions, labels = [], dict(example.labels)
    for question in example.questions:
        choices = list(question.choices)
        if question.kind in ("enum", "boolean"):
            rng.shuffle(choices)
        questions.append(replace(question, choices=tuple(choices), shuffled=question.kind == "enum"))
        if label := labels.get(question.name):
            labels[question.name] = label.moved(question, questions[-1])
    return replace(example, questions=tuple(questions), labels=labels)
