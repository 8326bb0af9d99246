"""`cascade.json`, which makes a calibrated model the first of a chain. docs/cascades.md describes its keys."""

import hashlib
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt

from nimble_core.calibration.stored import Acceptance, Share, Stored, read_stored
from nimble_core.checkpoint import CALIBRATION, CASCADE
from nimble_core.errors import ModelError
from nimble_core.files import write_whole

FORMAT_VERSION = 1


class Stage(Stored):
    name: str
    calibration: str  # a digest of its calibration file


class Rule(Stored):
    """When a model of the chain may answer some fields: one field, or linked ones, which go on together."""

    fields: tuple[str, ...]
    prompts: str  # a digest of what each model is asked
    threshold_rows: NonNegativeInt
    acceptance: Acceptance
    stops: tuple[NonNegativeInt, ...]  # how many of the threshold rows each model accepted


class Cascade(Stored):
    format_version: int = FORMAT_VERSION
    max_error: Share
    stages: Annotated[tuple[Stage, ...], Field(min_length=2)]
    rules: tuple[Rule, ...]


def stage_folder(folder: Path, place: int) -> Path:
    return folder / f"stage_{place + 1}" if place else folder


def calibration_digest(folder: Path) -> str:
    file = folder / CALIBRATION
    return hashlib.sha256(file.read_bytes().strip()).hexdigest() if file.is_file() else ""


def read_cascade(folder: Path) -> Cascade:
    cascade = read_stored(folder / CASCADE, Cascade, FORMAT_VERSION)
    for place, stage in enumerate(cascade.stages):
        if calibration_digest(stage_folder(folder, place)) != stage.calibration:
            raise ModelError(
                f"Stage {place + 1} of the cascade {folder} is missing, or was calibrated anew. "
                "Run `nimble calibrate` on the whole chain again."
            )
    return cascade


def write_cascade(folder: Path, cascade: Cascade) -> None:
    write_whole(folder / CASCADE, cascade.model_dump_json(indent=2).encode() + b"\n")
