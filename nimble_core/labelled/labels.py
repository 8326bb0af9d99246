"""From a label as people write it to one of a question's choices."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Any

from nimble_core.errors import InputError, did_you_mean
from nimble_core.labelled.examples import Label
from nimble_core.schema import Question
from nimble_core.tables.cells import cell_text
from nimble_core.tables.names import fold

TRUTH_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_TRUTH_MARKS = {"1": True, "y": True, "t": True, "0": False, "n": False, "f": False}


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


def amount(cell: Any, what: str) -> float:
    try:
        number = float(label_text(cell))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{what} must be a number, 0 or more, not {cell!r}.")
    return number
