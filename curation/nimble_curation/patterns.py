"""A source's sentence patterns: filling them in, and reading a sentence back."""

import re
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import NamedTuple

from nimble_core.errors import InputError, did_you_mean
from nimble_curation.sources import Numbers, Source, Values
from nimble_curation.value_lists import VALUE_LISTS

VALUE = "value"

_MOST_VALUES = 10_000


class Reading(NamedTuple):
    fact: str | None  # None for filler
    side: str
    slots: dict[str, str]


class Patterns:
    """Checked once, so that a fault in a source is reported before anything is written."""

    def __init__(self, source: Source) -> None:
        self.file = file = source.file
        if not file.facts or not all(fact.left and fact.right and fact.values for fact in file.facts.values()):
            raise InputError("it needs facts, each with values and left and right patterns. Add them, or a --writer.")
        self.slots = {name: _listed(values, f"slot {name!r}", 1) for name, values in file.slots.items()}
        self.values = {name: _listed(fact.values or [], f"fact {name!r}", 2) for name, fact in file.facts.items()}
        self._readers = [(None, "", self._reader(pattern, self.slots)) for pattern in file.filler] + [
            (name, side, self._reader(pattern, self.slots | {VALUE: self.values[name]}, needs=VALUE))
            for name, fact in file.facts.items()
            for side in ("left", "right")
            for pattern in getattr(fact, side)
        ]

    def holds(self, fact: str, left: int, right: int) -> bool:
        """Tell whether the values at these places in the fact's list support it."""
        relation = self.file.facts[fact].relation
        return right == left if relation == "same" else right <= left if relation == "at_most" else right >= left

    def read(self, sentence: str) -> list[Reading]:
        """Return each different thing that the sentence could say."""
        found: list[Reading] = []
        for fact, side, reader in self._readers:
            if (match := reader.fullmatch(sentence)) and Reading(fact, side, match.groupdict()) not in found:
                found.append(Reading(fact, side, match.groupdict()))
        return found

    @staticmethod
    def _reader(pattern: str, slots: Mapping[str, Sequence[str]], needs: str | None = None) -> re.Pattern[str]:
        try:
            parts = list(Formatter().parse(pattern))
        except ValueError as error:
            raise InputError(f"the pattern {pattern!r} is malformed: {error}.") from None
        expression, seen = "", set()
        for text, slot, style, conversion in parts:
            expression += re.escape(text)
            if slot is None:
                continue
            if slot not in slots or not slot.isidentifier() or style or conversion:
                raise InputError(f"the pattern {pattern!r} has an unknown slot {slot!r}.{did_you_mean(slot, slots)}")
            expression += f"(?P={slot})" if slot in seen else f"(?P<{slot}>{'|'.join(map(re.escape, slots[slot]))})"
            seen.add(slot)
        if needs and needs not in seen:
            raise InputError(f"the pattern {pattern!r} has no {{{needs}}}.")
        return re.compile(expression)


def _listed(values: Values, owner: str, fewest: int) -> list[str]:
    if isinstance(values, str):
        if values not in VALUE_LISTS:
            raise InputError(f"{owner} names the list {values!r}. The built-in ones are {', '.join(VALUE_LISTS)}.")
        return VALUE_LISTS[values]
    listed = range(values.start, values.stop + 1, values.step) if isinstance(values, Numbers) else values
    if not fewest <= len(listed[: _MOST_VALUES + 1]) <= _MOST_VALUES or len(set(listed)) < len(listed):
        raise InputError(f"{owner} needs {fewest} to {_MOST_VALUES} values, all different.")
    return list(map(str, listed))
