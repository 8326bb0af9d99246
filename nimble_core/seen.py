"""`training_texts.json`: digests of the texts that made a model, so that they are not taken for new."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nimble_core.errors import ModelError
from nimble_core.files import check_version, read_json, setting, write_json

SEEN_FILE = "training_texts.json"
FORMAT_VERSION = 1


class Seen(NamedTuple):
    training: set[int]
    validation: set[int]  # these picked the checkpoint, so they flatter it a little


def pack_digests(digests: Iterable[int]) -> str:
    return base64.b64encode(np.array(sorted(digests), "<u8").tobytes()).decode()


def unpack_digests(packed: str) -> set[int]:
    return set(np.frombuffer(base64.b64decode(packed, validate=True), "<u8").tolist())


def write_seen(folder: Path, seen: Seen) -> None:
    packed = {part: pack_digests(digests) for part, digests in seen._asdict().items()}
    write_json(folder / SEEN_FILE, {"format_version": FORMAT_VERSION, **packed})


def read_seen(*folders: Path) -> Seen:
    """Return the texts that made any of these models."""
    each = list(map(_read_one, folders))
    return Seen(set().union(*(one.training for one in each)), set().union(*(one.validation for one in each)))


def _read_one(folder: Path) -> Seen:
    file = folder / SEEN_FILE
    if not file.exists():
        return Seen(set(), set())
    content = read_json(file)
    check_version(file, content, FORMAT_VERSION)
    packed = [setting(file, content, part, str, "") for part in Seen._fields]
    try:
        return Seen(*map(unpack_digests, packed))
    except ValueError:
        raise ModelError(f"{file} is damaged. Restore or remove it.") from None
