"""From a label as people write it to one of a question's choices."""

import ast
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nimble_core.errors import InputError, did_you_mean
from nimble_core.labelled.examples import Label
from nimble_core.parts import tag_parts
from nimble_core.questions import NONE_KEY, Question
from nimble_core.tables.cells import cell_text
from nimble_core.tables.names import fold

TRUTH_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_TRUTH_MARKS = {"1": True, "y": True, "t": True, "0": False, "n": False, "f": False}
_NONE_WORDS = ("none", NONE_KEY, "oos", "out of scope", "out_of_scope")


def label_text(cell: Any) -> str:
    """Spell a cell as a label; nothing if it is blank. A column with gaps is often saved as floats."""
    if isinstance(cell, float) and (math.isnan(cell) or cell.is_integer()):
        return "" if math.isnan(cell) else str(int(cell))
    return cell_text(cell).strip()


def loose(label: str) -> str:
    """Return the form in which `Billing.` equals `billing`, and `2.0` equals `2`."""
    label = unicodedata.normalize("NFKC", label)
    whole, _, fraction = label.partition(".")
    return whole if whole.lstrip("-").isdecimal() and set(fraction) == {"0"} else fold(label.removesuffix(".") or label)


class LabelReader:
    """Reads one question's labels.

    `as_values` says that they are written as results are, so a score's number is its level's index. In a table whose
    levels are themselves numbers, as 1 to 5 are, a number is the level of that name.
    """

    def __init__(self, question: Question, as_values: bool) -> None:
        self.question = question
        names = [(choice.label, index) for index, choice in enumerate(question.choices)]
        keys = [(choice.key, index) for index, choice in enumerate(question.choices)]
        if question.kind == "boolean":
            values = [choice.value for choice in question.choices]
            names = [(word, values.index(value)) for word, value in (TRUTH_WORDS | _TRUTH_MARKS).items()]
        numbered = question.kind == "score" and any(name.strip().isdecimal() for name, _ in names)
        self._exact = dict(names if numbered and not as_values else names + keys)
        spellings = Counter(map(loose, self._exact))
        self._loose = {loose(name): index for name, index in self._exact.items() if spellings[loose(name)] == 1}
        if none := question.none:
            free = (word for word in _NONE_WORDS if word not in spellings)
            self._loose |= dict.fromkeys(free, question.choices.index(none))

    def labels(self, cell: Any, soft: Any = None) -> dict[str, Label]:
        return {} if (label := self.read(cell, soft)) is None else {self.question.name: label}

    def read(self, cell: Any, soft: Any = None) -> Label | None:
        shares = None if soft is None else self._shares(soft)
        if label_text(cell):
            return Label(self._choice(cell), shares)
        return None if shares is None else Label(shares.index(max(shares)), shares)

    def _choice(self, cell: Any) -> int:
        written = cell if isinstance(cell, str) else label_text(cell)
        index = self._exact.get(written)
        index = self._loose.get(loose(written.strip())) if index is None else index
        if index is None:
            known = [choice.label for choice in self.question.choices]
            nearest = did_you_mean(written, known, cutoff=0)
            if self.question.kind == "enum" and loose(written.strip()) in _NONE_WORDS:
                nearest = " If it means that no choice fits, give the field allow_none."
            raise InputError(f"the label {written[:80]!r} is not a choice of field {self.question.name!r}.{nearest}")
        return index

    def _shares(self, soft: Any) -> tuple[float, ...]:
        """Take shares or counts of votes, by choice or in the choices' order."""
        count, name = len(self.question.choices), self.question.name
        if isinstance(soft, Mapping):
            given = [(self._choice(key), share) for key, share in soft.items() if share is not None]
        elif isinstance(soft, list) and len(soft) == count:
            given = list(enumerate(soft))
        else:
            raise InputError(f"the soft label of field {name!r} must map choices to shares, or list all {count}.")
        shares = [0.0] * count
        for index, share in given:
            shares[index] += amount(share, f"a soft share of field {name!r}")
        if not 0 < (total := sum(shares)) < math.inf:
            raise InputError(f"the soft shares of field {name!r} sum to {total}. Give some choice a share.")
        return tuple(share / total for share in shares)


class TagReader(LabelReader):
    """Reads a multi field's labels: a list, or its members with commas, semicolons or bars between them."""

    def __init__(self, question: Question, as_values: bool) -> None:
        super().__init__(question, as_values)
        self._parts = [part.name for part in tag_parts(question)]

    def labels(self, cell: Any, soft: Any = None) -> dict[str, Label]:
        if soft is not None and not isinstance(soft, Mapping):
            raise InputError(f"the soft label of field {self.question.name!r} must map choices to shares.")
        what = f"a soft share of field {self.question.name!r}"
        shares = {self._choice(key): amount(share, what) for key, share in (soft or {}).items() if share is not None}
        if max(shares.values(), default=0) > 1:
            raise InputError(f"{what} is over 1. For a multi field, give each choice a share from 0 to 1.")
        if not (label_text(cell) or shares):
            return {}
        chosen = self._chosen(cell) if label_text(cell) else {place for place, share in shares.items() if share > 0.5}
        return {
            name: Label(int(place in chosen), (1 - shares[place], shares[place]) if place in shares else None)
            for place, name in enumerate(self._parts)
        }

    def _chosen(self, cell: Any) -> set[int]:
        if (members := listed(cell)) is not None:
            return {self._choice(member) for member in members if label_text(member)}
        text = label_text(cell)
        if text in self._exact or loose(text) in self._loose:  # a choice may itself hold a comma
            return {self._choice(text)}
        separator = next((mark for mark in "|;\n," if mark in text), ",")
        return set() if loose(text) in _NONE_WORDS else self._chosen(text.split(separator))


def listed(cell: Any) -> list[Any] | None:
    """Return the members of a list. A table spells one as JSON, or as Python does if pandas wrote it."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                return list(parse(cell.strip()))
    return cell if isinstance(cell, list) else None


def amount(cell: Any, what: str) -> float:
    try:
        number = float(label_text(cell))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{what} must be a number, 0 or more, not {cell!r}.")
    return number
