"""`verify_dataset`: whether a curated folder is whole, and its labels follow from their certificates."""

import hashlib
import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from nimble_core.bespoke import file_sha256
from nimble_core.errors import InputError
from nimble_core.files import check_version, read_json, setting
from nimble_core.labelled import text_digest
from nimble_curation.building import MANIFEST, SPLIT_FILES
from nimble_curation.certificates import Certified, check_row
from nimble_curation.edits import MOST_WORDS, changed_words
from nimble_curation.job import FORMAT_VERSION
from nimble_curation.shapes import canonical

# For each split: the manifest's keys for its count and for Bespoke's fingerprint, and Bespoke's names for it
_KEYS = {
    "train": ("training_rows", "train_sha256", ("train",)),
    "eval": ("eval_rows", "eval_record_fingerprint", ("validation", "eval")),
}


def verify_dataset(folder: str | PathLike[str]) -> dict[str, int]:
    """Raise InputError at the first fault. Else count each split's rows, the pairs, and uncertified rows."""
    root = Path(folder).expanduser()
    manifest = read_json(root / MANIFEST)
    if own_format := "format_version" in manifest:
        check_version(root / MANIFEST, manifest, FORMAT_VERSION)
    digests = setting(root / MANIFEST, manifest, "file_sha256", dict, {})
    for name in dict.fromkeys([*SPLIT_FILES.values(), *digests]):
        if Path(name).name != name or not (root / name).is_file():
            raise InputError(f"{root} has no file {name!r}.")
        if file_sha256(root / name) != digests.get(name):
            raise InputError(f"{root / name} does not have the checksum that the manifest gives. It has been altered.")

    ledger, counts = _Ledger(), {}
    for split, (count_key, fingerprint_key, names) in _KEYS.items():
        file, whole, count = root / SPLIT_FILES[split], hashlib.sha256(b"["), 0
        for number, line in _lines(file):
            try:
                row = _parsed(line)
                ledger.add(check_row(row, own_format), split)
                if row.get("split", names[0]) not in names:
                    raise InputError(f"its split is {row['split']!r}.")
            except InputError as error:
                raise InputError(f"{file}, row {number}: {error}") from None
            if fingerprint_key in manifest:
                whole.update(b", " * bool(count) + canonical(row))
            count += 1
        whole.update(b"]")
        if count != manifest.get(count_key, None if own_format else count):
            raise InputError(f"{file} has {count} rows, but the manifest says {manifest.get(count_key)}.")
        if manifest.get(fingerprint_key, whole.hexdigest()) != whole.hexdigest():
            raise InputError(f"The rows of {file} do not have the manifest's {fingerprint_key}.")
        if ledger.waiting:
            raise InputError(f"{file}: pair {next(iter(ledger.waiting))!r} has only one row there.")
        counts[split] = count
    return counts | {"pairs": len(ledger.pairs), "uncertified": ledger.uncertified}


def _lines(file: Path) -> Iterator[tuple[int, bytes]]:
    with file.open("rb") as lines:
        yield from ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise InputError("it is not valid JSON.") from None


class _Ledger:
    """What must hold between rows."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._splits: dict[tuple[str, str | int], str] = {}
        self.waiting: dict[str, Certified] = {}  # the first row of each unfinished pair
        self.pairs: set[str] = set()
        self.uncertified = 0

    def add(self, row: Certified, split: str) -> None:
        if row.id in self._ids:
            raise InputError(f"its id {row.id!r} is also an earlier row's.")
        self._ids.add(row.id)
        marks: dict[str, str | int] = {"text": text_digest(row.text), "pair": row.pair, **row.origins}
        for mark in marks.items():
            if self._splits.setdefault(mark, split) != split:
                raise InputError(f"its {mark[0]} is in both splits.")
        if row.focus is None:
            self.uncertified += 1
        elif row.pair in self.pairs:
            raise InputError(f"it is a third row of pair {row.pair!r}.")
        elif (first := self.waiting.pop(row.pair, None)) is None:
            self.waiting[row.pair] = row
        else:
            self._check_pair(first, row)
            self.pairs.add(row.pair)

    @staticmethod
    def _check_pair(first: Certified, second: Certified) -> None:
        differing = {fact for fact, _ in first.states.items() ^ second.states.items()}
        if first.label == second.label or differing != {first.focus}:
            raise InputError(
                f"the rows of pair {first.pair!r} must differ in their labels, and in the focus fact alone."
            )
        if not 0 < (count := changed_words(first.text, second.text)) <= MOST_WORDS:
            raise InputError(f"the texts of pair {first.pair!r} differ in {count} words, not 1 to {MOST_WORDS}.")
