"""Column names: comparing them, and making new ones that collide with none."""

from collections.abc import Sequence
from itertools import chain, count

DEFAULT_TEXT_COLUMN = "text"


def fold(name: str) -> str:
    """Return the form in which two names that a person would call the same are equal."""
    return " ".join(name.split()).casefold()


def distinct_names(columns: Sequence[str]) -> list[str]:
    """Name blank and repeated columns, for formats that find a value by its name."""
    taken = set(columns)
    names: dict[str, None] = {}
    for position, column in enumerate(columns, 1):
        name = column
        if not column or column in names:
            stem = column or f"column_{position}"
            name = next(new for new in chain([stem], (f"{stem}_{n}" for n in count(2))) if new not in taken)
            taken.add(name)
        names[name] = None
    return list(names)


def free_names(groups: Sequence[Sequence[str]], columns: Sequence[str]) -> list[list[str]]:
    """Return each group of new names, with one prefix on the whole group when any of it is already in use."""
    taken = {fold(column) for column in columns}
    named = []
    for group in groups:
        prefixes = chain(["", "nimble_"], (f"nimble{n}_" for n in count(2)))
        prefix = next(p for p in prefixes if taken.isdisjoint(fold(p + name) for name in group))
        named.append([prefix + name for name in group])
        taken.update(map(fold, named[-1]))
    return named
