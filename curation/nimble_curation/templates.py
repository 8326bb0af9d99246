"""The writer and the checker that need no model."""

import random
import re
from collections.abc import Sequence
from typing import Any

from nimble_core.errors import InputError
from nimble_curation.patterns import VALUE, Patterns
from nimble_curation.rules import State
from nimble_curation.shapes import fingerprint
from nimble_curation.sources import Source
from nimble_curation.steps import BY_CONSTRUCTION, Inputs, Reply

_MOST_FILLER = 2


class Templates:
    """Writes from a source's patterns. To check, it reads the sentences back, knowing nothing of what was meant."""

    name, identity = BY_CONSTRUCTION, "templates"

    def __init__(self, sources: Sequence[Source]) -> None:
        self._patterns = {}
        for source in sources:
            try:
                self._patterns[source.file.id] = Patterns(source)
            except InputError as error:
                raise InputError(f"Source {source.file.id!r}: {error}") from None

    def answer(self, step: str, inputs: Inputs, prompt: str) -> Reply:
        patterns = self._patterns[inputs["source"]["id"]]
        if step == "pair":
            return Reply(_write(patterns, inputs, random.Random(fingerprint(inputs))))
        return Reply({"records": [_judge(patterns, record, inputs["answers"]) for record in inputs["records"]]})


def _write(patterns: Patterns, inputs: Inputs, rng: random.Random) -> dict[str, Any]:
    slots = {name: rng.choice(values) for name, values in patterns.slots.items()}

    def sentences(fact: str, side: str, *places: int) -> list[str]:
        pattern = rng.choice(getattr(patterns.file.facts[fact], side))
        return [pattern.format_map(slots | {VALUE: patterns.values[fact][place]}) for place in places]

    def draw(fact: str) -> tuple[list[str], list[str]]:
        """Return one side's sentence; and the other's, supporting and refuting. Either side may be the one to vary."""
        count = len(patterns.values[fact])
        side, other = rng.sample(["left", "right"], 2)
        while True:
            fixed, options = rng.randrange(count), {}
            for place in rng.sample(range(count), count):
                options[patterns.holds(fact, **{side: fixed, other: place})] = place
            if len(options) == 2:
                return sentences(fact, side, fixed), sentences(fact, other, options[True], options[False])

    filler = rng.sample(patterns.file.filler, rng.randint(0, min(len(patterns.file.filler), _MOST_FILLER)))
    others = [pattern.format_map(slots) for pattern in filler]
    for fact, state in inputs["other_facts"].items():
        fixed, (supporting, refuting) = draw(fact)
        others += fixed + {"supported": [supporting], "refuted": [refuting], "unknown": []}[state]
    rng.shuffle(others)
    first, second = sorted(rng.randint(0, len(others)) for _ in range(2))
    (kept,), (original, edited) = draw(inputs["focus"])
    parts = {"before": others[:first], "between": others[first:second], "after": others[second:]}
    return parts | {"kept": kept, "original": original, "edited": edited}


def _judge(patterns: Patterns, record: list[str], answers: list[str]) -> dict[str, Any]:
    """A record is consistent if each sentence has one reading, and nothing is given two values."""
    given: dict[tuple[str | None, str], set[str]] = {}
    readings = [patterns.read(sentence) for sentence in record]
    for fact, side, slots in (reading for own in readings for reading in own):
        for slot, value in slots.items():
            given.setdefault((fact, side) if fact and slot == VALUE else (None, slot), set()).add(value)

    def state(fact: str) -> State:
        left, right = (given.get((fact, side), set()) for side in ("left", "right"))
        if len(left) != 1 or len(right) != 1:
            return "unknown"
        places = (patterns.values[fact].index(min(side)) for side in (left, right))
        return "supported" if patterns.holds(fact, *places) else "refuted"

    return {
        "facts": {fact: state(fact) for fact in patterns.values},
        "consistent": all(len(own) == 1 for own in (*readings, *given.values())),
        "hints": any(re.search(rf"(?<!\w){re.escape(one)}(?!\w)", " ".join(record), re.I) for one in answers),
    }
