"""Reads the checkpoints that Bespoke Labs publishes for its Nimble."""

import hashlib
import math
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from nimble_core.contract import CONTRACT, Contract
from nimble_core.errors import ModelError
from nimble_core.files import read_json, setting
from nimble_core.layouts import PromptFormat
from nimble_core.wording import Wording

TEMPERATURE_FILE = "temperature_config.json"
MERGE_RECORD = "READY.json"

_MAX_CHOICES = {"schema_candidate_classification_v1": 26, "schema_candidate_classification_v2": 255}
# Fitted on the first release, whose task is v1, and reused for the release named v2. Their files may not hold it.
_PUBLISHED_TEMPERATURE = 2.179078721266035
_FIRST_RELEASE, _SECOND_RELEASE = "bespoke-nimble-9b", "bespoke-nimble-9b-v2"


def read_bespoke_contract(folder: Path, content: dict[str, Any], name: str, adapter_weights: Path) -> Contract:
    file = folder / CONTRACT
    task = setting(file, content, "task", str)
    if task not in _MAX_CHOICES:
        raise ModelError(f"{file}: task {task!r} cannot be scored exactly. Nimble reads {' and '.join(_MAX_CHOICES)}.")
    exact = {"prompt_format": None, "prefix_attention": "causal", "candidate_encoding": "uppercase_single_token_v1"}
    for key, known in exact.items():
        if content.get(key) not in (None, known):
            raise ModelError(f"{file}: {key} {content[key]!r} cannot be scored exactly.")

    narrow, wide = (setting(file, content, key, str, "") for key in ("system_prompt", "wide_system_prompt"))
    if not narrow and not wide:
        raise ModelError(
            f"{file} has no system_prompt, and other wording would change the scores. Add the one it was trained with."
        )
    most = min(_MAX_CHOICES[task], setting(file, content, "max_choices", int, _MAX_CHOICES[task]))
    letters = tuple(map(str, setting(file, content, "candidate_codes", list, ascii_uppercase if most <= 26 else ())))
    form = PromptFormat(
        "nimble",
        "letters",
        Wording(system=narrow or wide.replace("short", "one-letter")),
        wide_system=wide or narrow.replace("one-letter", "short"),
        max_choices=min(most, len(letters) or most),
        letters=letters,
        letter_tokens=tuple(setting(file, content, "candidate_token_ids", list, ())),
    )

    record = read_json(folder / MERGE_RECORD) if (folder / MERGE_RECORD).exists() else {}
    release = release_name(str(record.get("adapter", name)))
    temperature = _fitted_temperature(folder / TEMPERATURE_FILE, adapter_weights, record.get("adapter_sha256"))
    if temperature is None and (release == _SECOND_RELEASE or (release == _FIRST_RELEASE and task.endswith("v1"))):
        temperature = _PUBLISHED_TEMPERATURE
    return Contract(
        form,
        base_model=setting(file, content, "model", str),
        base_revision=setting(file, content, "revision", str),
        max_input_tokens=setting(file, content, "max_length", int, 2048),
        temperature=temperature,
        needs_temperature=release == _SECOND_RELEASE,
        trained=True,
    )


def release_name(name: str) -> str:
    """Return the release that a hub id, a download's folder or a folder of the hub's cache is named for."""
    parts = Path(name).parts
    return parts[-3 if parts[-2:-1] == ("snapshots",) else -1].rpartition("--")[2].lower() if parts else ""


def _fitted_temperature(file: Path, adapter_weights: Path, merged_from: str | None) -> float | None:
    if not file.exists():
        return None
    content = read_json(file)
    temperature = setting(file, content, "temperature", int | float, math.nan)
    if not 0 < temperature < math.inf:
        raise ModelError(f"{file} needs a temperature above 0.")
    actual = file_sha256(adapter_weights) if adapter_weights.exists() else merged_from
    if actual is not None and content.get("adapter_sha256", actual) != actual:
        raise ModelError(f"{file} was fitted for other weights: its adapter_sha256 differs. Remove or replace it.")
    return float(temperature)


def file_sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
