"""Which rows are evaluated."""

import random
from os import PathLike
from pathlib import Path

from nimble_core.errors import InputError
from nimble_core.labelled import Data, Example
from nimble_core.labelled.units import units


def find_sets(data: Data, split: str) -> dict[str, Path]:
    """Name each set: a file, a folder with `<split>.jsonl`, or each such folder inside a folder."""
    paths = []
    for path in map(Path, [data] if isinstance(data, str | PathLike) else data):
        inner = sorted(file.parent for file in path.glob(f"*/{split}.jsonl"))
        if path.is_dir() and not (path / f"{split}.jsonl").exists():
            if not inner:
                raise InputError(f"{path} has no {split}.jsonl, and no folder that has one. Name a file, or a --split.")
            paths += inner
        else:
            paths.append(path)
    if not paths:
        raise InputError("Name the data to evaluate on.")
    return dict(zip(short_names(list(map(str, paths))), paths, strict=True))


def short_names(paths: list[str]) -> list[str]:
    """Use the last part of each path if those differ, so that a report does not show where files are kept."""
    for names in ([Path(path).absolute().name for path in paths], paths):
        if len(set(names)) == len(paths):
            return names
    raise InputError(f"{max(paths, key=paths.count)} is named twice. Name it once.")


def sample_rows(examples: list[Example], count: int | None) -> list[Example]:
    """Draw whole groups at random until there are this many rows."""
    if count is None or count >= len(examples):
        return examples
    drawn, rows = units(examples), list[Example]()
    random.Random(0).shuffle(drawn)
    while len(rows) < count:
        rows += drawn.pop()
    return rows
