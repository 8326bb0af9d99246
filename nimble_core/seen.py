"""`training_texts.json`: digests of the texts that a model was trained on, so that they are not taken for new."""

import base64
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nimble_core.errors import ModelError
from nimble_core.files import check_version, read_json, setting, write_json

SEEN_FILE = "training_texts.json"
FORMAT_VERSION = 1


def write_seen(folder: Path, digests: Iterable[int]) -> None:
    packed = base64.b64encode(np.array(sorted(digests), "<u8").tobytes()).decode()
    write_json(folder / SEEN_FILE, {"format_version": FORMAT_VERSION, "digests": packed})


def read_seen(folder: Path) -> set[int]:
    file = folder / SEEN_FILE
    if not file.exists():
        return set()
    content = read_json(file)
    check_version(file, content, FORMAT_VERSION)
    try:
        return set(np.frombuffer(base64.b64decode(setting(file, content, "digests", str, "")), "<u8").tolist())
    except ValueError:
        raise ModelError(f"{file} is damaged. Restore or remove it.") from None
