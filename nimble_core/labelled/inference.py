"""A schema made from the labels themselves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nimble_core.errors import InputError, did_you_mean
from nimble_core.labelled.labels import TRUTH_WORDS, label_text, listed, loose
from nimble_core.labelled.records import RESERVED, Record
from nimble_core.questions import Question
from nimble_core.schema import MAX_CHOICES, parse_schema
from nimble_core.tables.names import fold


def infer_schema(records: Sequence[Record], wanted: Sequence[str]) -> tuple[tuple[Question, ...], tuple[str, ...]]:
    """Return a question for each label column, and the columns that are not labels.

    Unless `wanted` names them, label columns are those with two or more values, each used twice on average.
    """
    names: dict[str, str] = {}
    values: dict[str, Counter[str]] = {}
    declared, several = set(), set()
    for record in records:
        soft = {name: shares for name, shares in (record.soft or {}).items() if isinstance(shares, Mapping)}
        cells = [*(record.cells if record.labels is None else record.labels).items()]
        for column, cell in cells + [(name, key) for name, shares in soft.items() for key in shares]:
            name = names.setdefault(fold(column), column.strip())
            if (members := listed(cell)) is not None:
                several.add(name)
            values.setdefault(name, Counter()).update(map(label_text, [cell] if members is None else members))
            if record.labels is not None or column in soft:
                declared.add(name)
    choices = {name: _choices(counts) for name, counts in values.items()}
    for column in wanted:
        if fold(column) not in names:
            raise InputError(f"There is no label column {column!r}.{did_you_mean(column, values)}")
    chosen = [names[fold(column)] for column in wanted] or [
        name for name in values if choices[name] and (name in declared or _is_label(name, choices[name], values[name]))
    ]
    if not chosen:
        raise InputError(
            f"No column looks like labels (found: {', '.join(values) or 'only the text'}). "
            "Name one with --label-column, or give a --schema."
        )
    schema = {name: _spec(choices[name], name in several) for name in chosen}
    return parse_schema(schema), tuple(name for name in values if name not in chosen)


def _choices(counts: Counter[str]) -> list[str]:
    """Return each label in its commonest spelling, sorted, with numbers in order."""
    spelling: dict[str, str] = {}
    for label in sorted(filter(None, counts), key=lambda label: (-counts[label], label)):
        form = loose(label)
        spelling.setdefault(form, form if form.lstrip("-").isdecimal() else label)
    return [spelling[form] for form in sorted(spelling, key=lambda form: (form.isdecimal() and len(form), form))]


def _is_label(name: str, choices: list[str], counts: Counter[str]) -> bool:
    return fold(name) not in RESERVED and 2 <= len(choices) <= min((counts.total() - counts[""]) / 2, MAX_CHOICES)


def _spec(choices: list[str], several: bool) -> dict[str, Any]:
    if several:
        return {"type": "multi", "choices": choices}
    if choices and set(map(loose, choices)) <= TRUTH_WORDS.keys():
        return {"type": "boolean"}
    return {"type": "enum", "choices": choices}
