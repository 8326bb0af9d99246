"""What scoring adds to a row, and under which names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nimble_core.tables.names import distinct_names, free_names

Answer = dict[str, Any]  # by output name; a name that does not apply to the row is absent


@dataclass(frozen=True, slots=True)
class Answers:
    """An answer for each row of a table. Each call of `read()` streams them from the first."""

    columns: Sequence[str]
    read: Callable[[], Iterator[Answer]]

    def cells(self) -> Iterator[list[Any]]:
        return ([answer.get(column) for column in self.columns] for answer in self.read())


class AnswerLayout:
    """Lays results out beside the input's columns: nested for JSONL, or flat with a few columns a field."""

    def __init__(
        self, input_columns: Sequence[str], fields: Sequence[str], notes: Sequence[str], *, nested: bool, truncate: bool
    ) -> None:
        """`notes` are the keys of a field's result that get a column besides its probability."""
        self._notes = ["probability", *notes]
        keys = ["output", "fields"] * nested + ["truncated"] * truncate + ["error"]
        fields = [] if nested else fields
        usual = [*([key] for key in keys), *([field, *(f"{field}_{note}" for note in self._notes)] for field in fields)]
        named = free_names(usual, distinct_names(input_columns))
        self._nested = nested
        self._keys = {key: name for key, (name,) in zip(keys, named, strict=False)}
        self._fields = dict(zip(fields, named[len(keys) :], strict=True))
        self.error_column = self._keys["error"]
        self.columns = [*(name for names in self._fields.values() for name in names), *self._keys.values()]
        self.renamed = {old[0]: new[0] for old, new in zip(usual, named, strict=True) if old != new}

    def answer(self, result: Mapping[str, Any], spell_none: bool = True) -> Answer:
        if "error" in result:
            return {self.error_column: result["error"]}
        if self._nested:
            return {name: result[key] for key, name in self._keys.items() if key in result}
        answer = {}
        for field, (value, *others) in self._fields.items():
            answer[value] = own = result["output"][field]
            if own is None and spell_none:  # a blank cell would read as "not labelled"
                answer[value] = result["fields"][field]["none_label"]
            answer.update(zip(others, map(result["fields"][field].get, self._notes), strict=True))
        if "truncated" in self._keys:
            answer[self._keys["truncated"]] = "truncated" in result
        return answer
